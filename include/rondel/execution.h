// How work runs. Neither the threads nor the instruction set change a bit of any result.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "rondel/device.h"

namespace rondel {

inline constexpr int kMaxThreads = 1024;

enum class Precision : uint8_t {
  ieee,  // float32 throughout
  tf32,  // on a GPU only: the factors of matrix products keep 10 bits of their significands
  // For inference on a CPU, with weights that are packed once. Small matrices stay in float32.
  fp16,  // the weights of recurrent layers and matrix products are float16; all else is float32
  bf16,  // likewise, as bfloat16
  int8,  // they have a scale for each output, each row that meets them has one, and the sums are exact
};

std::string_view to_string(Precision precision);
// In any letter case. The error lists the names.
Precision parse_precision(std::string_view name);

// What is inherited where no call, layer or model says otherwise; at first ieee. Streams and frozen layers
// take it when they are made. Training never uses the narrow ones.
Precision default_precision();
void set_default_precision(Precision precision);

struct RunOptions {
  // The most threads to use; small jobs use fewer. 0 means default_threads().
  int threads = 0;
  // Runs on the OpenMP threads of the process, if it has loaded an OpenMP runtime. Set this inside a
  // program that uses OpenMP, whose idle workers would otherwise spin on the cores that Rondel needs.
  // Whole models, and layers that compose, always use Rondel's own threads.
  bool borrow_openmp = false;
  // For tensors on a GPU: a call returns once its work is queued here.
  CudaStream stream = nullptr;
  // Left out, it is inherited: from the layer or the model, and then from the process.
  std::optional<Precision> precision = {};
};

// The CPUs that the process may use, by its affinity mask and its cgroup's quota.
int default_threads();

// The instruction set in use: "portable", "avx2", "avx512" or "neon". The first call picks it, from the
// environment variable RONDEL_ISA or else from the CPU.
std::string_view isa();

// The instruction sets that this build and this CPU can run.
std::vector<std::string_view> available_isas();

// The release, such as "0.1.0".
std::string_view version();

}  // namespace rondel
