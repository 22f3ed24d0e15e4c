// The walk over a network: which values depend on the clip, and how.
#include "causal/converter.h"

#include "graph/passes.h"
#include "rondel/cast.h"
#include "threading/cancellation.h"

namespace rondel::causal {
namespace {

using graph::kAbsent;
using Kind = Dependence::Kind;

constexpr std::string_view kLengthPrefix = "frames";

size_t timeline_named(const std::string& name) {
  if (!name.starts_with(kLengthPrefix)) fail("the size ", name, " is not known");
  return std::stoul(name.substr(kLengthPrefix.size()));
}

}  // namespace

Converter::Converter(const graph::Network& original, Conversion& into)
    : result(into), make{original, {}}, infos(original) {
  make.network.graph.nodes.clear();
  const auto itself = [](int64_t frames) { return frames; };
  add_timeline(itself, itself, {});
  add_inputs();

  graph::ValueInfos at_fixed_length;
  std::optional<int64_t> fixed_length;
  for (size_t i = 0; i < original.inputs.size(); ++i) {
    const std::optional<int64_t> axis = result.request.inputs[i].time_axis;
    const auto& shape = original.inputs[i].shape;
    if (axis && shape && (*shape)[*axis].index() == 0) fixed_length = std::get<0>((*shape)[*axis]);
  }
  for (size_t i = 0; fixed_length && i < original.inputs.size(); ++i)
    at_fixed_length.push_back(
        info_of(result.request.inputs[i], original.inputs[i].dtype, *fixed_length, settings_));
  if (fixed_length) examples = graph::infer_shapes(original, at_fixed_length).values;

  for (const Node& node : original.graph.nodes) convert(node);
  add_outputs(original);
  finish(original);
  if (checks_length_) check_long_clips();
}

const Dependence& Converter::operator[](ValueId id) const {
  static const Dependence none;
  const auto found = dependences_.find(id);
  return found == dependences_.end() ? none : found->second;
}

Dim Converter::length_of(size_t index) const {
  const Counts& total = timeline(index).total;
  if (timeline(index).is_bounded()) return total.most();
  const auto first = std::ranges::find(result.timelines, total, &Timeline::total) - result.timelines.begin();
  return Dim::named(std::string(kLengthPrefix) + std::to_string(first));
}

Counts::Function Converter::function_of(const Dim& size) const {
  if (size.is_unknown()) fail("a size cannot be worked out from the clip's length");
  return [this, size](int64_t frames) {
    return size.evaluate(
        [&](const std::string& name) { return timeline(timeline_named(name)).total(frames); });
  };
}

Repetition Converter::repetition_of(const Dim& size) const {
  Repetition all;
  const int64_t period = size.period([&](const std::string& name) {
    const Repetition own = timeline(timeline_named(name)).total.repetition();
    all = all | own;
    return own.period;
  });
  return all | Repetition{period};
}

int64_t Converter::constant_of(const Dim& size, const char* what) const {
  const std::optional<int64_t> value = eventual_constant(function_of(size), repetition_of(size).period);
  if (!value) fail(what, " depends on the length of the clip");
  return *value;
}

void Converter::add_inputs() {
  graph::Network& network = make.network;
  for (size_t i = 0; i < network.inputs.size(); ++i) {
    const InputInfo& input = result.request.inputs[i];
    const ValueId id = network.graph.inputs[i];
    Port& port = network.inputs[i];
    infos.set(id, info_of(input, port.dtype, length_of(0), settings_));
    port.shape.emplace(input.shape.begin(), input.shape.end());
    if (input.time_axis) {
      (*port.shape)[*input.time_axis] = "time";
      set_frames(id, {0, *input.time_axis});
    } else {
      dependences_[id].is_live = !input.is_fixed;
    }
  }
  result.whole_.inputs = network.inputs;
  result.whole_.graph.inputs = network.graph.inputs;
}

// Turns the sizes of a value, and those that it holds, into numbers where all long clips have the same.
void Converter::settle_sizes(ValueId id) {
  graph::ValueInfo info = infos[id];
  for (std::optional<graph::Dims>* const sizes : {&info.shape, &info.sizes}) {
    for (Dim& size : *sizes ? std::span(**sizes) : std::span<Dim>()) {
      if (size.is_number() || size.is_unknown()) continue;
      if (const auto value = eventual_constant(function_of(size), repetition_of(size).period)) size = *value;
    }
  }
  infos.set(id, std::move(info));
}

void Converter::convert(Node node) {
  poll_cancellation();
  throw_if_cancelled();
  if (try_inline(node) || try_count_in_integers(node)) return;
  if (!node.outputs.empty()) makers_[node.outputs[0]] = result.whole_.graph.nodes.size();
  std::vector<ValueId> reads = reads_of(node);
  std::erase(reads, kAbsent);
  const auto any_is = [&](auto test) {
    return std::ranges::any_of(reads, [&](ValueId id) { return test((*this)[id]); });
  };
  is_live_ = any_is([](const Dependence& read) { return read.is_live; });
  if (is_live_ && node.op == "Loop") result.can_start_early = false;  // it might never end
  make.origin = node;
  if (!any_is([](const Dependence& read) { return read.kind != Kind::none; })) {
    infos.add(node);
    for (const ValueId id : node.outputs) dependences_[id].is_live = id != kAbsent && is_live_;
    result.whole_.graph.nodes.push_back(node);
    return emit(std::move(node));
  }

  // A recurrent node must give its final states, whether the original reads them or not.
  if (node.definition->recurrence != nullptr && node.op != "Loop") {
    const size_t count = node.graphs.empty() ? std::min<int64_t>(node.definition->outputs, 3) : 0;
    node.outputs.resize(std::max(node.outputs.size(), count), kAbsent);
    for (ValueId& id : std::span(node.outputs).first(node.graphs.empty() ? count : node.outputs.size()))
      id = id == kAbsent ? make.new_value() : id;
  }
  if (!examples.empty()) open_length(node);
  result.whole_.graph.nodes.push_back(node);
  convert_timed(node, reads);
}

void Converter::convert_timed(const Node& node, const std::vector<ValueId>& reads) {
  std::vector<ValueId> outputs = node.outputs;
  std::erase(outputs, kAbsent);
  const auto set_all = [&](const Dependence& dependence) {
    for (const ValueId id : outputs) dependences_[id] = dependence;
  };
  const auto first_of = [&](Kind kind) -> const Dependence* {
    const auto found = std::ranges::find(reads, kind, [&](ValueId id) { return (*this)[id].kind; });
    return found == reads.end() ? nullptr : &(*this)[*found];
  };
  const std::vector<graph::Constraint> constraints = infos.add(node);
  for (const ValueId id : outputs) settle_sizes(id);

  const auto all_outputs = [&](auto test) {
    return std::ranges::all_of(outputs, [&](ValueId id) { return test(infos[id]); });
  };
  if (!outputs.empty() &&
      all_outputs([](const graph::ValueInfo& info) { return info.constant != nullptr; })) {
    for (const ValueId id : outputs) make.network.constants[id] = {node.name, *infos[id].constant};
    return;
  }
  const bool reads_clip = first_of(Kind::frames) != nullptr || first_of(Kind::so_far) != nullptr;
  const Dependence* const refused = first_of(Kind::refused);
  const bool is_small = all_outputs([](const graph::ValueInfo& info) {
    return info.shape && std::ranges::all_of(*info.shape, &Dim::is_number);
  });
  if ((!outputs.empty() &&
       all_outputs([](const graph::ValueInfo& info) { return info.sizes.has_value(); })) ||
      (!reads_clip && refused == nullptr && is_small)) {
    checks_length_ = checks_length_ || node.definition->is_always_kept;
    return set_all({Kind::length, {}, describe(node) + ": its values depend on the length of the clip"});
  }
  if (refused != nullptr) return set_all(*refused);

  graph::ValueInfos inputs;
  for (const ValueId id : node.inputs) inputs.push_back(id == kAbsent ? graph::ValueInfo() : infos[id]);
  graph::InferenceContext context(node, std::move(inputs));
  for (size_t k = 0; k < node.outputs.size(); ++k)
    context.outputs[k] = node.outputs[k] == kAbsent ? graph::ValueInfo() : infos[node.outputs[k]];
  const size_t nodes_before = make.network.graph.nodes.size();
  try {
    if (first_of(Kind::so_far) != nullptr) {
      if (first_of(Kind::frames) != nullptr) fail("it combines frames with a result of the whole clip");
      if (first_of(Kind::length) != nullptr) fail("it depends on the length of the clip");
      emit(node);
      for (const ValueId id : outputs) set_so_far(id);
      return;
    }
    for (const auto& [left, relation, right] : constraints) {
      if (relation == std::string_view(" == ") && right.is_number() && node.op != "Reshape")
        constant_of(left, "a size that it needs to be one number");
    }
    apply_rule(node, context);
    return;
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    set_all({Kind::refused, {}, describe(node) + ": " + error.what()});
  } catch (const graph::Unknown&) {
    set_all({Kind::refused, {}, describe(node) + ": its sizes depend on the values of the clip"});
  }
  make.network.graph.nodes.resize(nodes_before);
}

std::optional<int64_t> Converter::growing_axis(ValueId id) const {
  if (!infos[id].shape) throw graph::Unknown();
  const graph::Dims& shape = *infos[id].shape;
  const auto axis = std::ranges::find(shape, false, &Dim::is_number);
  if (axis == shape.end()) return {};
  return axis - shape.begin();
}

void Converter::set_frames(ValueId id, Place place) {
  if (id == kAbsent) return;
  if (!infos[id].shape) throw graph::Unknown();
  graph::ValueInfo info{infos[id].shape, infos[id].dtype};
  Shape shape;
  for (const Dim& size : *info.shape) {
    const bool is_time = std::ssize(shape) == place.axis;
    if (!is_time && !size.is_number()) fail("it has the clip's length along two axes");
    shape.push_back(is_time ? -1 : size.number().fixed());
  }
  (*info.shape)[place.axis] = length_of(place.timeline) * place.outer;
  infos.set(id, std::move(info));
  dependences_[id] = {Kind::frames, place, {}, is_live_};
  result.shapes_[id] = {place, shape};
  places_.push_back(place);
  if (is_live_ && timeline(place.timeline).ready(0) > 0) result.can_start_early = false;
}

void Converter::set_so_far(ValueId id) {
  if (id != kAbsent) dependences_[id] = {Kind::so_far, {}, {}, is_live_};
}

void Converter::add_outputs(const graph::Network& original) {
  graph::Network& network = make.network;
  network.outputs.clear();
  network.graph.outputs.clear();
  for (size_t k = 0; k < original.outputs.size(); ++k) {
    const ValueId id = original.graph.outputs[k];
    const Dependence& output = (*this)[id];
    const std::string name = "output " + excerpt(original.outputs[k].name);
    if (result.request.is_state[k]) {
      if (output.kind != Kind::frames || timeline(output.place.timeline).is_bounded()) continue;
      throw NotCausal(name + " has a time axis, so it cannot be state; leave out time= or state=");
    }
    if (output.kind == Kind::refused || output.kind == Kind::length)
      throw NotCausal(name + " cannot be streamed, because of " + output.reason);
    if (output.kind == Kind::frames && output.place.outer != 1)
      throw NotCausal(name + " cannot be streamed: it has time and another axis merged into one");
    Port& port = network.outputs.emplace_back(Port{original.outputs[k].name, infos[id].dtype});
    network.graph.outputs.push_back(id);
    result.outputs.push_back(output.kind == Kind::frames ? std::optional(output.place) : std::nullopt);
    if (output.kind != Kind::frames) continue;
    port.shape.emplace(shape_of(id).begin(), shape_of(id).end());
    (*port.shape)[output.place.axis] = "";
    if (timeline(output.place.timeline).ready(0) > 0) result.can_start_early = false;
  }
}

void Converter::finish(const graph::Network& original) {
  graph::Network& network = make.network;
  for (size_t k = 0; k < result.rings.size(); ++k) {
    const Ring& ring = result.rings[k];
    Port port{ring.name, ring.dtype, {{ring.frame_shape.begin(), ring.frame_shape.end()}}};
    port.shape->insert(ring.has_time_last ? port.shape->end() : port.shape->begin(), "");
    network.inputs.push_back(std::move(port));
    network.inputs.push_back({ring.name + ".window", DType::int64, {{3}}});
  }
  for (const Operand& operand : result.operands)
    network.inputs.push_back({"rondel.operand" + std::to_string(network.inputs.size()),
                              DType::int64,
                              {{std::ssize(operand.values)}}});
  for (const auto* const ids : {&ring_inputs_, &operand_inputs_})
    network.graph.inputs.insert(network.graph.inputs.end(), ids->begin(), ids->end());
  for (const Timeline& each : result.timelines)
    result.repetition = result.repetition | each.ready.repetition();
  network.streaming = {.independent = true};
  network.source = original.source;
  graph::drop_unneeded_nodes(network);

  result.whole_.values = network.values;
  // The conversion folds values that are constant for long clips. They may differ for short ones, so `whole_`
  // keeps the nodes that compute them, and needs those nodes' constants.
  for (const auto& [id, constant] : network.constants) result.whole_.constants[id] = constant;
  result.network = std::move(network);
}

// Throws NotCausal if the model refuses long clips, as an exported one does whose trace assumed a short one.
// Several lengths are tried, since a model may take only multiples of some number.
void Converter::check_long_clips() const {
  const int64_t first = round_up(int64_t{720} << 10, result.repetition.period);
  constexpr int64_t lengths = 64;
  for (int64_t frames = first;; ++frames) {
    try {
      return result.check_length(frames);
    } catch (const Error& error) {
      if (frames == first + lengths) throw NotCausal(std::string("a stream has no end, and ") + error.what());
    }
  }
}

}  // namespace rondel::causal
