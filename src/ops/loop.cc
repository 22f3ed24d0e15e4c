// Loop and Scan. A body whose shapes stay the same is planned once; any other is unrolled.
#include "ops/common.h"

namespace rondel::ops {
namespace {

using Body = std::function<Values(const Values&)>;

// As `repeated`, for any body.
Values looped(const Node& node, const Repetition& repetition, const Body& body) {
  Builder& builder = repetition.trips.builder();
  try {
    return repeated(repetition, body);
  } catch (const NotInvariant&) {
    // Unrolled below.
  }
  const int64_t trips = builder.known_integers(repetition.trips)[0];
  const size_t count = repetition.carried.size();
  Values carried = repetition.carried;
  std::vector<Values> stacks;
  const auto take = [&](int64_t trip) {
    builder.enter(&node);  // which counts the trip
    Values arguments{selected(builder.vector<int64_t>({trip}), 0, 0)};
    arguments.insert(arguments.end(), carried.begin(), carried.end());
    for (const Value& x : repetition.sequences)
      arguments.push_back(trips > 0 ? selected(x, 0, trip) : filled(builder, 0, selected(x, 0, 0).spec()));
    Values results = body(arguments);
    stacks.resize(results.size() - count);
    for (size_t k = count; k < results.size(); ++k) {
      Values& stack = stacks[k - count];
      stack.push_back(unsqueezed(results[k], 0));
      if (stack.back().spec() != stack[0].spec()) fail("an output that is stacked changes its shape");
    }
    results.resize(count);
    return results;
  };
  int64_t trip = 0;
  for (; trip < trips && (!repetition.conditional || builder.known_integers(carried[0])[0] != 0); ++trip)
    carried = take(trip);
  if (trip == 0 && node.graphs[0].outputs.size() > count) take(0);  // for the stacks' shapes
  for (const Values& stack : stacks) carried.push_back(sliced(concatenated(stack, 0), 0, 0, trip));
  return carried;
}

// The body's results where it keeps the shapes that it is given.
std::optional<Facts> infer_body(Site& site, Facts arguments, size_t first_carried, size_t first_result,
                                size_t carried) {
  for (Fact& fact : arguments) fact = {fact.shape, fact.dtype};
  std::optional<Facts> results = site.infer(site.node.graphs[0], arguments);
  if (!results) return {};
  results->erase(results->begin(), results->begin() + first_result);
  for (size_t k = 0; k < results->size(); ++k) {
    Fact& result = (*results)[k];
    if (k < carried && (!result.shape || result.shape != arguments[first_carried + k].shape)) return {};
    result = {result.shape, result.dtype};
  }
  return results;
}

size_t carried_by_loop(Site& site) {
  site.same(std::ssize(site.node.graphs[0].outputs), std::ssize(site.outputs) + 1,
            "the number of the body's outputs and one more than the node's");
  const size_t carried = std::max<size_t>(site.inputs.size(), 2) - 2;
  site.need_at_least(std::ssize(site.outputs), static_cast<int64_t>(carried), "the number of outputs");
  return carried;
}

void infer_loop(Site& site) {
  const size_t carried = carried_by_loop(site);
  Facts arguments{{Dims(), DType::int64}, {Dims(), DType::bool_}};
  arguments.insert(arguments.end(), site.inputs.end() - carried, site.inputs.end());
  site.outputs = infer_body(site, arguments, 2, 1, carried).value_or(site.outputs);
  for (size_t k = carried; k < site.outputs.size(); ++k) {
    if (site.outputs[k].shape) site.outputs[k].shape->insert(site.outputs[k].shape->begin(), Dim::unknown());
  }
}

Values lower_loop(Lowering& site) {
  Builder& builder = site.builder;
  const size_t carried = carried_by_loop(site);
  need_one_value(site, 0);
  need_one_value(site, 1);
  const auto scalar = [](const Value& x, DType dtype) {
    if (x.numel() != 1) fail("the condition has ", x.numel(), " values, expected 1");
    return cast_to(reshaped(x, {}), dtype);
  };
  const Graph& graph = site.node.graphs[0];
  const Value always = builder.scalar(1, DType::bool_);
  Repetition repetition{site[0] ? scalar(site[0], DType::int64) : builder.scalar(0x1p62, DType::int64),
                        {site[1] ? scalar(site[1], DType::bool_) : always},
                        {},
                        true};
  repetition.carried.insert(repetition.carried.end(), site.given.end() - carried, site.given.end());
  // Results can be stacked only if the number of trips is known beforehand.
  const bool stacks = site.outputs.size() > carried;
  const Body body = [&](Values arguments) {
    arguments[1] = always;  // or the body would not run
    Values results = site.lower(graph, arguments);
    results[0] = scalar(results[0], DType::bool_);
    const bool can_stop = !results[0].is_constant() || builder.known_integers(results[0])[0] == 0;
    if (can_stop && stacks && !arguments[0].is_constant()) throw NotInvariant();
    return results;
  };
  if (stacks && builder.known_integers(repetition.carried[0])[0] == 0)
    repetition.trips = builder.scalar(0, DType::int64);
  const Values results = looped(site.node, repetition, body);
  return {results.begin() + 1, results.end()};
}

struct ScanLayout {
  size_t states;
  size_t sequences;
  Dim length;
  // For each sequence, and then for each stacked output.
  std::vector<int64_t> axes[2];
  std::vector<int64_t> directions[2];

