// Initialising, running and exporting a Layer without a trainer.
#include <algorithm>
#include <set>

#include "train/builder_state.h"
#include "train/tracer.h"

namespace rondel::layers {

struct LayerData::Models {
  LayerVersions versions;
  Model forward;  // returns y, the next random state, and what `backward` reads
  std::optional<Model> backward;
  NamedTensors parameters;
};

namespace {

// The values, constants aside, that the nodes from `first_node` on read and do not make.
Terms read_from_outside(const GraphBuilder& graph, size_t first_node) {
  GraphBuilderState& state = GraphBuilderState::of(graph);
  std::set<graph::ValueId> known;
  Terms terms;
  for (const graph::Node& node : std::span(state.network.graph.nodes).subspan(first_node)) {
    for (const graph::ValueId id : reads_of(node)) {
      if (known.insert(id).second && !state.network.constants.contains(id)) terms.push_back(state.term(id));
    }
    known.insert(node.outputs.begin(), node.outputs.end());
  }
  return terms;
}

int64_t classes_in(const Tensor& sample) {
  if (sample.dtype() != DType::int64 || sample.numel() == 0) return 0;
  return checked_add(std::ranges::max(sample.contiguous().values<const int64_t>()), 1);
}

// The output size that a sample of y implies, or 0 without one.
int64_t output_size_for(const Tensor& y) {
  if (!y.defined()) return 0;
  if (y.dtype() == DType::int64) return classes_in(y);
  return y.shape().size() < 2 ? 1 : y.shape().back();
}

void collect(const LayerData& layer, const std::string& prefix, std::set<const LayerData*>& seen,
             NamedTensors& into) {
  if (!seen.insert(&layer).second) return;
  for (const auto& [name, tensor] : layer.parameters) into[prefix + name] = tensor;
  for (const auto& [name, child] : layer.children)
    collect(LayerData::of(child), prefix + name + ".", seen, into);
}

LayerData::Models make_models(const Layer& layer, const LayerTracer::Options& options, bool differentiates,
                              int threads) {
  const LayerTracer made(layer, options);
  NamedTerms inputs = made.inputs();
  NamedTerms outputs{{"y", made.y}, {"random", made.random.next}};
  inputs.emplace_back("random", made.random.now);
  NamedTensors parameters;
  NamedTerms sources;
  for (const auto& [name, term] : made.parameters) {
    parameters[parameter_key(name)] = made.parameter_values[sources.size()];
    sources.push_back(inputs.emplace_back(parameter_key(name), term));
  }
  if (!differentiates)
    return {made.versions, made.graph.model(inputs, outputs, {threads, Precision::ieee}), {}, parameters};

  if (made.x.dtype() == DType::float32) sources.emplace_back("x", made.x);
  GraphBuilderState& state = GraphBuilderState::of(made.graph);
  const size_t first_node = state.network.graph.nodes.size();
  const Term dy = made.graph.input({"dy", made.y.dtype(), made.y.shape()});
  Terms terms;
  for (const auto& [name, term] : sources) terms.push_back(term);
  terms = made.graph.gradients({made.y}, {dy}, terms);
  for (size_t k = 0; k < terms.size(); ++k) sources[k].second = terms[k];
  // Inputs and parameters also pass through the forward model, so backprop reads copies that cannot change.
  NamedTerms kept{{"dy", dy}};
  for (const Term& term : read_from_outside(made.graph, first_node)) {
    if (state.id_of(term) != state.id_of(dy))
      kept.push_back(outputs.emplace_back("kept." + std::to_string(kept.size()), term));
  }
  return {made.versions, made.graph.model(inputs, outputs, {threads, Precision::ieee}),
          made.graph.model(kept, sources, {threads, Precision::ieee}), parameters};
}

struct Ran {
  std::shared_ptr<const LayerData::Models> models;
  NamedTensors values = {};  // the outputs of the forward model
};

Ran run_layer(const Layer& layer, const Batch& batch, bool training, bool differentiates,
              const RunOptions& options) {
  LayerData& data = LayerData::of(layer);
  if (options.precision > Precision::ieee)
    fail("a layer runs in ieee; for ", to_string(*options.precision), ", run its to_model()");
  int kind = options.threads;
  for (const bool flag : {training, differentiates, batch.lengths.defined(), batch.resets.defined()})
    kind = 2 * kind + (flag ? 1 : 0);
  std::unique_lock lock(data.mutex);
  Ran ran{data.models[kind]};
  NamedTensors inputs{{"x", batch.x}, {"random", random_tensor(data.random)}};
  lock.unlock();
  if (ran.models == nullptr || !ran.models->versions.are_current()) {
    ran.models = std::make_shared<const LayerData::Models>(make_models(
        layer, {training, batch.lengths.defined(), batch.resets.defined()}, differentiates, options.threads));
  }
  if (batch.lengths.defined()) inputs["lengths"] = batch.lengths;
  if (batch.resets.defined()) inputs["resets"] = batch.resets;
  inputs.insert(ran.models->parameters.begin(), ran.models->parameters.end());
  ran.values = ran.models->forward.run(inputs);
  lock.lock();
  data.models[kind] = ran.models;
  if (training) data.random.offset = ran.values.at("random").data<uint64_t>()[1];
  return ran;
}

}  // namespace

Layer::Layer(std::string name, Build build) : data_(new LayerData{std::move(name), std::move(build)}) {
  if (!data_->build) fail("layer ", excerpt(data_->name), " has no function to build it");
}

const std::string& Layer::name() const { return data_->name; }

const Layer& Layer::initialize(const Tensor& x, const Tensor& y, uint64_t seed) const {
  if (x.dtype() != DType::float32 && x.dtype() != DType::int64)
    fail("x is ", to_string(x.dtype()), ", expected float32 or int64");
  ++data_->version;  // even if initialising then fails
  data_->input = port_like("x", x);
  data_->input_classes = classes_in(x);
  data_->output_size = output_size_for(y);
  data_->random = fold_in({seed}, 1);
  Generator generator(seed);
  try {
    const LayerTracer tracer(*this, {.training = true}, &generator);
  } catch (...) {
    data_->input.reset();
    throw;
  }
  return *this;
}

NamedTensors Layer::parameters() const {
  data_->need_initialized();
  NamedTensors all;
  std::set<const LayerData*> seen;
  collect(*data_, "", seen, all);
  return all;
}

Forward Layer::forward(const Batch& batch, bool training, const RunOptions& options) const {
  const Ran ran = run_layer(*this, batch, training, true, options);
  const auto backprop = [ran](const Tensor& dy) {
    const Shape& shape = ran.values.at("y").shape();
    if (dy.shape() != shape)
      fail("dy is ", bracketed(dy.shape()), ", expected ", bracketed(shape), " as y is");
    NamedTensors inputs;
    for (const Port& port : ran.models->backward->inputs())
      inputs[port.name] = port.name == "dy" ? dy : ran.values.at(port.name);
    Gradients gradients;
    for (const auto& [name, tensor] : ran.models->backward->run(inputs))
      (name == "x" ? gradients.x : gradients.parameters[name.substr(name.find('.') + 1)]) = tensor;
    return gradients;
  };
  return {ran.values.at("y"), backprop};
}

Tensor Layer::predict(const Batch& batch, const RunOptions& options) const {
  return run_layer(*this, batch, false, false, options).values.at("y");
}

Model Layer::to_model(const ExportOptions& options) const {
  const LayerTracer made(*this, {false, options.lengths, options.resets, options.state, true});
  NamedTerms inputs = made.inputs();
  NamedTerms outputs{{"y", made.y}};
  Streaming streaming;
  for (const Carried& state : made.states) {
    inputs.emplace_back(state.name, state.now);
    outputs.emplace_back(streaming.state[state.name] = state.name + ".next", state.next);
  }
  return made.graph.model(inputs, outputs, options.model).with_streaming(streaming);
}

Layer with_range(Layer layer, std::optional<std::string> name, int forward_color, int backprop_color) {
  ++LayerData::of(layer).version;
  LayerData::of(layer).ranges.push_back(
      {std::move(name).value_or(layer.name()), forward_color, backprop_color});
  return layer;
}

}  // namespace rondel::layers
