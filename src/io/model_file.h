// The .rondel format, which docs/format.md specifies.
#pragma once

#include "graph/graph.h"
#include "io/files.h"
#include "plan/weight_cache.h"

namespace rondel {

// The newest version. A file gets the oldest one that holds its model.
inline constexpr int kModelFormatVersion = 2;

// The prefix on the names of packed weights, which identifies this release and the instruction set in use.
std::string packed_prefix();

// In model_writer.cc: the tensors and metadata of a network's .rondel file. `packed` may be empty.
TensorFile model_file(const graph::Network& network, const NamedTensors& packed, const SaveOptions& options);

// In model_reader.cc: the validated network in a .rondel file, whose weights are views of the file's tensors.
// Packed weights that suit this process go into `packed`, and `verify` checks the checksums.
graph::Network read_model_file(const TensorFile& file, bool verify, plan::WeightCache& packed);

}  // namespace rondel
