// ModelData, the state that all copies of one Model share: its network, its packed weights and its plans.
#pragma once

#include <atomic>

#include "graph/inference.h"
#include "plan/weight_cache.h"
#include "runtime/recent.h"
#include "runtime/runner.h"

namespace rondel {

struct ModelData {
  // Makes a Model of a network that graph::validate has passed. Throws if shape inference fails.
  static Model make(graph::Network network, const ModelOptions& options,
                    std::shared_ptr<plan::WeightCache> packed);
  static const ModelData& of(const Model& model) { return *model.data_; }

  ~ModelData() { delete idle_runner_.load(); }

  PlanSettings settings_for(const RunOptions& call) const;

  // As Model::run, but every input must be given, including the fixed ones.
  void run(std::span<const TensorView> inputs, const PlanSettings& settings,
           const Model::Allocate& allocate) const;

  graph::Network network;
  ModelOptions options;  // `threads` is resolved to a number
  std::shared_ptr<plan::WeightCache> packed;
  std::vector<Port> outputs = {};  // as inferred
  std::vector<std::string> constraints = {};
  std::vector<graph::RecurrentNode> recurrent_nodes = {};
  graph::ValueIndex values;
  mutable PlanCache plans;
  mutable Recent<struct ConvertedModel> conversions;  // for streams with time axes
  mutable Recent<struct Batching> batchings;

 private:
  std::vector<std::shared_ptr<std::byte>> holds_;  // pins the weights, whose addresses the plans store
  // The runner of the last call, without its working memory. A call that finds none makes its own.
  mutable std::atomic<Runner*> idle_runner_{nullptr};
};

// A port with the inferred dtype and shape, and the declared ones wherever inference found nothing.
Port described(const Port& declared, const graph::ValueInfo& info);

// Throws, and lists the names, if there is no such port. `kind` is "input" or "output".
size_t port_index(const std::vector<Port>& ports, std::string_view name, const char* kind);

// The port's shape, unless any size is open.
std::optional<Shape> fixed_shape(const Port& port);
// The same for an input that Stream::reserve was given no shape for. Throws if any size is open.
Shape shape_to_reserve(const Port& port);

// Throws unless the port takes this dtype and shape.
void check_input(const Port& port, DType dtype, std::span<const int64_t> shape);

// A copy of the tensor, broadcast to the shape. Throws if it cannot be.
Tensor broadcast_copy(const Tensor& tensor, const Shape& shape, const std::string& name);
// Checks the streaming settings against the ports. The result's fixed and initial values are copies,
// cast to their ports' dtypes.
Streaming checked_streaming(const graph::Network& network, Streaming streaming);

}  // namespace rondel
