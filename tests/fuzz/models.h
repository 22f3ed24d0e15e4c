// What a model from any bytes must do: throw rondel::Error, or run, and save and load unchanged.
#pragma once

#include <algorithm>

#include "harness.h"
#include "io/model_file.h"
#include "rondel/internal/file_bytes.h"
#include "runtime/model_data.h"

namespace rondel::testing {

inline void run_on_zeros(const Model& model) {
  NamedTensors inputs;
  for (const Port& port : model.inputs()) {
    Shape shape;
    for (const SymbolicSize& size : port.shape.value_or(std::vector<SymbolicSize>()))
      shape.push_back(size.index() == 0 ? std::min<int64_t>(std::get<0>(size), 1 << 16) : 2);
    if (Tensor::empty(shape, port.dtype, kMeta).nbytes() > 1 << 16) return;
    if (!model.streaming().fixed.contains(port.name)) inputs[port.name] = Tensor::zeros(shape, port.dtype);
  }
  model.run(inputs);
}

inline int fuzz_model(const Storage& bytes) {
  const ModelOptions options{.threads = 1, .verify = false, .memory_limit = 1 << 20};
  const auto saved = [](const Model& model) {
    return safetensors_bytes(model_file(ModelData::of(model).network, {}, {}));
  };
  Storage first;
  try {
    const Model model = Model::parse(bytes, options);
    first = saved(model);
    // A loop may rightly run for ever.
    if (std::ranges::count(model.nodes(), "Loop", &NodeInfo::op) == 0) run_on_zeros(model);
  } catch (const Error&) {
    // As it should be.
  }
  if (first.nbytes() > 0 && joined({saved(Model::parse(first, options))}) != joined({first})) std::abort();
  return 0;
}

}  // namespace rondel::testing
