// A back end is a table of kernels over plain arguments. Kernels neither allocate nor throw, and trust
// their arguments. Every member of the crew makes the same call, with the same scratch memory; the
// caller syncs the crew before and after. A schedule that is run has at least one row.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "backend/layer.h"
#include "base/crew.h"
#include "rondel/random.h"

namespace rondel {

template <class T>
struct DropoutArgs {
  const T* x;
  T* y;            // may be x
  Range elements;  // which of them to compute; begins at a multiple of 4
  double p;
  RandomState random;  // of element 0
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

  void (*dropout)(const DropoutArgs<T>& args);
};

// Plain loops in float64, on one thread: what the kernels are checked against.
const Backend<double>& reference_backend();

// The CPU back ends that this machine can run; the last that is not opt-in is the default.
std::span<const Backend<float>* const> cpu_backends();

// The one in use. Throws if RONDEL_ISA names none of them.
const Backend<float>& cpu_backend();

// Changes the one in use, so that tests can compare them all in one process.
void use_cpu_backend(const Backend<float>& backend);

template <class T>
const Backend<T>& backend_for() {
  if constexpr (std::is_same_v<T, double>) {
    return reference_backend();
  } else {
    return cpu_backend();
  }
}

}  // namespace rondel
