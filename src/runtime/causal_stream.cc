#include "runtime/causal_stream.h"

#include <cstring>
#include <numeric>

#include "rondel/internal/arguments.h"
#include "runtime/frame_stream.h"

namespace rondel {
namespace {

constexpr int64_t kMostSettings = 64;  // elements in a fixed input whose value the conversion sees
constexpr int64_t kLargestTrialSize = 1024;
constexpr int64_t kWindowSize = 3;

Model model_of(causal::Conversion& conversion, const ModelData& original) {
  return ModelData::make(std::move(conversion.network), original.options, original.packed);
}

// The inputs' shapes, with the open sizes that the nodes demand, and `otherwise` for the rest.
std::vector<Shape> trial_shapes(const StreamData& stream, const std::vector<graph::Constraint>& constraints,
                                int64_t otherwise) {
  std::vector<Shape> shapes;
  for (const Port& port : stream.inputs) {
    if (!port.shape) fail("the shape of input ", excerpt(port.name), " is not known");
    Shape& shape = shapes.emplace_back();
    const graph::ValueInfo info = graph::value_info_of(port);
    for (const graph::Dim& size : *info.shape)
      shape.push_back(size.is_number() ? size.number().fixed()
                                       : solve(size, constraints).value_or(otherwise));
  }
  return shapes;
}

}  // namespace

ConvertedModel::ConvertedModel(const ModelData& original, causal::Request request)
    : conversion(original.network, std::move(request)), model(model_of(conversion, original)) {}

CausalStream::CausalStream(const Model& of, Streaming how, const StreamOptions& options)
    : StreamData(of, std::move(how), options), last_inputs_(inputs.size()), row_shapes_(inputs.size()) {
  std::iota(output_places.begin(), output_places.end(), 0);
  slots.resize(outputs.size());
  bool are_known = true;
  for (Port& port : inputs) {
    const auto time = streaming.time.find(port.name);
    const int64_t axis = input_axes_.emplace_back(time == streaming.time.end() ? -1 : time->second);
    if (axis >= 0 && port.shape) {
      SymbolicSize& size = (*port.shape)[axis];
      const SymbolicSize open = size.index() == 1 ? size : "time";
      size = 1;
      if (streaming.framing && streaming.framing->window > 0) size_audio_frame(port, *streaming.framing, {});
      are_known = are_known && fixed_shape(port);
      (*port.shape)[axis] = open;
    } else {
      are_known = are_known && fixed_shape(port);
    }
  }

  // With open sizes, a trial tells whether the model can stream at all, and its delay.
  graph::ValueInfos declared;
  for (const Port& port : model.inputs()) declared.push_back(graph::value_info_of(port));
  const std::vector<graph::Constraint> constraints =
      are_known ? std::vector<graph::Constraint>()
                : graph::infer_shapes(graph->network, declared).constraints;
  for (int64_t size = 1; converted_ == nullptr && size <= kLargestTrialSize; size *= 2) {
    try {
      convert(trial_shapes(*this, constraints, size));
    } catch (const causal::NotCausal&) {
      throw;
    } catch (const Error& error) {
      if (are_known) throw;
      if (conversion_error_.empty()) conversion_error_ = error.what();
    }
  }
  for (size_t k = 0; converted_ != nullptr && k < outputs.size(); ++k) {
    const auto& place = conversion().outputs[k];
    if (place && outputs[k].shape && (*outputs[k].shape)[place->axis].index() == 0)
      (*outputs[k].shape)[place->axis] = "";
  }
  if (are_known) start();
}

const causal::Conversion& CausalStream::conversion() const {
  if (converted_ == nullptr)
    fail(
        "the sizes of the inputs are needed; give them in shapes= (--shape), or take a step. With 1 for "
        "each: ",
        conversion_error_);
  return converted_->conversion;
}

void CausalStream::convert(const std::vector<Shape>& shapes) {
  const ModelData& original = ModelData::of(model);
  causal::Request request{std::vector<causal::InputInfo>(model.inputs().size()),
                          std::vector<bool>(model.outputs().size())};
  graph::ValueInfos infos(model.inputs().size());
  std::vector<Slot> blanks(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    causal::InputInfo& input = request.inputs[input_places[i]] = {shapes[i], {}};
    graph::ValueInfo& info =
        infos[input_places[i]] = {graph::Dims(shapes[i].begin(), shapes[i].end()), inputs[i].dtype};
    if (const int64_t axis = input_axes_[i]; axis >= 0) {
      if (axis >= std::ssize(shapes[i])) fail("input ", excerpt(inputs[i].name), " has no axis ", axis);
      input.time_axis = axis;
      input.shape[axis] = 0;
      (*info.shape)[axis] = graph::Dim::named("time");
    }
    plan::Builder({original.options.memory_limit})
        .checked_nbytes(inputs[i].dtype, plan::sizes_of(input.shape));
    blanks[i].fit(inputs[i].dtype, input.shape);
  }
  const auto fix = [&](const std::string& name, const Tensor& value, bool is_setting) {
    causal::InputInfo& input =
        request.inputs[port_index(model.inputs(), name, "input")] = {value.shape(), {}, true};
    if (is_setting) input.setting.assign(value.raw_data(), value.raw_data() + value.nbytes());
  };
  for (const auto& [name, value] : streaming.fixed)
    fix(name, value, value.numel() <= kMostSettings && name != kSeedInput);

  // A state that the model's author carried is that of the start of the clip.
  const auto found = state_shapes(original, streaming, infos);
  if (found.index() == 1) refuse_open_state(*std::get<1>(found));
  std::vector<Tensor> states;
  for (const auto& [name, output] : streaming.state) {
    const DType dtype = model.inputs()[port_index(model.inputs(), name, "input")].dtype;
    const Shape& shape = std::get<0>(found)[states.size()];
    states.push_back(broadcast_copy(
        streaming.initial.contains(name) ? streaming.initial.at(name) : Tensor::zeros({}, dtype), shape,
        name));
    fix(name, states.back(), false);
    request.is_state[port_index(model.outputs(), output, "output")] = true;
  }
  auto converted = original.conversions.find(
      [&](const ConvertedModel& each) { return each.conversion.request == request; },
      [&] { return std::make_shared<const ConvertedModel>(original, request); });

  std::vector<Port> ports{{"rondel.position", DType::int64, {{""}}}};
  for (size_t k = 0; k < converted->conversion.rings.size(); ++k) {
    const Port& ring = converted->model.inputs()[ring_argument(k)];
    ports.push_back({ring.name, ring.dtype, std::vector<SymbolicSize>(ring.shape->size(), "")});
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (input_axes_[i] < 0) ports.push_back({inputs[i].name, inputs[i].dtype});
  }
  set_state_ports(std::move(ports));
  has_started_ = false;
  runner.reset();
  batching = own_rows = nullptr;
  converted_ = std::move(converted);
  graph = &ModelData::of(converted_->model);
  first_states_ = std::move(states);
  last_inputs_ = std::move(blanks);
}

void CausalStream::start() {
  const causal::Conversion& plan = conversion();
  arguments.resize(graph->network.inputs.size());
  auto state = first_states_.begin();
  for (const auto& [name, output] : streaming.state)
    arguments[port_index(model.inputs(), name, "input")] = view_of(*state++);
  frames_.assign(plan.timelines.size(), {});
  position_ = kNotStarted;
  buffers_.clear();
  buffers_.reserve(plan.rings.size());
  for (size_t k = 0; k < plan.rings.size(); ++k) {
    Buffer& buffer = buffers_.emplace_back(Buffer{{plan.rings[k], graph->options.memory_limit}});
    buffer.memory.assign(nullptr, held_at(k, kNotStarted));
    arguments[ring_argument(k) + 1] = {buffer.window, DType::int64, {&kWindowSize, 1}};
  }
  operands_.clear();
  operand_sizes_.clear();
  for (const causal::Operand& operand : plan.operands)
    operand_sizes_.push_back(std::ssize(operands_.emplace_back(operand.values)));
  for (size_t k = 0; k < operands_.size(); ++k)
    arguments[ring_argument(buffers_.size()) + k] = {
        operands_[k].data(), DType::int64, {&operand_sizes_[k], 1}};
  header_.assign(1, 0);
  for (const Slot& input : last_inputs_) {
    header_.push_back(std::ssize(input.shape));
    header_.insert(header_.end(), input.shape.begin(), input.shape.end());
  }
  header_size_ = std::ssize(header_);
  state_views_.resize(state_ports.size());
  runner.emplace(*graph, settings, true);

  // The padding in front of a clip may be long, as an amp's is, so it is made once, and the memory given
  // back.
  const bool has_front =
      std::ranges::any_of(plan.timelines, [](const causal::Timeline& each) { return each.ready(0) > 0; }) ||
      std::ranges::any_of(plan.rings, [](const causal::Ring& ring) { return !ring.wanted; });
  if (!has_front) position_ = 0;
  try {
    if (has_front && plan.can_start_early) {
      step_without_frames(false);
      if (call_number != nullptr) --*call_number;  // random ops count only the caller's steps
    }
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    // The zeros in place of an input may not be valid. The first step then makes the padding.
  }
  for (size_t k = 0; k < buffers_.size(); ++k) {
    Buffer& buffer = buffers_[k];
    buffer.first = buffer.memory.contents().clone();
    buffer.memory = {plan.rings[k], graph->options.memory_limit};
    buffer.memory.reserve(most_held(k), most_held(k));
  }
  std::ranges::fill(results, TensorView());
  runner.emplace(*graph, settings, true);
  first_position_ = position_;
  has_started_ = true;
  longest_piece_ = piece_frames();
  reset_state();
}

int64_t CausalStream::fit_inputs() {
  std::optional<size_t> first;
  const auto frames_in = [&](size_t i) { return arguments[input_places[i]].shape[input_axes_[i]]; };
  std::optional<size_t> changed;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::span<const int64_t> shape = arguments[input_places[i]].shape;
    const Shape& known = last_inputs_[i].shape;
    if (input_axes_[i] >= std::ssize(shape))
      fail("input ", excerpt(inputs[i].name), " has no axis ", input_axes_[i]);
    if (shape.size() != known.size()) changed = i;
    for (int64_t axis = 0; changed != i && axis < std::ssize(shape); ++axis) {
      if (axis != input_axes_[i] && shape[axis] != known[axis]) changed = i;
    }
    if (input_axes_[i] < 0) continue;
    first = first.value_or(i);
    if (frames_in(i) != frames_in(*first))
      fail("input ", excerpt(inputs[i].name), " has ", frames_in(i), " frames, expected ", frames_in(*first),
           " as ", excerpt(inputs[*first].name), " has");
  }
  if (changed && !is_fresh_) {
    const std::span<const int64_t> shape = arguments[input_places[*changed]].shape;
    fail("input ", excerpt(inputs[*changed].name), " is ", bracketed({shape.begin(), shape.end()}),
         ", and only its time axis may change within a clip; reset the stream first");
  }
  if (has_started_ && !changed) return frames_in(*first);

