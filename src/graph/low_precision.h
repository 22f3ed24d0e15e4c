// Stores a network's weights in the low precision that they run in, so that its file is smaller.
#pragma once

#include "graph/op.h"

namespace rondel::graph {

struct RoundedNetwork {
  // Each rounded weight is a constant of its new dtype, followed by a node of the op `widen` that converts it
  // back to float32.
  Network network;
  std::vector<Tensor> originals;  // the weights that were replaced, as they were stored
};

// Rounds each weight whose uses all run in the same low precision. Empty if there is no such weight.
std::optional<RoundedNetwork> with_rounded_weights(const Network& source, const Op& widen);

}  // namespace rondel::graph
