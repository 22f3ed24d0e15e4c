// Loop and Scan. A loop whose sizes are all known before it starts is one step of a plan. The runtime runs
// any other, and binds the sizes of its body at each iteration.
#include "ops/common.h"

namespace rondel::ops {
namespace {

// The results of `repetition`, from `in_plan` if that can make them.
Values looped(LoweringContext& context, const Repetition& repetition, size_t results,
              const std::function<Values()>& in_plan) {
  const Graph& body = context.node.graphs[0];
  const size_t carried = repetition.carried.size();
  const size_t inputs = carried + repetition.sequences.size() + (repetition.conditional ? 1 : 0);
  if (body.inputs.size() != inputs)
    fail("its graph takes ", body.inputs.size(), " inputs, expected ", inputs);
  Values arguments{repetition.trips};
  arguments.insert(arguments.end(), repetition.carried.begin(), repetition.carried.end());
  arguments.insert(arguments.end(), repetition.sequences.begin(), repetition.sequences.end());
  return context.control({false, carried, repetition.sequences.size(), results, repetition.conditional},
                         arguments, in_plan);
}

// Infers the body's results. Empty unless the carried values keep their shapes.
std::optional<ValueInfos> infer_body(InferenceContext& context, ValueInfos arguments, size_t first_carried,
                                     size_t first_result, size_t carried) {
  for (ValueInfo& info : arguments) info = info.without_contents();
  std::optional<ValueInfos> results = context.infer(context.node.graphs[0], arguments);
  if (!results) return {};
  for (ValueInfo& info : *results) info = info.without_contents();
  // Whatever the condition or a carried value mixes may reach any result in a later iteration.
  bool is_mixed = first_result > 0 && results->front().is_mixed;
  results->erase(results->begin(), results->begin() + first_result);
  for (size_t k = 0; k < carried; ++k) {
    const ValueInfo& before = arguments[first_carried + k];
    const ValueInfo& after = (*results)[k];
    if (!after.shape || after.shape != before.shape) return {};
    is_mixed = is_mixed || after.is_mixed || after.followed != before.followed;
  }
  for (ValueInfo& info : *results) info.is_mixed = info.is_mixed || is_mixed;
  return results;
}

// Makes the info of one iteration's result that of the results stacked along `axis`.
void add_stacked_axis(ValueInfo& info, int64_t axis, const Dim& length) {
  if (!info.shape) return;
  axis = checked_axis(axis, std::ssize(*info.shape) + 1);
  info.shape->insert(info.shape->begin() + axis, length);
  if (info.followed && info.followed->axis >= axis) ++info.followed->axis;
}

size_t carried_by_loop(InferenceContext& context) {
  context.same(std::ssize(context.node.graphs[0].outputs), std::ssize(context.outputs) + 1,
               "the number of the body's outputs and one more than the node's");
  const size_t carried = std::max<size_t>(context.inputs.size(), 2) - 2;
  context.need_at_least(std::ssize(context.outputs), static_cast<int64_t>(carried), "the number of outputs");
  return carried;
}

void infer_loop(InferenceContext& context) {
  const size_t carried = carried_by_loop(context);
  ValueInfos arguments{{Dims(), DType::int64}, {Dims(), DType::bool_}};
  arguments.insert(arguments.end(), context.inputs.end() - carried, context.inputs.end());
  context.outputs = infer_body(context, arguments, 2, 1, carried).value_or(context.outputs);
  for (size_t k = carried; k < context.outputs.size(); ++k)
    add_stacked_axis(context.outputs[k], 0, Dim::unknown());
}

Values lower_loop(LoweringContext& context) {
  Builder& builder = context.builder;
  const size_t carried = carried_by_loop(context);
  need_one_value(context, 0);
  need_one_value(context, 1);
  const auto scalar = [](const Value& x, DType dtype) {
    if (x.numel() != 1) fail("the condition has ", x.numel().example(), " values, expected 1");
    return cast_to(reshaped(x, {}), dtype);
  };
  const Graph& graph = context.node.graphs[0];
  const Value always = builder.scalar(1, DType::bool_);
  Repetition repetition{context[0] ? scalar(context[0], DType::int64) : builder.scalar(0x1p62, DType::int64),
                        {context[1] ? scalar(context[1], DType::bool_) : always},
                        {},
                        true};
  repetition.carried.insert(repetition.carried.end(), context.given.end() - carried, context.given.end());
  bool stacks = false;
  for (size_t k = carried; k < context.outputs.size(); ++k) stacks = stacks || context.wants(k);
  const size_t count = 1 + (stacks ? context.outputs.size() : carried);
  // Within a plan, results can be stacked only if the number of trips is known beforehand.
  const auto body = [&](Values arguments) {
    arguments[1] = always;  // the condition is true whenever the body runs
    Values results = context.lower(graph, arguments);
    results.resize(count);
    results[0] = scalar(results[0], DType::bool_);
    if (stacks && contents_of(results[0])[0] == 0) throw NeedsRun();
    return results;
  };
  const Values results = looped(context, repetition, count, [&] {
    if (stacks && contents_of(repetition.carried[0])[0] == 0)
      repetition.trips = builder.scalar(0, DType::int64);
    return repeated(repetition, body);
  });
  return {results.begin() + 1, results.end()};
}

struct ScanLayout {
  size_t states;
  size_t sequences;
  size_t summed;  // how many of the last outputs are summed over the steps, and not stacked
  Dim length;
  // Index 0 has an entry for each input sequence, and index 1 for each stacked output.
  std::vector<int64_t> axes[2];
  std::vector<int64_t> directions[2];