  std::vector<TensorView> given;
  std::vector<Shape> shapes;
  for (const size_t i : input_places)
    shapes.emplace_back(given.emplace_back(arguments[i]).shape.begin(), arguments[i].shape.end());
  // An input may be a result of the last step, which starting must not overwrite.
  std::vector<Slot> last_results(result_slots.size());
  last_results.swap(result_slots);
  convert(shapes);
  start();
  last_results.swap(result_slots);
  for (size_t i = 0; i < given.size(); ++i) arguments[input_places[i]] = given[i];
  return frames_in(*first);
}

int64_t CausalStream::held_at(size_t index, int64_t position) const {
  const causal::Conversion& plan = converted_->conversion;
  const causal::Ring& ring = plan.rings[index];
  if (!ring.wanted) return position == kNotStarted ? 0 : 1;
  if (position == kNotStarted) return ring.held(0, 0);
  return ring.held(plan.timelines[ring.reader].ready(position), plan.timelines[ring.source].ready(position));
}

int64_t CausalStream::most_held(size_t ring) const {
  return std::max(held_at(ring, kNotStarted), conversion().rings[ring].most_held);
}

void CausalStream::schedule(int64_t position, std::optional<int64_t> frames) {
  const causal::Conversion& plan = converted_->conversion;
  const int64_t end = next_position_ = std::max<int64_t>(position, 0) + frames.value_or(0);
  for (size_t k = 0; k < frames_.size(); ++k) {
    const causal::Timeline& timeline = plan.timelines[k];
    frames_[k] = {position == kNotStarted ? 0 : timeline.ready(position),
                  frames ? timeline.ready(end) : timeline.total(end)};
  }
  for (size_t k = 0; k < buffers_.size(); ++k) {
    const causal::Ring& ring = plan.rings[k];
    Buffer& buffer = buffers_[k];
    if (!ring.wanted) {
      buffer.window[2] = position == kNotStarted ? 1 : 2;
    } else {
      const Interval coming = frames_[ring.source];
      const int64_t oldest = ring.window(frames_[ring.reader], coming.begin).begin;
      const Interval window = buffer.frames = ring.window(frames_[ring.reader], coming.end);
      buffer.window[2] = coming.end - oldest;
      buffer.window[0] = window.begin - oldest;
      buffer.window[1] = window.size();
    }
  }
  for (size_t k = 0; k < operands_.size(); ++k) {
    const causal::Operand& operand = plan.operands[k];
    operand.fill(
        {frames_[operand.timeline], operand.ring ? buffers_[*operand.ring].frames : Interval(), !frames},
        operands_[k].data());
  }
}

