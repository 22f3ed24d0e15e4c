#include "train/tracer.h"

#include <algorithm>

#include "base/fail.h"
#include "base/restore.h"
#include "rondel/internal/arguments.h"

namespace rondel::layers {
namespace {

std::string path_in(const std::string& outer, const std::string& name) {
  return outer.empty() ? name : outer + "." + name;
}

}  // namespace

void LayerData::need_initialized() const {
  if (!input) fail("layer ", excerpt(name), " is not initialised; call initialize with a sample");
}

Port port_like(const std::string& name, const Tensor& sample) {
  if (sample.shape().empty()) fail(name, " is missing, or has no axis for the batch");
  std::vector<SymbolicSize> shape(sample.shape().begin(), sample.shape().end());
  shape[0] = "batch";
  if (shape.size() >= (sample.dtype() == DType::float32 ? 3 : 2)) shape[1] = "steps";
  return {name, sample.dtype(), shape};
}

Term within_lengths(const Term& lengths, const Term& sequence) {
  const GraphBuilder graph = lengths.graph();
  const Term one = graph.number(1, DType::int64);
  const Term steps = apply_op("Gather", {apply_op("Shape", {sequence}), one});
  return apply_op("Less",
                  {apply_op("Range", {graph.number(0, DType::int64), steps, one}), with_rank(lengths, 2)});
}

Term with_rank(Term x, int64_t rank) {
  while (x.rank() < rank) x = apply_op("Unsqueeze", {x, x.graph().integers({-1})});
  return x;
}

Tensor random_tensor(RandomState state) {
  const uint64_t words[] = {state.seed, state.offset};
  return Tensor::borrow(words, {2}).clone();
}

LayerTracer::LayerTracer(const Layer& root, const Options& settings, Generator* initial)
    : options(settings), generator(initial) {
  LayerData& layer = LayerData::of(root);
  layer.need_initialized();
  x = clean_x = graph.input(*layer.input);
  if ((options.lengths || options.resets) && x.rank() < 2)
    fail("lengths and resets need sequences, and x is ", type_of(*layer.input));
  if (options.lengths) lengths = graph.input({"lengths", DType::int64, {{x.shape()[0]}}});
  if (options.resets) resets = graph.input({"resets", DType::bool_, {{x.shape()[0], x.shape()[1]}}});
  random.name = "random";
  random.now = random.next = graph.input({"random", DType::uint64, {{2}}});
  clean_x = Context(*this, layer, "").without_padding(x);
  // A root layer with no children gives its own name to the scope, as its nodes would otherwise have none.
  const bool is_alone = generator != nullptr || layer.children.empty();
  graph.in_scope(is_alone ? layer.name : "", [&] { y = call(layer, "", clean_x); });
}

Term LayerTracer::call(LayerData& layer, const std::string& path, const Term& input) {
  const Restore<int> outer_depth{depth};
  check_layer_depth(++depth);
  if (generator != nullptr && visited.insert(&layer).second) {
    layer.input = {"x", input.dtype(), input.shape()};
    layer.parameters.clear();
    layer.children.clear();
    layer.models.clear();
    ++layer.version;
  }
  versions.add(layer);
  layer.need_initialized();
  Context context(*this, layer, path);
  Term output;
  const std::function<void(size_t)> build = [&](size_t ranges) {
    if (ranges == 0) return void(output = layer.build(context, input));
    const LayerData::RangeSetting& range = layer.ranges[ranges - 1];
    graph.in_range(range.name, range.forward_color, range.backprop_color, [&] { build(ranges - 1); });
  };
  build(layer.ranges.size());
  if (!output.defined()) fail("layer ", excerpt(layer.name), " returns no term");
  return output;
}

NamedTerms LayerTracer::inputs() const {
  NamedTerms terms{{"x", x}, {"lengths", lengths}, {"resets", resets}};
  std::erase_if(terms, [](const auto& entry) { return !entry.second.defined(); });
  return terms;
}

const GraphBuilder& Context::graph() const { return tracer_.graph; }
bool Context::training() const { return tracer_.options.training; }
const Term& Context::lengths() const { return tracer_.lengths; }
const Term& Context::resets() const { return tracer_.resets; }
Term& Context::random() { return tracer_.random.next; }

Term Context::call(const Layer& child, const Term& x) { return call(child, x, layer_.output_size); }

Term Context::call(const Layer& child, const Term& x, int64_t output_size) {
  LayerData& inner = LayerData::of(child);
  auto known = std::ranges::find(layer_.children, &inner,
                                 [](const auto& entry) { return &LayerData::of(entry.second); });
  if (known == layer_.children.end()) {
    if (tracer_.generator == nullptr)
      fail("layer ", excerpt(layer_.name), " calls ", excerpt(inner.name),
           ", which it did not when it was initialised");
    std::string name = inner.name;
    for (int copy = 1;
         std::ranges::count(layer_.children, name, [](const auto& entry) { return entry.first; }) > 0; ++copy)
      name = inner.name + "_" + std::to_string(copy);
    known = layer_.children.emplace(known, name, child);
  }
  if (tracer_.generator != nullptr && !tracer_.visited.contains(&inner)) {
    inner.output_size = output_size;
    inner.input_classes = layer_.input_classes;
  }
  Term y;
  const std::string name = known->first;
  graph().in_scope(name, [&] { y = tracer_.call(inner, path_in(path_, name), x); });
  return y;
}

Term Context::parameter(const std::string& name, const std::function<Tensor(Generator&)>& make) {
  Term& term = tracer_.known_parameters[{&layer_, name}];
  if (term.defined()) return term;
  const std::string path = path_in(path_, name);
  if (tracer_.generator != nullptr) layer_.parameters[name] = make(*tracer_.generator).clone();
  if (!layer_.parameters.contains(name))
    fail("the parameter ", excerpt(path), " was not asked for when its layer was initialised");
  const Tensor& value = tracer_.parameter_values.emplace_back(layer_.parameters.at(name));
  if (value.dtype() != DType::float32)
    fail("the parameter ", excerpt(path), " is ", to_string(value.dtype()), ", expected float32");
  term = tracer_.options.frozen
             ? graph().constant(value, path)
             : graph().input({path, DType::float32, {{value.shape().begin(), value.shape().end()}}});
  return tracer_.parameters.emplace_back(path, term).second;
}

Term Context::parameter(const std::string& name, const Shape& shape, const Distribution& distribution) {
  return parameter(name,
                   [&](Generator& generator) { return generator.draw(distribution, shape, DType::float32); });
}

Term Context::parameter(const std::string& name, const Shape& shape, float value) {
  return parameter(name, [&](Generator& /*generator*/) {
    Tensor tensor = Tensor::empty(shape);
    std::ranges::fill(tensor.values(), value);
    return tensor;
  });
}

int64_t Context::output_size() const {
  if (layer_.output_size < 1)
    fail("layer ", excerpt(path_.empty() ? layer_.name : path_),
         " cannot infer its output size; give it one, or initialise with a sample of y");
  return layer_.output_size;
}

int64_t Context::input_classes() const {
  if (layer_.input_classes < 1)
    fail("layer ", excerpt(path_.empty() ? layer_.name : path_),
         " cannot infer its classes; give their number, or initialise with ids");
  return layer_.input_classes;
}

Term Context::state(const std::string& name, const std::vector<SymbolicSize>& shape) {
  if (!tracer_.options.state) return {};
  std::string path = path_in(path_, name);
  while (std::ranges::count(tracer_.states, path, &Carried::name) > 0)
    path += "_";  // a layer that is used twice
  return tracer_.states.emplace_back(Carried{path, graph().input({path, DType::float32, shape})}).now;
}

void Context::set_next_state(const std::string& name, const Term& next) {
  for (Carried& state : tracer_.states) {
    if (!state.next.defined() &&
        state.name.substr(0, state.name.find_last_not_of('_') + 1) == path_in(path_, name))
      state.next = next;
  }
}

Term Context::without_padding(const Term& x) {
  if (!lengths().defined()) return x;
  return apply_op("Where",
                  {with_rank(within_lengths(lengths(), x), x.rank()), x, graph().number(0, x.dtype())});
}

}  // namespace rondel::layers
