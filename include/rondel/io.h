// Tensors in .npy and safetensors files.
//
// Loading copies the file's bytes by default, so the tensors stay valid whatever becomes of the file. Saving
// writes a new file, flushes it to the disk and renames it over the old one, so the file is always whole.
#pragma once

#include <filesystem>
#include <string_view>

#include "rondel/error.h"
#include "rondel/rnn.h"
#include "rondel/tensor.h"

namespace rondel {

// How a file of tensors is brought into memory.
struct LoadOptions {
  // Whether to read the file into private memory. False maps it instead, so that processes share its pages.
  // Nothing may then write into the file while the tensors live: that changes their values, and reading past
  // the end of a truncated file raises SIGBUS. Rondel's own saves are safe.
  bool copy = true;
};

// Loads a .npy file. One in Fortran order gives a tensor with strides to match, and one in the other byte
// order a byte-swapped copy.
RONDEL_API Tensor load_npy(const std::filesystem::path& path, const LoadOptions& options = {});
// Saves a tensor as a .npy file. Throws for a dtype that NumPy lacks.
RONDEL_API void save_npy(const std::filesystem::path& path, const Tensor& tensor);

// The contents of a safetensors file.
struct TensorFile {
  NamedTensors tensors = {};
  Metadata metadata = {};
};

RONDEL_API TensorFile load_safetensors(const std::filesystem::path& path, const LoadOptions& options = {});
RONDEL_API void save_safetensors(const std::filesystem::path& path, const TensorFile& file);

// Reads a .npy file from its bytes. The tensor is a view of them, unless it would be misaligned there.
RONDEL_API Tensor parse_npy(const Storage& bytes);
// Reads a safetensors file from its bytes. Each tensor is a view of them, unless it would be misaligned
// there.
RONDEL_API TensorFile parse_safetensors(const Storage& bytes);

// The settings of a layer that its state dict does not record. All but `relu` are as in RnnConfig.
struct StateDictOptions {
  std::optional<bool> relu = {};  // true for ReLU and false for tanh; required for a plain RNN
  bool batch_first = false;
  double dropout = 0.0;
  double recurrent_dropout = 0.0;
};

// Builds the layer or cell whose weights PyTorch saved under `prefix`, such as "encoder.lstm". The mode and
// the sizes follow from the weights' names and shapes. float32 weights are shared, and other floats are cast
// to float32.
RONDEL_API Rnn rnn_from_state_dict(const NamedTensors& tensors, std::string_view prefix = "",
                                   const StateDictOptions& options = {});

}  // namespace rondel
