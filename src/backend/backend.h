// A back end is a table of kernels over plain arguments, which they trust. Every member of the crew makes
// the same call, with the same scratch memory; the caller syncs the crew before and after. A schedule that is
// run has at least one row.
//
// On a CPU, kernels neither allocate nor throw. On a GPU they may do both, the crew is one thread, and the
// values lie on the GPU while schedules and indices lie on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "backend/layer.h"
#include "base/crew.h"
#include "math/distributions.h"

namespace rondel {

// Row i of `to` becomes row index[i] of `from`, or zeros where that is negative.
struct Gather {
  const void* from;      // null for zeros
  const int64_t* index;  // null for the same order
  int64_t row_bytes;
  void* to;
  Range rows;
};

// Both directions of a layer without variants. States are [directions, batch, width].
template <class T>
struct WholeLayer {
  LayerShape shape;
  Schedule schedule;
  std::span<const LayerWeights<const T>> weights;  // by direction
  const T* x;                                      // [rows, input]
  T* h;  // the state or its gradient, which is replaced as in LayerForward and LayerBackward
  T* c;
};

// A library that runs whole layers, and keeps a tape of its own design.
template <class T>
struct LayerLibrary {
  int64_t max_steps;
  int64_t (*tape_size)(const LayerShape& shape, const Schedule& schedule, int directions);
  // y is [rows, directions * h_size]. `tape` may be null.
  void (*forward)(const WholeLayer<T>& layer, T* y, T* tape);
  // `dy` is null for zeros, and `dx` if it is not wanted.
  void (*backward)(const WholeLayer<T>& layer, const T* tape, const T* dy, T* dx,
                   std::span<const LayerWeights<T>> d_weights);
};

template <class T>
struct Backend {
  std::string_view name;

  // Copies weights into the order that `forward` reads them in. Null if the back end has no such order.
  int64_t (*packed_size)(const LayerShape& shape);
  void (*pack)(const LayerShape& shape, const LayerWeights<const T>& weights, T* packed);

  // Scratch sizes are in elements. What suffices for a schedule suffices for fewer steps and threads.
  int64_t (*forward_scratch)(const LayerShape& shape, const Schedule& schedule, bool packed);
  void (*forward)(const LayerForward<T>& args, T* scratch, const Crew& crew);

  int64_t (*backward_scratch)(const LayerShape& shape, const Schedule& schedule, int threads);
  void (*backward)(const LayerBackward<T>& args, T* scratch, const Crew& crew);

  // In any dtype. The elements begin at a multiple of 4.
  void (*draw)(const math::Draw& draw, Range elements);
  void (*gather)(const Gather& args);
  // to += from
  void (*add)(const T* from, T* to, Range elements);

  const LayerLibrary<T>* library = nullptr;

  // On a CPU only: between float32 and a float of 16 or 8 bits, and between real dtypes that C++ has.
  void (*narrow)(DType dtype, const float* from, int64_t count, void* to) = nullptr;
  void (*widen)(DType dtype, const void* from, int64_t count, float* to) = nullptr;
  void (*cast_native)(DType source, const void* from, int64_t count, DType target, void* to) = nullptr;
  const struct GraphKernels* graph = nullptr;
};

// `gather` and `add` for every back end on the host.
void gather_on_host(const Gather& args);
template <class T>
void add_on_host(const T* from, T* to, Range elements);

// Plain loops in float64, on one thread: what the kernels are checked against.
const Backend<double>& reference_backend();

// The CPU back ends that this machine can run; the last is the default.
std::span<const Backend<float>* const> cpu_backends();

// The one in use. Throws if RONDEL_ISA names none of them.
const Backend<float>& cpu_backend();

// Changes the one in use, so that tests can compare them all in one process.
void use_cpu_backend(const Backend<float>& backend);

}  // namespace rondel
