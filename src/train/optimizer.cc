#include <cmath>

#include "base/fail.h"
#include "train/stepper.h"
#include "train/update.h"

namespace rondel::train {

struct OptimizerData {
  UpdateOptions options;
  NamedTensors parameters;
  NamedTensors state;
  std::optional<Stepper> stepper = {};
};

Optimizer::Optimizer(NamedTensors parameters, const UpdateOptions& options, const RunOptions& run)
    : data_(new OptimizerData{options, std::move(parameters), {}}) {
  data_->state = initial_state(data_->parameters, options);
  const GraphBuilder graph;
  NamedTerms terms;
  NamedTerms inputs;
  Terms gradients;
  for (const auto& [name, tensor] : data_->parameters) {
    const Port port{name, DType::float32, {{tensor.shape().begin(), tensor.shape().end()}}};
    terms.emplace_back(name, graph.input(port));
    inputs.emplace_back("gradients." + name, gradients.emplace_back(graph.input(port)));
  }
  const Update update = add_update(graph, options, terms, gradients);
  inputs.emplace_back("learning_rate", update.learning_rate);
  data_->stepper.emplace(graph, inputs, NamedTerms{{"gradient_norm", update.norm}}, update.carried,
                         run.threads);
}

void Optimizer::update(const NamedTensors& gradients) {
  std::vector<TensorView> views;
  for (const auto& [name, tensor] : data_->parameters) {
    if (!gradients.contains(name)) fail("the gradient of ", excerpt(name), " is missing");
    views.push_back(view_of(gradients.at(name)));
  }
  if (gradients.size() != views.size())
    fail("there are ", gradients.size(), " gradients for ", views.size(), " parameters");
  const double rate = learning_rate_at(data_->options, steps_in(data_->state));
  views.push_back({&rate, DType::float64});
  const float norm = data_->stepper->run(views, data_->state)[0].values()[0];
  if (!std::isfinite(norm))
    fail("the gradients' norm is ", std::abs(norm), " at step ", steps_in(data_->state) + 1);
  data_->stepper->commit(data_->state);
}

const NamedTensors& Optimizer::tensors() const { return data_->state; }

}  // namespace rondel::train
