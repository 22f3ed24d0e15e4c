// Rewrites that make the Loops that exporters write cheaper to run. Each changes only the Loops of one graph,
// and not those nested in it.
#pragma once

#include "graph/op.h"

namespace rondel::graph {

// A Loop may carry a value that its body never changes, as exporters do with weights. The body then reads the
// value itself, which is not copied at each iteration, and can be packed. Returns whether there was any.
bool hoist_unchanged_values(Graph& graph, const Op& identity);

// Moves the nodes that compute the same in every iteration of a Loop or a Scan to just before it.
void hoist_invariant_nodes(Graph& graph);

// Where a Loop's condition follows from constants alone, as when it compares a counter with a number, counts
// the iterations now and drops the condition. `budget` is how many iterations may still be tried.
void fold_trip_counts(Graph& graph, Network& network, int64_t& budget);

}  // namespace rondel::graph
