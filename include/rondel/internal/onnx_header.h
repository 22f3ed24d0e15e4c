// What an ONNX file says of itself, for rondel.InferenceSession. A .rondel file does not keep it.
#pragma once

#include "rondel/model.h"

namespace rondel {

struct OnnxHeader {
  std::string producer_name;
  std::string graph_name;
  std::string domain;
  std::string description;
  std::string graph_description;
  int64_t version = INT64_MAX;         // as ONNX Runtime gives it for a file that has none
  std::vector<Port> overridable = {};  // the weights that the file also lists as inputs
};

RONDEL_API const OnnxHeader& onnx_header_of(const Model& model);

}  // namespace rondel
