// What the handles of one Model share.
#pragma once

#include <mutex>

#include "graph/op.h"
#include "plan/pack_cache.h"
#include "runtime/plan.h"

namespace rondel {

struct ModelData {
  // Checks the shapes of a valid network.
  static Model make(graph::Network network, const ModelOptions& options,
                    std::shared_ptr<plan::PackCache> packed);
  static const ModelData& of(const Model& model) { return *model.data_; }

  PlanSettings settings_for(const RunOptions& call) const;

  // Calls attempt(plan) with the plans for these inputs, and at last with a new one, until it returns true.
  template <class Attempt>
  void with_plan(std::span<const TensorView> inputs, const PlanSettings& settings,
                 const Attempt& attempt) const {
    for (int tried = 0; const SharedPlan plan = find_plan(inputs, settings, tried); ++tried) {
      if (attempt(plan)) return tried == 0 ? void() : keep_plan(plan);
    }
    const SharedPlan plan = make_plan(*this, inputs, settings);
    keep_plan(plan);
    if (!attempt(plan)) throw Error("an input changed during the run");
  }

  // Model::run, with every input given.
  void run(std::span<const TensorView> inputs, const PlanSettings& settings,
           const Model::Allocate& allocate) const;

  graph::Network network;
  ModelOptions options;  // with a number of threads
  std::shared_ptr<plan::PackCache> packed;
  std::vector<Port> outputs = {};  // as inferred
  std::vector<std::string> constraints = {};

 private:
  SharedPlan find_plan(std::span<const TensorView> inputs, const PlanSettings& settings, int skipped) const;
  void keep_plan(const SharedPlan& plan) const;

  std::vector<std::shared_ptr<std::byte>> holds_;  // so that nothing can move the weights under a plan
  mutable std::mutex mutex_;
  mutable std::vector<SharedPlan> plans_;  // the latest first
};

// What inference found, and where it found nothing, what was declared.
Port described(const Port& declared, const graph::Fact& fact);

// Throws, and lists the names, if there is no such port. `kind` is "input" or "output".
size_t port_index(const std::vector<Port>& ports, std::string_view name, const char* kind);

// Throws unless the port takes this dtype and shape.
void check_input(const Port& port, DType dtype, std::span<const int64_t> shape);

// Checked against the ports, with fixed values as copies in their ports' dtypes.
Streaming checked_streaming(const graph::Network& network, Streaming streaming);

}  // namespace rondel
