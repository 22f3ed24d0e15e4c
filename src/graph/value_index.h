// ValueIndex says where each value of a network is made and last read, for cutting a graph into stages.
#pragma once

#include "graph/op.h"

namespace rondel::graph {

class ValueIndex {
 public:
  struct Entry {
    const Graph* graph = nullptr;  // that takes or makes it; null for a weight
    int depth = 0;                 // of that graph; 0 for the top level
    const Node* maker = nullptr;
    int64_t order = 0;  // of the maker among all the network's nodes
    // The index of the last node of its graph that reads it, also within a nested graph. For an output of the
    // graph, the number of its nodes.
    int64_t last_read = -1;
    bool is_constant = false;  // it is a weight, or is made from weights alone
    // As inferred at load, with -1 for each size that is not a number. In a loop, for the first iteration.
    DType dtype = DType::float32;
    std::optional<Shape> shape = {};
    int64_t input = -1;  // its index among the network's inputs, or -1
  };

  ValueIndex() = default;
  // The network must not move. `infos` is Inferred::values.
  ValueIndex(const Network& network, const ValueInfos& infos);

  const Entry& operator[](ValueId id) const { return entries_[id]; }
  int64_t nodes() const { return nodes_; }

 private:
  // `positions` has the index of the current node in each enclosing graph.
  void add(const Graph& graph, std::vector<int64_t>& positions);

  std::vector<Entry> entries_;
  int64_t nodes_ = 0;
};

}  // namespace rondel::graph