  explicit ScanLayout(InferenceContext& context) {
    const int64_t count = context.integer("num_scan_inputs");
    if (count < 1 || count > std::ssize(context.inputs))
      fail("num_scan_inputs is ", count, ", expected 1 to ", context.inputs.size());
    sequences = count;
    states = context.inputs.size() - sequences;
    context.same(std::ssize(context.node.graphs[0].outputs), std::ssize(context.outputs),
                 "the numbers of outputs of the body and of the node");
    context.need_at_least(std::ssize(context.outputs), static_cast<int64_t>(states), "the number of outputs");
    const int64_t sums = context.integer("num_summed_outputs", 0);
    if (sums < 0 || sums > static_cast<int64_t>(context.outputs.size() - states))
      fail("num_summed_outputs is ", sums);
    summed = sums;
    const auto read = [&](const char* name, size_t size) {
      const std::vector<int64_t> values = context.list<int64_t>(name);
      if (!values.empty() && values.size() != size)
        fail(name, " has ", values.size(), " values, expected ", size);
      return values.empty() ? std::vector<int64_t>(size) : values;
    };
    axes[0] = read("scan_input_axes", sequences);
    directions[0] = read("scan_input_directions", sequences);
    axes[1] = read("scan_output_axes", context.outputs.size() - states - summed);
    directions[1] = read("scan_output_directions", context.outputs.size() - states - summed);
    for (size_t k = 0; k < sequences; ++k) {
      axes[0][k] = checked_axis(axes[0][k], context.rank(states + k));
      const Dim& size = context.shape(states + k)[axes[0][k]];
      length = k == 0 ? size : context.same(length, size, "the lengths of the sequences");
    }
  }
};

void infer_scan(InferenceContext& context) {
  const ScanLayout layout(context);
  ValueInfos arguments = context.inputs;
  for (size_t k = 0; k < layout.sequences; ++k) {
    ValueInfo& slice = arguments[layout.states + k];
    slice.shape->erase(slice.shape->begin() + layout.axes[0][k]);
    if (slice.followed && slice.followed->axis == layout.axes[0][k]) slice.followed.reset();
    if (slice.followed && slice.followed->axis > layout.axes[0][k]) --slice.followed->axis;
  }
  context.outputs = infer_body(context, arguments, 0, 0, layout.states).value_or(context.outputs);
  for (size_t k = layout.states; k + layout.summed < context.outputs.size(); ++k)
    add_stacked_axis(context.outputs[k], layout.axes[1][k - layout.states], layout.length);
}

Values lower_scan(LoweringContext& context) {
  const ScanLayout layout(context);
  Repetition repetition{size_scalar(context.builder, layout.length.number()),
                        {context.given.begin(), context.given.begin() + layout.states}};
  for (size_t k = 0; k < layout.sequences; ++k) {
    const Value x = moved_axis(context[layout.states + k], layout.axes[0][k], 0);
    repetition.sequences.push_back(layout.directions[0][k] != 0 ? reversed(x, 0) : x);
  }
  repetition.stacks_backwards = std::ranges::count(layout.directions[0], 0) == 0;
  repetition.summed = layout.summed;
  const size_t first_summed = context.outputs.size() - layout.summed;
  Values results = looped(context, repetition, context.outputs.size(), [&] {
    return repeated(repetition, [&](const Values& arguments) {
      Values made = context.lower(context.node.graphs[0], {arguments.begin() + 1, arguments.end()});
      // A constant in place of an output that nothing reads costs nothing to stack or to sum.
      for (size_t k = layout.states; k < made.size(); ++k) {
        if (!context.wants(k)) made[k] = expanded(like(made[k], 0), made[k].shape);
      }
      return made;
    });
  });
  for (size_t k = 0; k < layout.axes[1].size(); ++k) {
    Value& y = results[layout.states + k];
    y = moved_axis(layout.directions[1][k] != 0 ? reversed(y, 0) : y, 0,
                   checked_axis(layout.axes[1][k], y.rank()));
  }
  for (Value& y : std::span(results).subspan(first_summed))
    y = selected(reduced(Function::add, y, {0}), 0, 0);
  return results;
}

// A loop runs along a sequence if a size gives its number of trips. Some of its carried values may only
// collect results, so a stream need carry just one of them.
std::optional<Recurrence> loop_states(InferenceContext& context) {
  const std::optional<Dims>& trips = context.has(0) ? context.inputs[0].sizes : std::nullopt;
  std::vector<size_t> carried;
  for (size_t k = 2; k < context.inputs.size(); ++k) carried.push_back(k);
  if (!trips || trips->size() != 1 || carried.empty()) return {};
  return {{trips->front(), {carried}, 0}};
}

std::optional<Recurrence> scan_states(InferenceContext& context) {
  const int64_t sequences = context.integer("num_scan_inputs");
  if (sequences < 1 || sequences >= std::ssize(context.inputs)) return {};
  const size_t states = context.inputs.size() - sequences;
  const std::vector<int64_t> axes = context.list<int64_t>("scan_input_axes");
  Recurrence recurrence{context.size_along(states, axes.empty() ? 0 : axes[0]), {}, 0};
  for (size_t k = 0; k < states; ++k) recurrence.states.push_back({k});
  const std::vector<int64_t> directions = context.list<int64_t>("scan_input_directions");
  recurrence.looks_ahead = std::ranges::count(directions, 0) < std::ssize(directions);
  return recurrence;
}

// The shape rules of both ops follow the axis through the body, and so place it in the outputs.
AxisEffect loop_along(InferenceContext& /*context*/, size_t input, const AxisPlace& /*place*/) {
  return {input < 2 ? Reach::all : Reach::own};
}

AxisEffect scan_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  const ScanLayout layout(context);
  if (input < layout.states || place.axis != layout.axes[0][input - layout.states]) return {Reach::own};
  const auto is_reversed = [](int64_t direction) { return direction != 0; };
  const bool looks_ahead = std::ranges::any_of(layout.directions[0], is_reversed) ||
                           std::ranges::any_of(layout.directions[1], is_reversed);
  return {looks_ahead || layout.summed > 0 ? Reach::all : Reach::earlier};
}

constexpr Op kLoop[] = {{.name = "Loop",
                         .inputs = {0, kAnyNumber},
                         .infer = infer_loop,
                         .lower = lower_loop,
                         .along = loop_along,
                         .outputs = kAnyNumber,
                         .graphs = 1,
                         .optional = 0b11,
                         .recurrence = loop_states},
                        {.name = "Scan",
                         .inputs = {1, kAnyNumber},
                         .infer = infer_scan,
                         .lower = lower_scan,
                         .along = scan_along,
                         .attributes = "num_scan_inputs num_summed_outputs scan_input_axes "
                                       "scan_input_directions scan_output_axes scan_output_directions",
                         .outputs = kAnyNumber,
                         .graphs = 1,
                         .recurrence = scan_states}};

}  // namespace

Ops loop_ops() { return kLoop; }

}  // namespace rondel::ops
