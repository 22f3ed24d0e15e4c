// Choosing the rule for a node, and the rules for nodes that keep frames apart.
#include "causal/rules.h"

namespace rondel::causal {
namespace {

using graph::kAbsent;
using graph::Reach;
using Kind = Dependence::Kind;

constexpr const char* kNeedsWholeClip = "it needs the whole clip at once";

// Range, when it counts the frames.
bool convert_range(Converter& to, Node& node, InferenceContext& context) {
  const int64_t start = to.constant_of(context.sizes(0)[0], "its start");
  const int64_t delta = to.constant_of(context.sizes(2)[0], "its delta");
  const Place place = to.place_for_length(context.outputs[0].shape->front(), 0, false);
  for (const size_t k : {0, 1}) {
    node.inputs[k] = to.operand({place.timeline, {}, {0}, [=](const Block& block, int64_t* values) {
                                   values[0] =
                                       start + delta * (k == 0 ? block.outputs.begin : block.outputs.end);
                                 }});
    node.inputs[k] = to.make("CastLike", {node.inputs[k], node.inputs[2]});
  }
  to.result.reads_position = true;
  to.emit(node);
  to.set_frames(node.outputs[0], place);
  return true;
}

constexpr std::pair<std::string_view, Rule> kRules[] = {
    {"Concat", convert_concat}, {"Flatten", convert_reshape}, {"Pad", convert_pad},
    {"Range", convert_range},   {"Reshape", convert_reshape}, {"Resize", convert_resize},
    {"Slice", convert_slice},   {"Squeeze", convert_reshape}, {"Unsqueeze", convert_reshape}};

// A node that repeats a value for as long as the clip is, such as ConstantOfShape.
void convert_repeating(Converter& to, Node& node, InferenceContext& context) {
  const std::optional<int64_t> axis = to.growing_axis(node.outputs[0]);
  if (!axis || (node.op != "ConstantOfShape" && node.op != "Expand" && node.op != "Tile"))
    fail("it depends on the length of the clip");
  const Place place = to.place_for_length((*context.outputs[0].shape)[*axis], *axis, true);
  use_block_sizes(to, node, context, place);
  to.emit(node);
  to.set_frames(node.outputs[0], place);
}

// A loop along another axis than time. Following time through its body shows whether it keeps frames apart.
void convert_loop_within_frames(Converter& to, Node& node, const std::vector<size_t>& inputs) {
  const Node original = node;
  const Place joint = to.join(node, inputs);
  const Dim length = Dim::named("time");
  std::map<ValueId, graph::ValueInfo> before;
  for (const size_t input : inputs) {
    const ValueId id = original.inputs[input];
    graph::ValueInfo info = before.emplace(id, to.infos[id]).first->second;
    info.followed = {to[id].place.axis, length};
    (*info.shape)[info.followed->axis] = length * joint.outer;
    to.infos.set(id, info);
  }
  const bool has_constraints = !to.infos.add(original, length).empty();
  for (auto& [id, info] : before) to.infos.set(id, std::move(info));
  to.emit(node);
  for (const ValueId id : node.outputs) {
    if (id == kAbsent) continue;
    const graph::ValueInfo& info = to.infos[id];
    if (has_constraints || info.is_mixed || !info.followed || info.followed->factor != 1 ||
        (*info.shape)[info.followed->axis] != length * joint.outer)
      fail(kNeedsWholeClip);
    to.set_frames(id, {joint.timeline, info.followed->axis, joint.outer});
  }
}

// A node whose every output frame comes from the same frame of its inputs.
void convert_by_frame(Converter& to, Node& node, InferenceContext& context, const std::vector<size_t>& inputs,
                      const std::vector<graph::AxisEffect>& effects) {
  const auto axis_in = [](const graph::AxisEffect& effect, size_t output) {
    return effect.outputs[std::min(output, effect.outputs.size() - 1)].axis;
  };
  const Dim size = context.shape(inputs[0])[to[node.inputs[inputs[0]]].place.axis];
  Place place = to.join(node, inputs);
  const bool is_bounded = to.timeline(place.timeline).is_bounded();
  for (size_t i = 0; is_bounded && i < node.inputs.size(); ++i) {
    if (context.has(i) && !to.has_frames(node.inputs[i]) && product(context.shape(i)) != 1 && size != 1)
      fail("it treats the first frames of the clip specially");
  }
  for (size_t k = 0; k < node.outputs.size(); ++k) {
    if (!context.wants(k)) continue;
    place.axis = axis_in(effects[0], k);
    if (std::ranges::any_of(
            effects, [&](const graph::AxisEffect& effect) { return axis_in(effect, k) != place.axis; }))
      fail(kNeedsWholeClip);
    if (!context.outputs[k].shape) throw graph::Unknown();
    const Dim& made = (*context.outputs[k].shape)[place.axis];
    const bool keeps_size =
        is_bounded ? made == size : !made.is_number() && (node.op != "Tile" || made == size);
    if (!keeps_size) fail("it has values for a certain number of frames");
    if (k == 0) use_block_sizes(to, node, context, place);
    to.set_frames(node.outputs[k], place);
  }
  need_timeless(to, node, node.inputs.size());
  to.emit(node);
}

}  // namespace

void use_block_sizes(Converter& to, Node& node, InferenceContext& context, const Place& output) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (to[node.inputs[i]].kind != Kind::length) continue;
    if (i >= 32 || (node.definition->size_inputs >> i & 1U) == 0 || !context.inputs[i].sizes)
      fail("it depends on the length of the clip");
    Shape sizes;
    for (const Dim& size : *context.inputs[i].sizes)
      sizes.push_back(size.is_number() ? size.number().fixed() : -1);
    const auto element = std::ranges::find(*context.inputs[i].sizes, false, &Dim::is_number) -
                         context.inputs[i].sizes->begin();
    const bool is_tile_of_one = node.op != "Tile" || context.shape(0)[output.axis] == 1;
    if (std::ranges::count(*context.inputs[i].sizes, false, &Dim::is_number) != 1 || !is_tile_of_one)
      fail("it depends on the length of the clip");
    node.inputs[i] = to.operand(
        {output.timeline, {}, sizes, [element, outer = output.outer](const Block& block, int64_t* values) {
           values[element] = block.outputs.size() * outer;
         }});
  }
}