void CausalStream::schedule_step(std::optional<int64_t> frames) {
  schedule(position_, frames);
  for (size_t k = 0; k < buffers_.size(); ++k)
    arguments[ring_argument(k)] = buffers_[k].memory.argument(buffers_[k].window[2], true);
}

void CausalStream::schedule_sizes(int64_t position, int64_t frames) {
  schedule(position, frames);
  for (size_t k = 0; k < buffers_.size(); ++k) {
    Buffer& buffer = buffers_[k];
    buffer.memory.reserve(most_held(k), buffer.window[2]);
    arguments[ring_argument(k)] = buffer.memory.argument(buffer.window[2], false);
  }
}

void CausalStream::gather(std::span<const TensorView> frame) {
  gather_inputs(frame);
  schedule_step(fit_inputs());
}

void CausalStream::commit() {
  position_ = next_position_;
  is_fresh_ = false;
  for (size_t k = 0; k < buffers_.size(); ++k) buffers_[k].memory.keep(held_at(k, position_));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorView& input = arguments[input_places[i]];
    if (input_axes_[i] < 0 && input.nbytes() > 0)
      std::memmove(last_inputs_[i].data, input.data, input.nbytes());
  }
  StreamData::commit();
}

void CausalStream::step_without_frames(bool is_last) {
  for (size_t i = 0; i < inputs.size(); ++i) arguments[input_places[i]] = last_inputs_[i].view();
  schedule_step(is_last ? std::nullopt : std::optional<int64_t>(0));
  run();
  is_last ? StreamData::commit() : commit();
}

