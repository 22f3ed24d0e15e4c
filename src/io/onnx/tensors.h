// ONNX's tensors and types.
#pragma once

#include "io/onnx/message.h"
#include "rondel/model.h"

namespace rondel::onnx {

// The dtype for a TensorProto.DataType. Throws for a type that graphs do not support.
DType dtype_of_code(int64_t code);

// Reads a ValueInfoProto. One that gives no type is float32 of any shape.
Port read_port(Message info);

// Reads TensorProtos within a memory limit. Tensors are always copied, because exporters overwrite their
// files in place.
class TensorReader {
 public:
  // External data must lie beneath the folder of `model`, an absolute path.
  TensorReader(std::optional<std::filesystem::path> model, int64_t memory_limit)
      : model_(std::move(model)), limit_(memory_limit) {}

  Tensor read(Message tensor);
  // The files of external data that have been read.
  std::vector<std::filesystem::path> external_files() const;
  // Counts memory that the model is about to take, and throws if the total passes the limit.
  void charge(int64_t nbytes);

 private:
  Storage external_bytes(Message tensor, int64_t nbytes);

  std::optional<std::filesystem::path> model_;
  int64_t limit_;
  int64_t charged_ = 0;
  // External data that has been read, by its file, offset and size.
  std::map<std::tuple<std::filesystem::path, int64_t, int64_t>, Storage> shared_;
};

}  // namespace rondel::onnx
