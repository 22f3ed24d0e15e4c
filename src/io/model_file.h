// The .rondel format, which docs/format.md specifies.
#pragma once

#include "graph/graph.h"
#include "io/files.h"
#include "plan/pack_cache.h"

namespace rondel {

inline constexpr int kModelFormatVersion = 1;

// How the names of the weights that this release packs for the instruction set in use begin.
std::string packed_prefix();

// In model_writer.cc. `packed` may be empty.
TensorFile model_file(const graph::Network& network, const NamedTensors& packed, const SaveOptions& options);

// In model_reader.cc. The network is valid, and its weights are views of the file's.
graph::Network read_model_file(const TensorFile& file, bool verify, plan::PackCache& packed);

}  // namespace rondel
