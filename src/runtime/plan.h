// A model compiled for inputs of given sizes. It is immutable, so threads and streams share it.
#pragma once

#include "graph/lowering.h"
#include "plan/builder.h"
#include "rondel/model.h"

namespace rondel {

struct ModelData;

// All that a plan depends on beside its inputs.
struct PlanSettings {
  int threads;
  graph::PrecisionChoice precision;

  friend bool operator==(const PlanSettings&, const PlanSettings&) = default;
};

struct Plan {
  std::vector<plan::Spec> inputs;
  PlanSettings settings;
  plan::Routine routine;
  std::vector<TensorView> outputs;  // with no data
  // As the builder has them.
  bool decides_on_data;
  std::vector<int64_t> mixed_sizes;

  static bool fit(std::span<const plan::Spec> specs, std::span<const TensorView> views);
  bool fits(std::span<const TensorView> views) const { return fit(inputs, views); }
  // False if the plan was made for other values of an input that shapes depend on. Throws for a bad value.
  bool run(std::span<const TensorView> views, std::span<void* const> results, std::byte* arena) const;
};

using SharedPlan = std::shared_ptr<const Plan>;

// The plan is valid for as long as the model is.
SharedPlan make_plan(const ModelData& model, std::span<const TensorView> inputs,
                     const PlanSettings& settings);

bool has_spec(const TensorView& view, DType dtype, std::span<const int64_t> shape);

}  // namespace rondel
