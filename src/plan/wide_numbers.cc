// Arithmetic on other types than float32, which is rare enough to be compiled for the baseline CPU alone.
#include "backend/number_loops.h"
#include "plan/step.h"

namespace rondel::plan {
namespace {

struct Baseline;

template <class T>
constexpr NumberKernels kKernels{NumberLoops<T, Baseline>::evaluate, NumberLoops<T, Baseline>::reduce};

}  // namespace

const NumberKernels& number_kernels(const GraphKernels& kernels, DType dtype) {
  if (dtype == DType::float32) return kernels.floats;
  return dtype == DType::float64  ? kKernels<double>
         : dtype == DType::uint64 ? kKernels<uint64_t>
                                  : kKernels<int64_t>;
}

}  // namespace rondel::plan
