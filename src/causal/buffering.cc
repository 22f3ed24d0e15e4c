// The parts that rules build a streaming node from: timelines, rings, operands and states.
#include "causal/converter.h"
#include "ops/common.h"

namespace rondel::causal {
namespace {

DType ring_dtype(DType dtype) { return plan::is_floating(dtype) ? plan::working_type(dtype) : dtype; }

}  // namespace

size_t Converter::add_timeline(const Counts::Function& ready, const Counts::Function& total,
                               Repetition repetition) {
  const Counts all([&](int64_t frames) { return std::max<int64_t>(total(frames), 0); }, repetition);
  Timeline made{
      {[&](int64_t frames) { return std::clamp<int64_t>(ready(frames), 0, all(frames)); }, repetition}, all};
  if (!all.never_falls() || !made.ready.never_falls() || !made.ready.grows_as(all))
    fail("its frames depend on the length of the clip");
  std::vector<Timeline>& timelines = result.timelines;
  const size_t index = std::ranges::find(timelines, made) - timelines.begin();
  if (index == timelines.size()) timelines.push_back(std::move(made));
  return index;
}

Place Converter::place_for_length(const Dim& size, int64_t axis, bool may_repeat) {
  const Counts::Function length = function_of(size);
  const size_t own = add_timeline(length, length, repetition_of(size));
  for (auto place = places_.rbegin(); may_repeat && place != places_.rend(); ++place) {
    if (size == length_of(place->timeline) * place->outer ||
        (place->outer == 1 && timeline(place->timeline).total == timeline(own).total))
      return {place->timeline, axis, place->outer};
  }
  return {own, axis};
}

Place Converter::join(Node& node, const std::vector<size_t>& inputs) {
  Place joint = (*this)[node.inputs[inputs[0]]].place;
  for (const size_t input : inputs) {
    const Place place = (*this)[node.inputs[input]].place;
    const Timeline a = timeline(joint.timeline);
    const Timeline b = timeline(place.timeline);
    if (place.timeline == joint.timeline && place.outer == joint.outer) continue;
    if (place.outer != joint.outer || !a.total.grows_as(b.total) || a.is_bounded())
      fail("its inputs have different numbers of frames");
    joint.timeline = add_timeline(
        [&](int64_t frames) { return std::min(a.ready(frames), b.ready(frames)); },
        [&](int64_t frames) { return std::min(a.total(frames), b.total(frames)); },
        a.ready.repetition() | b.ready.repetition() | a.total.repetition() | b.total.repetition());
  }
  for (const size_t input : inputs) {
    ValueId& id = node.inputs[input];
    // At the end of a clip that the model takes, the totals are equal.
    if (timeline((*this)[id].place.timeline).ready != timeline(joint.timeline).ready)
      id = windowed(id, joint.timeline, std::identity());
  }
  return joint;
}

ValueId Converter::windowed(ValueId value, size_t reader, std::function<Interval(Interval)> wanted,
                            int64_t zeros, std::optional<int64_t> inner_axis) {
  const auto [source, merged_axis, outer] = (*this)[value].place;
  const Shape merged = shape_of(value);
  const DType dtype = infos[value].dtype;
  Shape shape = merged;
  int64_t axis = merged_axis;
  if (outer > 1) {
    shape.insert(shape.begin() + axis++, outer);
    value = make("Reshape", {value, make.integers(shape)});
  }
  const bool has_time_last = inner_axis == axis;
  plan::Axes order = plan::first_axes(std::ssize(shape));
  std::ranges::stable_sort(order, {}, [&](int64_t each) {
    return each == inner_axis ? 2 : each == axis ? 0 : 1;
  });
  shape = plan::picked(shape, order);
  std::erase(shape, -1);

  Ring ring{make.origin.name + ".ring" + std::to_string(result.rings.size()),
            ring_dtype(dtype),
            shape,
            make("Transpose", {value}, {{"perm", order}}),
            source,
            reader,
            std::move(wanted),
            zeros,
            has_time_last};
  const Counts& coming = timeline(source).ready;
  const Counts& leaving = timeline(reader).ready;
  const Counts held([&](int64_t frames) { return ring.held(leaving(frames), coming(frames)); },
                    coming.repetition() | leaving.repetition());
  if (held.gain() != 0) fail("it would have to keep the whole clip");
  ring.most_held = held.most();
  result.repetition = result.repetition | held.repetition();

  const ValueId store = ring_inputs_.emplace_back(make.new_value());
  const ValueId window = ring_inputs_.emplace_back(make.new_value());
  value = make(ops::kAppend, {store, result.rings.emplace_back(std::move(ring)).frames, window},
               {{"axis", has_time_last ? std::ssize(shape) : 0}});
  value = make("Transpose", {value}, {{"perm", plan::inverse_of(order)}});
  return outer > 1 ? make("Reshape", {value, make.integers(merged)}) : value;
}

ValueId Converter::operand(Operand operand) {
  result.operands.push_back(std::move(operand));
  return operand_inputs_.emplace_back(make.new_value());
}

ValueId Converter::cropped(ValueId value, int64_t axis, size_t timeline, std::optional<size_t> ring,
                           const std::function<Interval(const Block&)>& interval) {
  const auto bound = [&](int64_t Interval::*which) {
    return operand({timeline, ring, {0}, [=](const Block& block, int64_t* values) {
                      values[0] = interval(block).*which;
                    }});
  };
  return make("Slice", {value, bound(&Interval::begin), bound(&Interval::end), make.integers({axis})});
}

Converter::State Converter::add_state(ValueId initial, DType dtype, const Shape& shape, int64_t batch_axis) {
  if (initial == graph::kAbsent) initial = make.constant(Tensor::zeros(shape, dtype));
  if ((*this)[initial].kind != Dependence::Kind::none) fail("its initial state depends on the clip");
  if ((*this)[initial].is_live) result.can_start_early = false;
  Ring& ring =
      result.rings.emplace_back(Ring{make.origin.name + ".state" + std::to_string(result.rings.size()),
                                     ring_dtype(dtype), shape, graph::kAbsent});
  ring.batch_axis = batch_axis;
  const ValueId store = ring_inputs_.emplace_back(make.new_value());
  ring_inputs_.push_back(make.new_value());
  return {last_ring(), make(ops::kRecall, {store, initial})};
}

void Converter::keep(const State& state, ValueId next) {
  const ValueId frame = result.rings[state.ring].frames = make("Unsqueeze", {next, make.integers({0})});
  make(ops::kAppend, {ring_inputs_[2 * state.ring], frame, make.integers({0, 1})});
}

}  // namespace rondel::causal
