// Lets a file that was exported at one batch size take any, so that its streams can step together.
#pragma once

#include "graph/inference.h"

namespace rondel::causal {

// A network that takes any number of sequences at once, each as the original takes it.
struct OpenBatch {
  graph::Network network;
  bool is_rewritten = false;  // if not, the original takes such batches as it is
  graph::ValueInfos values;   // each with the place of the batch, unless it is the same for all the sequences
};

// The name of the number of sequences.
graph::Dim batch_size();

// `inputs` have the batch where their `followed` says. The original takes `rows` sequences. Where several
// axes of size 1 could be the batch, `prefers_last` picks one. Empty if a node mixes the sequences, or
// refuses a batch.
std::optional<OpenBatch> open_batch(const graph::Network& original, const graph::ValueInfos& inputs,
                                    int64_t rows, bool prefers_last);

}  // namespace rondel::causal
