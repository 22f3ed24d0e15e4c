// Finds the groups of nodes that exporters write for one function, and changes them to run better.
#pragma once

#include "graph/op.h"

namespace rondel::graph {

// Changes only this graph, and not those nested in it. Nodes that are no longer needed stay.
void rewrite_idioms(Graph& graph, const Network& network, const Op* (*find_op)(std::string_view));

}  // namespace rondel::graph
