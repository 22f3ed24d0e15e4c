// Tensors in .npy and safetensors files.
//
// Loading maps the file, so processes share its pages, and writes to a tensor stay in the process. If another
// program cuts a mapped file short, reading past the cut is SIGBUS: load with `copy` where that can happen.
// Saving writes beside the file, flushes to the disk and renames, so the file is always whole, and whoever
// has the old one mapped keeps the old bytes.
#pragma once

#include <filesystem>
#include <string_view>

#include "rondel/error.h"
#include "rondel/rnn.h"
#include "rondel/tensor.h"

namespace rondel {

struct LoadOptions {
  bool copy = false;  // reads the file into memory
};

// A file in Fortran order gives strides to match, and one in the other byte order a copy.
Tensor load_npy(const std::filesystem::path& path, const LoadOptions& options = {});
void save_npy(const std::filesystem::path& path, const Tensor& tensor);

struct TensorFile {
  NamedTensors tensors = {};
  Metadata metadata = {};
};

TensorFile load_safetensors(const std::filesystem::path& path, const LoadOptions& options = {});
void save_safetensors(const std::filesystem::path& path, const TensorFile& file);

// From a file's bytes, which the tensors are then views of, unless they are misaligned there.
Tensor parse_npy(const Storage& bytes);
TensorFile parse_safetensors(const Storage& bytes);

// The bytes that saving would write.
Storage npy_bytes(const Tensor& tensor);
Storage safetensors_bytes(const TensorFile& file);

// Saves any bytes in the same safe way.
void save_bytes(const std::filesystem::path& path, const Storage& bytes);

// What a state dict does not say about a layer.
struct StateDictOptions {
  bool relu = false;  // for a plain RNN; else tanh
  bool batch_first = false;
  double dropout = 0.0;
  double recurrent_dropout = 0.0;
};

// The layer or cell whose weights PyTorch saved under `prefix`, such as "encoder.lstm". Its mode and sizes
// follow from their names and shapes. It shares float32 weights, and casts other floats to float32.
Rnn rnn_from_state_dict(const NamedTensors& tensors, std::string_view prefix = "",
                        const StateDictOptions& options = {});

}  // namespace rondel
