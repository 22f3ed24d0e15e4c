#pragma once

#include "graph/op.h"

namespace rondel::graph {

// For a small file: weights that only ever run narrow become narrow constants, and a node of `widen` gives
// their old values' numbers to the rounded ones.
void store_narrow(Network& network, const Op& widen);

}  // namespace rondel::graph
