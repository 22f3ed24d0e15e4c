// A model that steps on tensors which outlive it.
#pragma once

#include "rondel/stream.h"
#include "train/assembly.h"

namespace rondel::train {

// Its inputs are those that are listed, and then the carried ones. Its outputs are a few
// numbers, and then the carried ones again.
class Stepper {
 public:
  Stepper(const GraphBuilder& graph, NamedTerms inputs, NamedTerms numbers,
          const std::vector<layers::Carried>& carried, int threads);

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
