// Reading ONNX.
#pragma once

#include "graph/graph.h"

namespace rondel::onnx {

// A valid, simplified network. `path`, which is absolute, is where external data is looked for.
graph::Network import_model(const Storage& bytes, const std::optional<std::filesystem::path>& path,
                            int64_t memory_limit);

}  // namespace rondel::onnx
