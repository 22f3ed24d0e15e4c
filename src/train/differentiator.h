// Reverse-mode differentiation: a gradient node for each node between the sources and the outputs.
#pragma once

#include <set>

#include "train/builder_state.h"

namespace rondel {

class Differentiator {
 public:
  using ValueId = graph::ValueId;

  // Works on the network's nodes from `first` on, as they are now.
  Differentiator(GraphBuilderState& state, const std::vector<ValueId>& sources, size_t first = 0);

  void add_to(ValueId id, ValueId gradient);
  void run();

  // The gradient so far, or kAbsent if there is none.
  ValueId of(ValueId id) const { return gradients_.contains(id) ? gradients_.at(id) : graph::kAbsent; }
  // The same, but zeros if there is none.
  ValueId or_zeros(ValueId id) const;

 private:
  bool varies(ValueId id) const { return varies_.contains(id); }
  void differentiate(size_t index);
  // In scan_gradient.cc.
  void differentiate_scan(size_t index);
  ValueId zeros_like(ValueId id) const;

  GraphBuilderState& state_;
  size_t first_;
  size_t end_;
  std::set<ValueId> varies_;
  std::map<ValueId, ValueId> gradients_;
  // In a loop's body, the values from outside it. What a costly op adds to the gradient of one is kept apart
  // in `parts_`, so that its sum over the steps can be one GEMM.
  std::set<ValueId> captures_;
  std::vector<std::pair<ValueId, ValueId>> parts_;
};

}  // namespace rondel
