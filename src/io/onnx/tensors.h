// ONNX's tensors and types.
#pragma once

#include "io/onnx/message.h"
#include "rondel/model.h"

namespace rondel::onnx {

// Throws for a type that graphs do not have.
DType dtype_of_code(int64_t code);

// From a ValueInfoProto. One that gives no type is float32 of any shape.
Port read_port(Message info);

// Tensors are copies: exporters write over their files in place.
class TensorReader {
 public:
  // External data must lie beneath the folder of `model`, an absolute path.
  TensorReader(std::optional<std::filesystem::path> model, int64_t memory_limit)
      : model_(std::move(model)), limit_(memory_limit) {}

  Tensor read(Message tensor);
  // Counts memory that the model is about to take.
  void charge(int64_t nbytes);

 private:
  Storage external_bytes(Message tensor, int64_t nbytes);

  std::optional<std::filesystem::path> model_;
  int64_t limit_;
  int64_t charged_ = 0;
  std::map<std::tuple<std::filesystem::path, int64_t, int64_t>, Storage> shared_;  // by range
};

}  // namespace rondel::onnx
