// Stepper runs a graph repeatedly with a state that lives outside it, such as a trainer's generator and
// recurrent state. Running and committing are separate, so that a bad step can be dropped.
#pragma once

#include "rondel/stream.h"
#include "train/tracer.h"

namespace rondel::train {

class Stepper {
 public:
  // The model takes `inputs` and then the carried values, and gives `results` and then their next values.
  Stepper(const GraphBuilder& graph, NamedTerms inputs, NamedTerms results,
          const std::vector<layers::Carried>& carried, int threads);

  // The inputs after those `given` are read from `state` by name, without a copy. Returns the results.
  std::span<const TensorView> run(std::span<const TensorView> given, const NamedTensors& state);
  // Copies the last run's carried values into `state`. It cannot fail.
  void commit(const NamedTensors& state) const;

  // The model, with the carried values recorded as its streams' state.
  Model model() const { return model_.with_streaming(streaming_); }

 private:
  // Calls visit(name, next value) for each carried value of the last run.
  template <class Visitor>
  void for_each_carried(const Visitor& visit) const;

  Streaming streaming_;
  Model model_;
  Stream stream_;
  std::vector<TensorView> views_;
};

}  // namespace rondel::train
