#include <algorithm>

#include "backend/precision.h"
#include "graph/inference.h"
#include "rondel/internal/arguments.h"
#include "runtime/model_data.h"
#include "tensor/recycling.h"
#include "threading/thread_pool.h"

namespace rondel {
Port described(const Port& declared, const graph::ValueInfo& info) {
  if (!info.shape) return declared;
  Port port{declared.name, info.dtype, std::vector<SymbolicSize>()};
  const bool has_rank = declared.shape && declared.shape->size() == info.shape->size();
  for (const graph::Dim& size : *info.shape) {
    if (size.is_unknown() && has_rank) {
      port.shape->push_back((*declared.shape)[port.shape->size()]);
    } else if (size.is_number()) {
      port.shape->push_back(SymbolicSize(size.number().fixed()));
    } else {
      port.shape->emplace_back(size.text());
    }
  }
  return port;
}

Model ModelData::make(graph::Network network, const ModelOptions& options,
                      std::shared_ptr<plan::WeightCache> packed) {
  auto model = std::make_shared<ModelData>();
  model->options = options;
  model->options.threads = requested_threads({options.threads});
  model->packed = std::move(packed);
  if (options.precision) network.precision = std::exchange(model->options.precision, {});
  if (network.precision) checked_on(kCpu, *network.precision);
  for_each_node(network.graph, [](const graph::Node& node, const std::string& /*path*/) {
    if (node.precision) checked_on(kCpu, *node.precision);
  });
  network.streaming = checked_streaming(network, std::move(network.streaming));
  model->network = std::move(network);
  graph::ValueInfos inputs;
  for (const Port& port : model->network.inputs) inputs.push_back(graph::value_info_of(port));
  const graph::Inferred inferred = graph::infer_shapes(model->network, inputs);
  for (const Port& port : model->network.outputs)
    model->outputs.push_back(described(port, inferred.outputs[model->outputs.size()]));
  for (const auto& [left, relation, right] : inferred.constraints)
    model->constraints.push_back(left.text() + relation + right.text());
  model->recurrent_nodes = inferred.recurrent_nodes;
  model->values = {model->network, inferred.values};
  for (const auto& [id, constant] : model->network.constants)
    model->holds_.push_back(constant.tensor.storage().hold());
  return Model(std::move(model));
}

PlanSettings ModelData::settings_for(const RunOptions& call) const {
  const Precision inherited =
      checked_on(kCpu, call.precision.value_or(network.precision.value_or(default_precision())));
  return {call.threads == 0 ? options.threads : requested_threads(call),
          {call.precision, inherited},
          call.borrow_openmp};
}

void ModelData::run(std::span<const TensorView> inputs, const PlanSettings& settings,
                    const Model::Allocate& allocate) const {
  std::unique_ptr<Runner> runner(idle_runner_.exchange(nullptr));
  if (runner == nullptr || runner->settings() != settings)
    runner = std::make_unique<Runner>(*this, settings, false);
  runner->run(inputs, allocate);
  runner->release();
  delete idle_runner_.exchange(runner.release());
}

const ModelOptions& Model::options() const { return data_->options; }
const std::vector<Port>& Model::inputs() const { return data_->network.inputs; }
const std::vector<Port>& Model::outputs() const { return data_->outputs; }
const std::vector<std::string>& Model::constraints() const { return data_->constraints; }
const Metadata& Model::metadata() const { return data_->network.metadata; }
std::optional<Precision> Model::precision() const { return data_->network.precision; }
const Streaming& Model::streaming() const { return data_->network.streaming; }
std::vector<int64_t> Model::output_values() const { return data_->network.graph.outputs; }

std::vector<NodeInfo> Model::nodes() const {
  std::vector<NodeInfo> nodes;
  for_each_node(data_->network.graph, [&](const graph::Node& node, const std::string& path) {
    nodes.push_back({path, std::string(node.op), node.name, node.scope, node.inputs, node.outputs,
                     node.metadata, node.precision});
  });
  return nodes;
}

std::vector<WeightInfo> Model::weights() const {
  std::vector<WeightInfo> weights;
  for (const auto& [id, constant] : data_->network.constants)
    weights.push_back({id, constant.name, constant.tensor});
  return weights;
}

Model Model::with_streaming(Streaming streaming) const {
  graph::Network network = data_->network;
  network.streaming = std::move(streaming);
  return ModelData::make(std::move(network), data_->options, data_->packed);
}

Model Model::with_precision(std::optional<Precision> precision) const {
  graph::Network network = data_->network;
  network.precision = precision;
  return ModelData::make(std::move(network), data_->options, data_->packed);
}

Model Model::with_metadata(Metadata metadata, const std::vector<Metadata>& nodes) const {
  graph::Network network = data_->network;
  network.metadata = std::move(metadata);
  size_t count = 0;
  for_each_node(network.graph, [&](graph::Node& node, const std::string&) {
    if (count < nodes.size()) node.metadata = nodes[count];
    ++count;
  });
  if (count != nodes.size())
    fail("there is metadata for ", nodes.size(), " nodes, and the model has ", count);
  return ModelData::make(std::move(network), data_->options, data_->packed);
}

void Model::run(std::span<const TensorView> inputs, const Allocate& allocate,
                const RunOptions& options) const {
  const std::vector<Port>& ports = this->inputs();
  if (inputs.size() != ports.size())
    fail("the model has ", ports.size(), " inputs, and ", inputs.size(), " are given");
  std::vector<TensorView> completed;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (inputs[i].data != nullptr || inputs[i].numel() == 0) continue;
    const auto fixed = streaming().fixed.find(ports[i].name);
    if (fixed == streaming().fixed.end())
      fail("input ", excerpt(ports[i].name), " is missing, expected ", type_of(ports[i]),
           streaming().state.contains(ports[i].name) ? "; it is state, which a stream would carry" : "");
    if (completed.empty()) completed.assign(inputs.begin(), inputs.end());
    completed[i] = view_of(fixed->second);
  }
  data_->run(completed.empty() ? inputs : completed, data_->settings_for(options), allocate);
}

NamedTensors Model::run(const NamedTensors& inputs, const RunOptions& options) const {
  std::vector<Tensor> dense(this->inputs().size());
  std::vector<TensorView> views(dense.size());
  for (const auto& [name, tensor] : inputs) {
    const size_t i = port_index(this->inputs(), name, "input");
    views[i] = view_of(dense[i] = tensor.contiguous());
  }
  std::vector<Tensor> tensors;
  run(views, into(tensors), options);
  NamedTensors results;
  for (size_t k = 0; k < tensors.size(); ++k) results[outputs()[k].name] = tensors[k];
  return results;
}

Model::Allocate Model::into(std::vector<Tensor>& outputs) {
  return [&outputs](std::span<const TensorView> wanted, std::span<void*> addresses) {
    outputs.resize(wanted.size());
    for (size_t k = 0; k < wanted.size(); ++k)
      addresses[k] =
          (outputs[k] = Tensor::recycled({wanted[k].shape.begin(), wanted[k].shape.end()}, wanted[k].dtype))
              .raw_data();
  };
}

}  // namespace rondel
