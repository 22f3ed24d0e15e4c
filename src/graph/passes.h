// Rewriting passes that are valid for all input sizes. Optimisations that depend on sizes are in src/plan.
#pragma once

#include "graph/graph.h"

namespace rondel::graph {

// Folds constants, folds batch norms into the convolutions before them, fuses hard swishes, simplifies
// loops, and drops copies and the nodes that no output needs. The network is valid before and
// after.
void simplify(Network& network, const Op* (*find_op)(std::string_view));

// Only drops the nodes and constants that no output needs, and renumbers the values, the inputs first.
void drop_unneeded(Network& network);

// Only drops the nodes that no output needs. Each value keeps its number.
void drop_unneeded_nodes(Network& network);

// Renumbers the values if the inputs are not the first.
void put_inputs_first(Network& network);

}  // namespace rondel::graph