bool CausalStream::prepare(std::span<const TensorView> frame) {
  gather_inputs(frame, false);
  const int64_t frames = fit_inputs();
  schedule_sizes(position_, frames);
  const SharedPlan plan = prepare_for(arguments);
  return plan != nullptr && !plan->ports.next;
}

std::span<const TensorView> CausalStream::flush() {
  if (!has_started_) start();
  if (position_ > 0) conversion().check_length(position_);
  step_without_frames(position_ > 0);
  return results;
}

std::vector<std::optional<int64_t>> CausalStream::time_axes() const {
  std::vector<std::optional<int64_t>> axes;
  for (const auto& place : conversion().outputs)
    axes.push_back(place ? std::optional(place->axis) : std::nullopt);
  return axes;
}

std::vector<plan::Axes> CausalStream::batch_candidates(int64_t rows) const {
  std::vector<plan::Axes> choices = StreamData::batch_candidates(rows);
  for (const auto& [name, output] : streaming.state)
    choices[port_index(model.inputs(), name, "input")] = {kSameForAll};
  choices.resize(arguments.size(), {kSameForAll});
  for (size_t k = 0; k < buffers_.size(); ++k) {
    const causal::Ring& ring = conversion().rings[k];
    plan::Axes& axes = choices[ring_argument(k)] = {kAsItsFrames};
    if (ring.wanted) continue;
    const auto fitting = std::ranges::find(ring.frame_shape, rows) - ring.frame_shape.begin();
    const bool is_likely =
        ring.batch_axis < std::ssize(ring.frame_shape) && ring.frame_shape[ring.batch_axis] == rows;
    axes = {1 + (is_likely ? ring.batch_axis : fitting)};
    if (axes[0] > std::ssize(ring.frame_shape)) axes.clear();
  }
  return choices;
}

graph::ValueId CausalStream::appended_to(size_t argument) const {
  const size_t extra = argument - model.inputs().size();
  if (argument < model.inputs().size() || extra % 2 == 1 || extra / 2 >= buffers_.size())
    return graph::kAbsent;
  return conversion().rings[extra / 2].frames;
}

// Steps differ only in their numbers of frames, and those change the batching only when an argument becomes
// empty or stops being so.
bool CausalStream::is_batched_as(const std::vector<Shape>& shapes) const {
  const auto are_alike = [](const Shape& shape, const TensorView& view) {
    return (plan::product_of(shape) == 0) == (view.numel() == 0);
  };
  return std::ranges::equal(shapes, arguments, are_alike);
}

}  // namespace rondel
