// Elementwise functions, reductions and GEMMs in 64-bit numbers. All integers and bools are computed in them.
#include "backend/cpu/graph_kernels.h"
#include "backend/cpu/simd.h"
#include "backend/number_loops.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

// A tag that keeps this instruction set's copy of the loops apart from the others.
struct WideBuild;

template <class T, class Product>
constexpr NumberKernels kKernelsOf{NumberLoops<T, WideBuild>::evaluate, NumberLoops<T, WideBuild>::reduce,
                                   WideGemm<Product, WideBuild, kLanes / 2>::multiply};

}  // namespace

// Integer GEMMs are unsigned, so that they wrap around.
constinit const WideKernels kWideKernels{kKernelsOf<double, double>, kKernelsOf<int64_t, uint64_t>,
                                         kKernelsOf<uint64_t, uint64_t>};

}  // namespace rondel::cpu::RONDEL_ISA
