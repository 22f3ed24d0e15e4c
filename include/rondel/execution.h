// How work runs: threads, precision and the instruction set. Neither the threads nor the instruction set
// change a bit of any result.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "rondel/device.h"
#include "rondel/version.h"

namespace rondel {

// The most threads that a call may ask for.
inline constexpr int kMaxThreads = 1024;

// The precision of matmuls, including those in recurrent layers.
//
// fp16, bf16 and int8 are the low precisions. They are for inference on a CPU, with weights that are packed
// once. Small matrices stay in float32.
enum class Precision : uint8_t {
  ieee,  // float32 throughout
  tf32,  // on a GPU only: the operands of a matmul keep 10 bits of their significands
  fp16,  // the weights of recurrent layers and matmuls are float16; all else is float32
  bf16,  // the weights of recurrent layers and matmuls are bfloat16; all else is float32
  int8,  // int8 weights with a scale per output, int8 inputs with a scale per row, and exact sums
};

RONDEL_API std::string_view to_string(Precision precision);
// The precision with this name, in any letter case. The error for an unknown name lists the valid ones.
RONDEL_API Precision parse_precision(std::string_view name);

// The precision that applies where no call, layer or model sets one; at first ieee. Streams and frozen layers
// read it when they are made. Training never uses a low precision.
RONDEL_API Precision default_precision();
// Changes default_precision() for the whole process.
RONDEL_API void set_default_precision(Precision precision);

// The threads, CUDA stream and precision of one call.
struct RunOptions {
  // The most threads to use; small jobs use fewer. 0 means default_threads().
  int threads = 0;
  // Runs on the OpenMP threads of the process, if it has loaded an OpenMP runtime. Set this inside a
  // program that uses OpenMP, whose idle workers would otherwise spin on the cores that Rondel needs.
  // Streams of whole models, and layers that compose, always use Rondel's own threads.
  bool borrow_openmp = false;
  // The CUDA stream for tensors on a GPU. A call returns once its work is queued there.
  CudaStream stream = nullptr;
  // The precision of this call. If left out, it is the layer's or the model's, and failing that
  // default_precision().
  std::optional<Precision> precision = {};
};

// The number of CPUs that the process may use, by its affinity mask and its cgroup's quota.
RONDEL_API int default_threads();

// The instruction set in use: "portable", "avx2", "avx512" or "neon". The first call picks it, from the
// environment variable RONDEL_ISA or else from the CPU.
RONDEL_API std::string_view isa();

// The instruction sets that this build and this CPU can run.
RONDEL_API std::vector<std::string_view> available_isas();
// Whether results have the same bits as on every other system. Only WebAssembly may lack them.
RONDEL_API bool has_same_bits();

// The release, such as "0.1.0".
RONDEL_API std::string_view version();

}  // namespace rondel
