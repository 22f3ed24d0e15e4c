// An optimiser as part of a graph, and a model that steps on tensors which outlive it.
#pragma once

#include "rondel/stream.h"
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

// Its inputs are those that are listed, and then the carried ones. Its outputs are a few
// numbers, and then the carried ones again.
class Stepper {
 public:
  Stepper(const GraphBuilder& graph, NamedTerms inputs, NamedTerms numbers,
          const std::vector<Carried>& carried, int threads);

  // Inputs past `given` come from `state`, by name. Returns the numbers first.
  std::span<const TensorView> run(std::span<const TensorView> given, const NamedTensors& state);
  // Copies the last run's carried outputs into `state`.
  void commit(const NamedTensors& state) const;

  // With its state recorded.
  Model model() const { return model_.with_streaming(streaming_); }

 private:
  Streaming streaming_;
  Model model_;
  Stream stream_;
  std::vector<TensorView> views_;
};

}  // namespace rondel::train
