// Importing ONNX models.
#pragma once

#include "graph/graph.h"

namespace rondel::onnx {

// Reads an ONNX file's bytes into a validated, simplified network. `path` is the file's absolute path, which
// external data is looked for beside.
graph::Network import_model(const Storage& bytes, const std::optional<std::filesystem::path>& path,
                            const ModelOptions& options);

}  // namespace rondel::onnx
