// Plan, a compiled stage of a model, for all the inputs that pass its guards. It is immutable, so threads and
// streams share it.
#pragma once

#include <atomic>
#include <exception>

#include "graph/lowering.h"
#include "plan/builder.h"
#include "rondel/model.h"

namespace rondel {

struct ModelData;

// All that a plan depends on beside its inputs.
struct PlanSettings {
  int threads;
  graph::PrecisionChoice precision;
  bool borrows_openmp = false;

  friend bool operator==(const PlanSettings&, const PlanSettings&) = default;
};

struct Plan {
  struct Result {
    DType dtype;
    std::vector<plan::BoundSize> shape;
  };

  graph::Stage stage;
  PlanSettings settings;
  graph::StagePorts ports;
  plan::SizeProgram sizes;
  plan::Program program;
  std::vector<Result> results;
  std::vector<Storage> constants;  // that the steps read
  int64_t nbytes = 0;              // about how much memory only this plan holds
  // If set, planning failed, and there are only `ports` and `sizes`. It would fail for all that pass the
  // guards.
  std::exception_ptr error;
  mutable std::atomic<bool> is_evicted{false};
};

using SharedPlan = std::shared_ptr<const Plan>;

// The plan is valid for as long as the model is.
SharedPlan make_plan(const ModelData& model, const graph::Stage& stage, const PlanSettings& settings,
                     const graph::Lowerer::Examples& examples);

// The plans of one model, for all its callers. A model seldom needs more than a few.
class PlanCache {
 public:
  using List = std::vector<SharedPlan>;

  // The plans, the oldest first. The list does not change.
  std::shared_ptr<const List> plans() const;
  // Adds a plan. Then evicts the oldest, for as long as all but the largest hold more than `budget` bytes.
  void add(const SharedPlan& plan, int64_t budget);

 private:
  std::shared_ptr<const List> plans_ = std::make_shared<List>();  // guarded by a ForkSafeLock
};

}  // namespace rondel
