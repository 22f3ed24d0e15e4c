// The interface of a back end: a table of kernels over plain arguments, which the kernels do not check.
//
// Every worker makes the same call, with the same scratch memory; the caller syncs the workers before and
// after. A schedule passed to `forward` or `backward` has at least one row.
//
// On a CPU, kernels neither allocate nor throw. On a GPU they may do both, there is only one worker, and the
// values lie on the GPU while schedules and indices lie on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "backend/layer.h"
#include "math/distributions.h"
#include "threading/worker_context.h"

namespace rondel {

// Row i of `to` becomes row index[i] of `from`, or zeros where that is negative.
struct Gather {
  const void* from;      // null to fill `to` with zeros
  const int64_t* index;  // null to keep the rows in order
  int64_t row_bytes;
  void* to;
  Interval rows;
};

// All directions of one layer that has no variants (norms, resets, recurrent dropout or c_sequence). States
// are [directions, batch, width].
template <class T>
struct WholeLayer {
  LayerShape shape;
  Schedule schedule;
  std::span<const LayerWeights<const T>> weights;  // by direction
  const T* x;                                      // [rows, input]
  T* h;  // the state or its gradient, updated in place as in LayerForward and LayerBackward
  T* c;
};

// A library, such as cuDNN, that runs whole layers and keeps a tape in its own format.
template <class T>
struct LayerLibrary {
  int64_t max_steps;
  int64_t (*tape_size)(const LayerShape& shape, const Schedule& schedule, int directions);
  // y is [rows, directions * h_size]. `tape` may be null.
  void (*forward)(const WholeLayer<T>& layer, T* y, T* tape);
  // `dy` is null if it is all zeros, and `dx` is null if it is not wanted.
  void (*backward)(const WholeLayer<T>& layer, const T* tape, const T* dy, T* dx,
                   std::span<const LayerWeights<T>> d_weights);
};

template <class T>
struct Backend {
  std::string_view name;

  // `pack` copies weights into the layout that `forward` reads. Both are null if the back end does not pack.
  int64_t (*packed_size)(const LayerShape& shape);
  void (*pack)(const LayerShape& shape, const LayerWeights<const T>& weights, T* packed);

  // Scratch sizes are in elements. The scratch for a schedule is also enough for fewer steps or threads.
  int64_t (*forward_scratch)(const LayerShape& shape, const Schedule& schedule, bool packed);
  void (*forward)(const LayerForward<T>& args, T* scratch, const WorkerContext& workers);

  int64_t (*backward_scratch)(const LayerShape& shape, const Schedule& schedule, int threads);
  void (*backward)(const LayerBackward<T>& args, T* scratch, const WorkerContext& workers);

  // Writes the given elements of a random sample, in any dtype. `elements.begin` is a multiple of 4.
  void (*sample)(const math::SampleArgs& sample, Interval elements);
  void (*gather)(const Gather& args);
  // to += from
  void (*add)(const T* from, T* to, Interval elements);

  // Null unless the back end can also hand whole layers to a library.
  const LayerLibrary<T>* library = nullptr;

  // The rest are for a CPU only. The first two cast between float32 and a float of 16 or 8 bits, and
  // `cast_native` between the real dtypes that are native C++ types.
  void (*from_float32)(DType dtype, const float* from, int64_t count, void* to) = nullptr;
  void (*to_float32)(DType dtype, const void* from, int64_t count, float* to) = nullptr;
  void (*cast_native)(DType source, const void* from, int64_t count, DType target, void* to) = nullptr;
  const struct GraphKernels* graph = nullptr;
  // Whether a multiply-add rounds once, as the same bits need. In WebAssembly that depends on the machine.
  bool (*fuses)() = nullptr;
};

// `gather` and `add` for every back end on the host.
void gather_on_host(const Gather& args);
template <class T>
void add_on_host(const T* from, T* to, Interval elements);

// Plain loops in float64, on one thread: what the kernels are checked against.
const Backend<double>& reference_backend();

// The CPU back ends that this machine can run; the last is the default.
std::span<const Backend<float>* const> cpu_backends();

// The CPU back end in use. Throws if RONDEL_ISA is set and names none of `cpu_backends()`.
const Backend<float>& cpu_backend();

// Changes the CPU back end in use, so that tests can compare them all in one process.
void use_cpu_backend(const Backend<float>& backend);

}  // namespace rondel
