#include <cmath>

#include "base/fail.h"
#include "train/in_place_update.h"

namespace rondel::train {
namespace {

std::vector<Port> parameter_ports(const NamedTensors& parameters) {
  std::vector<Port> ports;
  for (const auto& [name, tensor] : parameters)
    ports.push_back({name, DType::float32, {{tensor.shape().begin(), tensor.shape().end()}}});
  return ports;
}

// A model from the parameters' gradients to their norm. Running it checks their dtypes and shapes.
Model norm_model(const std::vector<Port>& parameters, int threads) {
  const GraphBuilder graph;
  NamedTerms inputs;
  Terms gradients;
  for (const Port& port : parameters)
    inputs.emplace_back("gradients." + port.name, gradients.emplace_back(graph.input(port)));
  Term norm;
  graph.in_scope("optimizer", [&] { norm = gradient_norm(graph, gradients); });
  return graph.model(inputs, {{"gradient_norm", norm}}, {threads, Precision::ieee});
}

}  // namespace

struct OptimizerData {
  OptimizerData(const NamedTensors& parameters, const UpdateOptions& settings, int threads)
      : options(settings),
        state(initial_state(parameters, options)),
        ports(parameter_ports(parameters)),
        norm(norm_model(ports, threads)),
        update(ports, options, threads) {}

  UpdateOptions options;
  NamedTensors state;
  std::vector<Port> ports;
  Model norm;
  InPlaceUpdate update;
};

Optimizer::Optimizer(const NamedTensors& parameters, const UpdateOptions& options, const RunOptions& run)
    : data_(std::make_shared<OptimizerData>(parameters, options, run.threads)) {}

void Optimizer::update(const NamedTensors& gradients) {
  std::vector<TensorView> views;
  for (const Port& port : data_->ports) {
    if (!gradients.contains(port.name)) fail("the gradient of ", excerpt(port.name), " is missing");
    views.push_back(view_of(gradients.at(port.name)));
  }
  if (gradients.size() != views.size())
    fail("there are ", gradients.size(), " gradients for ", views.size(), " parameters");
  const double rate = learning_rate_at(data_->options, steps_in(data_->state));
  float norm = 0;
  data_->norm.run(views, [&](std::span<const TensorView> /*outputs*/, std::span<void*> addresses) {
    addresses[0] = &norm;
  });
  if (!std::isfinite(norm))
    fail("the gradients' norm is ", std::abs(norm), " at step ", steps_in(data_->state) + 1);
  data_->update.run(views, norm, rate, data_->state);
}

const NamedTensors& Optimizer::tensors() const { return data_->state; }

}  // namespace rondel::train
