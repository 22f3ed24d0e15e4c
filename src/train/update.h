// Builds an optimiser's update rule as part of a graph.
#pragma once

#include "rondel/train.h"
#include "train/tracer.h"

namespace rondel::train {

using layers::Carried;

// Checks the options, and returns the optimiser's first state: the parameters themselves as
// "parameters.NAME", and zeros for the count of steps and the moments.
NamedTensors initial_state(const NamedTensors& parameters, const UpdateOptions& options);

// The Euclidean norm of all the gradients together.
Term gradient_norm(const GraphBuilder& graph, const Terms& gradients);

struct Update {
  Term learning_rate;            // a new input, in float64
  std::vector<Carried> carried;  // the count of steps, the moments and the parameters
};

// Adds one step of the optimiser to the graph. `norm` is gradient_norm(gradients), for clipping.
Update add_update(const GraphBuilder& graph, const UpdateOptions& options, const NamedTerms& parameters,
                  const Terms& gradients, const Term& norm);

// The number of steps that the optimiser has taken.
int64_t steps_in(const NamedTensors& state);
double learning_rate_at(const UpdateOptions& options, int64_t step);

}  // namespace rondel::train
