// One step of an optimiser, which writes the new parameters and moments over the old ones.
//
// Callers first check that the gradients are finite. Nothing can fail after that, so no second copy of the
// parameters is needed to fall back on.
#pragma once

#include "runtime/runner.h"
#include "train/update.h"

namespace rondel::train {

class InPlaceUpdate {
 public:
  // `parameters` gives the names and shapes, in the order that the gradients will come in.
  InPlaceUpdate(const std::vector<Port>& parameters, const UpdateOptions& options, int threads);

  // `state` is from initial_state, and `norm` is the gradients' norm. Only the first call allocates.
  void run(std::span<const TensorView> gradients, float norm, double learning_rate,
           const NamedTensors& state);

 private:
  Model model_;  // maps the gradients, the norm, the learning rate and the state to the next state
  std::unique_ptr<Runner> runner_;
  std::vector<TensorView> inputs_;
  std::vector<void*> outputs_;
};

}  // namespace rondel::train