  explicit ScanLayout(Site& site) {
    const int64_t count = site.integer("num_scan_inputs");
    if (count < 1 || count > std::ssize(site.inputs))
      fail("num_scan_inputs is ", count, ", expected 1 to ", site.inputs.size());
    sequences = count;
    states = site.inputs.size() - sequences;
    site.same(std::ssize(site.node.graphs[0].outputs), std::ssize(site.outputs),
              "the numbers of outputs of the body and of the node");
    site.need_at_least(std::ssize(site.outputs), static_cast<int64_t>(states), "the number of outputs");
    const auto read = [&](const char* name, size_t size) {
      const std::vector<int64_t> values = site.list<int64_t>(name);
      if (!values.empty() && values.size() != size)
        fail(name, " has ", values.size(), " values, expected ", size);
      return values.empty() ? std::vector<int64_t>(size) : values;
    };
    axes[0] = read("scan_input_axes", sequences);
    directions[0] = read("scan_input_directions", sequences);
    axes[1] = read("scan_output_axes", site.outputs.size() - states);
    directions[1] = read("scan_output_directions", site.outputs.size() - states);
    for (size_t k = 0; k < sequences; ++k) {
      axes[0][k] = checked_axis(axes[0][k], site.rank(states + k));
      const Dim& size = site.shape(states + k)[axes[0][k]];
      length = k == 0 ? size : site.same(length, size, "the lengths of the sequences");
    }
  }
};

void infer_scan(Site& site) {
  const ScanLayout layout(site);
  Facts arguments = site.inputs;
  for (size_t k = 0; k < layout.sequences; ++k) {
    Dims& shape = *arguments[layout.states + k].shape;
    shape.erase(shape.begin() + layout.axes[0][k]);
  }
  site.outputs = infer_body(site, arguments, 0, 0, layout.states).value_or(site.outputs);
  for (size_t k = layout.states; k < site.outputs.size(); ++k) {
    std::optional<Dims>& shape = site.outputs[k].shape;
    if (shape)
      shape->insert(shape->begin() + checked_axis(layout.axes[1][k - layout.states], std::ssize(*shape) + 1),
                    layout.length);
  }
}

Values lower_scan(Lowering& site) {
  const ScanLayout layout(site);
  Repetition repetition{selected(site.builder.vector<int64_t>({layout.length.number()}), 0, 0),
                        {site.given.begin(), site.given.begin() + layout.states}};
  for (size_t k = 0; k < layout.sequences; ++k) {
    const Value x = moved_axis(site[layout.states + k], layout.axes[0][k], 0);
    repetition.sequences.push_back(layout.directions[0][k] != 0 ? reversed(x, 0) : x);
  }
  Values results = looped(site.node, repetition, [&](const Values& arguments) {
    return site.lower(site.node.graphs[0], {arguments.begin() + 1, arguments.end()});
  });
  for (size_t k = 0; k < layout.axes[1].size(); ++k) {
    Value& y = results[layout.states + k];
    y = moved_axis(layout.directions[1][k] != 0 ? reversed(y, 0) : y, 0,
                   checked_axis(layout.axes[1][k], y.rank()));
  }
  return results;
}

constexpr Op kLoop[] = {
    {.name = "Loop",
     .inputs = {0, kAnyNumber},
     .infer = infer_loop,
     .lower = lower_loop,
     .outputs = kAnyNumber,
     .graphs = 1,
     .optional = 0b11},
    {.name = "Scan",
     .inputs = {1, kAnyNumber},
     .infer = infer_scan,
     .lower = lower_scan,
     .attributes =
         "num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
     .outputs = kAnyNumber,
     .graphs = 1}};

}  // namespace

Ops loop_ops() { return kLoop; }

}  // namespace rondel::ops
