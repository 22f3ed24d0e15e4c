// The rules for ops whose outputs each depend on a few frames. Each says how many outputs are ready, and
// which frames they want from a ring.
#include <numeric>

#include "causal/rules.h"
#include "ops/common.h"
#include "plan/convolution.h"

namespace rondel::causal {
namespace {

constexpr int64_t kNever = int64_t{1} << 60;  // a frame that no clip reaches

int64_t floor_divide(int64_t a, int64_t b) { return (a - (a < 0 ? b - 1 : 0)) / b; }

Interval moved(Interval frames, int64_t by) { return {frames.begin + by, frames.end + by}; }

Repetition repetition_of(const Timeline& timeline) {
  return timeline.ready.repetition() | timeline.total.repetition();
}

// The timeline of a node's first output, whose shape rule gave its total.
size_t timeline_after(Converter& to, const InferenceContext& context, const Place& input, int64_t stride,
                      const std::function<int64_t(int64_t available)>& ready) {
  const Timeline source = to.timeline(input.timeline);
  const Dim& total = (*context.outputs[0].shape)[input.axis];
  return to.add_timeline([&](int64_t frames) { return ready(source.ready(frames)); }, to.function_of(total),
                         repetition_of(source).strided(stride) | to.repetition_of(total));
}

// The timeline with `up` frames for every `down` of another.
size_t rescaled(Converter& to, size_t index, int64_t up, int64_t down) {
  const Timeline source = to.timeline(index);
  return to.add_timeline([&](int64_t frames) { return checked_multiply(source.ready(frames) / down, up); },
                         [&](int64_t frames) { return checked_multiply(source.total(frames) / down, up); },
                         repetition_of(source).strided(down));
}

}  // namespace

void convert_sliding(Converter& to, Node& node, InferenceContext& context,
                     const graph::SlidingWindow& window) {
  need_timeless(to, node, 1);
  Place place = plain_place(to, node.inputs[0]);
  const int64_t size = to.constant_of(window.size, "the size of its window");
  const int64_t before = to.constant_of(window.before, "its padding in front");
  const int64_t stride = window.stride;
  const bool is_transposed = window.is_transposed;
  place.timeline = timeline_after(to, context, place, is_transposed ? 1 : stride, [&](int64_t available) {
    return is_transposed ? available * stride - before : floor_divide(available + before - size, stride) + 1;
  });

  const auto wanted = [=](Interval outputs) -> Interval {
    if (!is_transposed) return {outputs.begin * stride - before, (outputs.end - 1) * stride - before + size};
    const int64_t first = outputs.begin + before;
    return {std::min(floor_divide(first - size, stride) + 1, first / stride),
            floor_divide(outputs.end - 1 + before, stride) + 1};
  };
  // With its padding in the ring, a causal convolution does the same in every step.
  const int64_t zeros = node.op == "Conv" ? before : 0;
  const auto channels = [&](const graph::Dims& shape) { return shape[1].number().fixed(); };
  const bool is_narrow = node.op == "Conv" && context.rank(0) == 3 && stride == 1 &&
                         context.integer("group", 1) == 1 &&
                         plan::is_narrow(channels(context.shape(0)), channels(*context.outputs[0].shape));
  const bool has_channels = node.op != "STFT" && node.op != "rondel.Unfold";
  node.inputs[0] = to.windowed(node.inputs[0], place.timeline, wanted, zeros,
                               has_channels ? std::optional<int64_t>(is_narrow ? 2 : 1) : std::nullopt);
  const int64_t period = window.period;
  const size_t told = period > 1 ? 3 : is_transposed || zeros != before ? 2 : 1;
  const auto fill = [=](const Block& block, int64_t* values) {
    const int64_t first = block.outputs.begin;
    const int64_t pad = is_transposed ? first + before - block.window.begin * stride
                                      : block.window.begin - (first * stride - before);
    const int64_t all[] = {block.outputs.size(), std::max<int64_t>(pad, 0), period > 1 ? first % period : 0};
    std::copy_n(all, told, values);
  };
  node.inputs.resize(node.definition->inputs.end, graph::kAbsent);
  node.inputs.push_back(to.operand({place.timeline, to.last_ring(), Shape(told), fill}));
  node.sliding_axis = place.axis;
  to.result.repetition =
      to.result.repetition | to.timeline(place.timeline).ready.repetition().strided(period);
  to.emit(node);
  to.set_frames(node.outputs[0], place);
}

bool convert_pad(Converter& to, Node& node, InferenceContext& context) {
  if (!to.has_frames(node.inputs[0])) return false;
  const graph::Dims pads = ops::pads_of(context);
  const int64_t front = to[node.inputs[0]].place.axis;
  const int64_t back = context.rank(0) + front;
  if (pads[front] == 0 && pads[back] == 0) return false;
  Place place = plain_place(to, node.inputs[0]);
  const std::string mode = context.text("mode");
  const bool is_constant = mode.empty() || mode == "constant";
  Shape numbers;
  for (const Dim& pad : pads)
    numbers.push_back(is_constant && std::ssize(numbers) == back ? 0 : to.constant_of(pad, "its padding"));
  const int64_t before = numbers[front];
  const int64_t after = numbers[back];
  if (mode == "wrap" || (!is_constant && std::min(before, after) < 0))
    fail("it needs the whole clip at once");
  node.inputs.resize(std::min<size_t>(node.inputs.size(), 3));
  node.inputs[1] = graph::kAbsent;
  need_timeless(to, node, 1);

  // The padding in front waits for the frames that it repeats, and the ring keeps those for the padding
  // after.
  const int64_t awaited = is_constant || before == 0 ? 0 : mode == "edge" ? 1 : before + 1;
  const int64_t kept = is_constant ? 0 : after + 1;
  place.timeline = timeline_after(
      to, context, place, 1, [&](int64_t available) { return available < awaited ? 0 : available + before; });
  node.inputs[0] = to.windowed(node.inputs[0], place.timeline, [=](Interval outputs) {
    return Interval{outputs.begin - before - kept, outputs.end - before};
  });
  const auto in_front = [=](const Block& block) {
    return std::clamp<int64_t>(before - block.outputs.begin, 0, block.outputs.size());
  };
  // How many frames of the window were output in an earlier step.
  const auto repeated = [=](const Block& block) {
    return std::clamp<int64_t>(block.outputs.begin - before - block.window.begin, 0, block.window.size());
  };
  node.inputs[1] =
      to.operand({place.timeline, to.last_ring(), numbers, [=](const Block& block, int64_t* values) {
                    values[front] = in_front(block);
                    values[back] =
                        block.outputs.size() - values[front] - block.window.size() + repeated(block);
                  }});
  const ValueId output = node.outputs[0];
  if (!is_constant) node.outputs[0] = to.make.new_value();
  to.emit(node);
  if (!is_constant) {
    to.cropped(node.outputs[0], place.axis, place.timeline, to.last_ring(), [=](const Block& block) {
      return moved({0, block.outputs.size()}, repeated(block));
    });
    to.make.network.graph.nodes.back().outputs = {output};
  }
  to.set_frames(output, place);
  return true;
}

bool convert_slice(Converter& to, Node& node, InferenceContext& context) {
  if (!to.has_frames(node.inputs[0])) return false;
  const plan::Axes axes = ops::cut_axes(context);
  Place place = to[node.inputs[0]].place;
  const size_t cut = std::ranges::find(axes, place.axis) - axes.begin();
  if (cut == axes.size()) return false;
  const graph::Dims given_ends = context.sizes(2);
  const int64_t step = context.has(4) ? context.integers(4)[cut] : 1;
  Shape starts;
  Shape ends;
  for (size_t k = 0; k < axes.size(); ++k) {
    starts.push_back(to.constant_of(context.sizes(1)[k], "its start"));
    ends.push_back(k == cut ? INT64_MAX : to.constant_of(given_ends[k], "its end"));
  }
  const int64_t first = std::exchange(starts[cut], 0);
  if (first < 0 || step < 0) fail("it counts from the end of the clip");

  const Dim& size = context.shape(0)[place.axis];
  const Dim& end = given_ends[cut];
  const bool is_to_end = end == size || (end.is_number() && end.number() >= INT32_MAX);
  if (first != 0 || step != 1 || !is_to_end) {
    const Timeline source = to.timeline(plain_place(to, node.inputs[0]).timeline);
    const Counts::Function end_at = to.function_of(end);
    const bool is_from_end = end_at(kMostFrames) < 0;
    const auto before = [=](int64_t frame) { return frame <= first ? 0 : (frame - first - 1) / step + 1; };
    const auto total = [&](int64_t frames) {
      const int64_t all = source.total(frames);
      return before(is_from_end ? all + std::min<int64_t>(end_at(frames), 0) : std::min(end_at(frames), all));
    };
    place.timeline = to.add_timeline([&](int64_t frames) { return before(source.ready(frames)); }, total,
                                     (repetition_of(source) | to.repetition_of(end)).strided(step));
    const Timeline& made = to.timeline(place.timeline);
    const int64_t last = made.is_bounded() ? made.total.most() : kNever;
    node.inputs[0] = to.windowed(node.inputs[0], place.timeline, [=](Interval outputs) -> Interval {
      if (outputs.begin >= last) return {kNever, kNever};
      return {first + outputs.begin * step, first + (outputs.end - 1) * step + 1};
    });
  }
  node.inputs[1] = to.make.integers(starts);
  node.inputs[2] = to.make.integers(ends);
  to.emit(node);
  to.set_frames(node.outputs[0], place);
  return true;
}

bool convert_concat(Converter& to, Node& node, InferenceContext& context) {
  const auto timed = std::ranges::find_if(node.inputs, [&](ValueId id) { return to.has_frames(id); });
  if (timed == node.inputs.end()) return false;
  const int64_t axis =
      graph::checked_axis(context.integer("axis"), context.rank(timed - node.inputs.begin()));
  if (to[*timed].place.axis != axis) return false;

  // One part goes on for as long as the clip does. Each other is a constant, or a few of the first frames.
  struct Part {
    std::optional<Timeline> timeline;
    int64_t size;
  };
  std::vector<Part> parts;
  std::optional<size_t> endless;
  Repetition repetition;
  need_timeless(to, node, node.inputs.size());
  for (const ValueId id : node.inputs) {
    const Dim size = context.size_along(parts.size(), axis);
    Part& part = parts.emplace_back(Part{{}, size.is_number() ? size.number().fixed() : kNever});
    if (!to.has_frames(id)) {
      if (!size.is_number()) throw graph::Unknown();
      continue;
    }
    if (endless || to[id].place.axis != axis || to[id].place.outer != 1)
      fail("it needs the whole clip at once");
    part.timeline = to.timeline(to[id].place.timeline);
    repetition = repetition | repetition_of(*part.timeline);
    if (!part.timeline->is_bounded()) endless = parts.size() - 1;
  }
  if (!endless) fail("it treats the first frames of the clip specially");

  const auto ready = [&](int64_t frames) {
    int64_t sum = 0;
    for (const Part& part : parts) {
      const int64_t own = part.timeline ? part.timeline->ready(frames) : part.size;
      sum += own;
      if (own < part.size) break;
    }
    return sum;
  };
  const Dim& total = (*context.outputs[0].shape)[axis];
  const Place place{to.add_timeline(ready, to.function_of(total), repetition), axis};
  int64_t offset = 0;
  for (size_t k = 0; k < parts.size(); offset += parts[k++].size) {
    ValueId& id = node.inputs[k];
    if (parts[k].timeline) {
      id = to.windowed(id, place.timeline, [offset](Interval outputs) { return moved(outputs, -offset); });
      continue;
    }
    id = to.cropped(
        id, axis, place.timeline, {},
        [offset, size = parts[k].size, is_after = k > endless](const Block& block) {
          if (is_after) return Interval{0, block.is_last ? size : 0};
          const Interval own = moved(block.outputs, -offset);
          return Interval{std::clamp<int64_t>(own.begin, 0, size), std::clamp<int64_t>(own.end, 0, size)};
        });
  }
  to.emit(node);
  to.set_frames(node.outputs[0], place);
  return true;
}

// The elements lie as [outer, frames, inner] before and after. Only the size of a frame may change, as when
// samples are cut into hops.
bool convert_reshape(Converter& to, Node& node, InferenceContext& context) {
  ValueId x = node.inputs[0];
  if (!to.has_frames(x)) return false;
  const auto product = [](const graph::Dims& shape, int64_t begin, int64_t end) {
    const Dim size = graph::product(shape, begin, end);
    if (!size.is_number() || size == 0) fail("it has the clip's length along two axes, or is empty");
    return size.number().fixed();
  };
  const Place from = to[x].place;
  if (to.timeline(from.timeline).is_bounded()) fail("it treats the first frames of the clip specially");
  const std::optional<int64_t> axis = to.growing_axis(node.outputs[0]);
  if (!axis) fail("its shape is for a certain number of frames");
  const graph::Dims& shape = *context.outputs[0].shape;
  const int64_t outer = product(context.shape(0), 0, from.axis) * from.outer;
  const int64_t inner = product(context.shape(0), from.axis + 1, context.rank(0));
  const int64_t new_outer = product(shape, 0, *axis);
  const int64_t new_inner = product(shape, *axis + 1, std::ssize(shape));
  if (outer % new_outer != 0) fail("it cuts the clip into parts, so it needs all of it at once");

  const int64_t up = inner / std::gcd(inner, new_inner);
  const int64_t down = new_inner / std::gcd(inner, new_inner);
  const Place place{up == down ? from.timeline : rescaled(to, from.timeline, up, down), *axis,
                    outer / new_outer};
  if (!to.timeline(from.timeline).ready.is_multiple_of(down))
    x = to.windowed(x, place.timeline, [=](Interval outputs) {
      return Interval{outputs.begin / up * down, outputs.end / up * down};
    });
  to.set_frames(node.outputs[0], place);
  to.make("Reshape", {x, to.make.integers(to.shape_of(node.outputs[0]))});
  to.make.network.graph.nodes.back().outputs = node.outputs;
  return true;
}

// Resize, when it repeats each frame a whole number of times.
bool convert_resize(Converter& to, Node& node, InferenceContext& context) {
  if (!to.has_frames(node.inputs[0]) || !context.outputs[0].shape) return false;
  Place place = to[node.inputs[0]].place;
  const Dim ratio = (*context.outputs[0].shape)[place.axis] / context.shape(0)[place.axis];
  if (!ratio.is_number() || ratio.number() < 2) return false;
  const std::string mode = context.text("mode");
  const std::string rounding = context.text("nearest_mode");
  const std::string coordinates = context.text("coordinate_transformation_mode");
  const bool is_centred =
      coordinates.empty() || coordinates == "half_pixel" || coordinates == "pytorch_half_pixel";
  const bool repeats = is_centred
                           ? rounding.empty() || rounding.starts_with("round")
                           : coordinates == "asymmetric" && (rounding == "floor" || rounding == "outward");
  if ((!mode.empty() && mode != "nearest") || !repeats) fail("along time, a stream can only repeat frames");
  place.timeline = rescaled(to, plain_place(to, node.inputs[0]).timeline, ratio.number().fixed(), 1);
  use_block_sizes(to, node, context, place);
  need_timeless(to, node, 1);
  to.emit(node);
  to.set_frames(node.outputs[0], place);
  return true;
}

}  // namespace rondel::causal
