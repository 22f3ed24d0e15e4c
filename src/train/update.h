// An optimiser as part of a graph.
#pragma once

#include "rondel/train.h"
#include "train/assembly.h"

namespace rondel::train {

using layers::Carried;

// Checks the options. Returns the parameters themselves as "parameters.NAME", and zeros for the optimiser's
// own.
NamedTensors initial_state(const NamedTensors& parameters, const UpdateOptions& options);

struct Update {
  Term learning_rate;  // an input
  Term norm;           // of the gradients, before clipping
  std::vector<Carried> carried;
};

Update add_update(const GraphBuilder& graph, const UpdateOptions& options, const NamedTerms& parameters,
                  const Terms& gradients);

int64_t steps_in(const NamedTensors& state);
double learning_rate_at(const UpdateOptions& options, int64_t step);

}  // namespace rondel::train