void need_timeless(const Converter& to, const Node& node, size_t first) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Kind kind = to[node.inputs[i]].kind;
    if (kind == Kind::length) fail("it depends on the length of the clip");
    if (i >= first && kind != Kind::none) fail(kNeedsWholeClip);
  }
}

Place plain_place(const Converter& to, ValueId id) {
  const Place place = to[id].place;
  if (!to.has_frames(id) || place.outer != 1) fail("it mixes the frames of different sequences");
  if (to.timeline(place.timeline).is_bounded()) fail("it treats the first frames of the clip specially");
  return place;
}

void Converter::apply_rule(Node node, InferenceContext& context) {
  const auto* const rule = std::ranges::find(kRules, node.op, &std::pair<std::string_view, Rule>::first);
  if (rule != std::end(kRules) && rule->second(*this, node, context)) return;

  const std::vector<ValueId> reads = reads_of(node);
  for (const ValueId id :
       std::span(reads).subspan(node.inputs.size() - std::ranges::count(node.inputs, kAbsent))) {
    if ((*this)[id].kind != Kind::none) fail("the graph within it reads the whole clip");
  }
  std::vector<size_t> inputs;
  std::vector<graph::AxisEffect> effects;
  bool reads_frames = false;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!has_frames(node.inputs[i])) continue;
    reads_frames = true;
    const Place place = (*this)[node.inputs[i]].place;
    if (node.graphs.empty() && !context.outputs[0].shape && context.wants(0)) throw graph::Unknown();
    graph::AxisEffect effect = node.definition->along(context, i, {place.axis, context.shape(i)[place.axis]});
    if (effect.reach == Reach::all || (!effects.empty() && effect.reach != effects[0].reach))
      fail(kNeedsWholeClip);
    if (effect.outputs.empty() && node.graphs.empty()) continue;  // it reads only the dtype
    inputs.push_back(i);
    effects.push_back(std::move(effect));
  }

  if (!reads_frames) return convert_repeating(*this, node, context);
  if (inputs.empty()) {
    need_timeless(*this, node, node.inputs.size());
    return emit(node);
  }
  switch (effects[0].reach) {
    case Reach::earlier:
      if (node.definition->recurrence == nullptr) return convert_cumulative(*this, node, context);
      return convert_recurrent(*this, node, context, inputs);
    case Reach::window:
      if (!effects[0].window) fail(kNeedsWholeClip);
      return convert_sliding(*this, node, context, *effects[0].window);
    default:
      if (node.graphs.empty()) return convert_by_frame(*this, node, context, inputs, effects);
      need_timeless(*this, node, node.inputs.size());
      return convert_loop_within_frames(*this, node, inputs);
  }
}

}  // namespace rondel::causal
