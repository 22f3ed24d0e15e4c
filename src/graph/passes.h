// Rewrites that hold for all sizes. What depends on sizes happens in a plan.
#pragma once

#include "graph/graph.h"

namespace rondel::graph {

// Works out the nodes that read only constants, folds batch norms into the convolutions before them, joins
// hard swishes, and drops copies and what no output needs. The network is valid before and after.
void simplify(Network& network, const Op* (*find_op)(std::string_view));

// Only the last of those, which also numbers the values afresh, the inputs first.
void drop_unneeded(Network& network);

}  // namespace rondel::graph
