#include "backend/cpu/kernels.h"

#include "backend/cpu/gemm.h"
#include "backend/cpu/graph_kernels.h"
#include "base/build_options.h"

#define RONDEL_QUOTE(name) #name
#define RONDEL_NAME_OF(macro) RONDEL_QUOTE(macro)

namespace rondel::cpu::RONDEL_ISA {
namespace {

static_assert(kColumnGrain % kPanelWidth == 0);

Operand operand_of(const RightMatrix& right) {
  return {right.depth, right.columns, right.source, right.transposed, right.packed, right.precision};
}

int64_t packed_matrix_size(int64_t depth, int64_t columns, Precision precision) {
  return operand_of({depth, columns, {}, false, nullptr, precision}).packed_size();
}

void pack_matrix(const RightMatrix& right, float* packed) {
  pack(operand_of(right), {0, right.columns}, packed);
}

void multiply_matrix(Matrix<const float> left, int64_t rows, const RightMatrix& right, const float* bias,
                     Matrix<float> out, Interval columns) {
  multiply({rows, left, operand_of(right), out, {bias, 0}}, columns);
}

// The exact square of 1 + 2^-12 has a last term that a rounded product loses.
bool fuses() {
  const volatile float factor = 1 + 0x1p-12F;
  float lanes[kLanes];
  mul_add(Vec(factor), Vec(factor), Vec(-1 - 0x1p-11F)).store(lanes);
  return lanes[0] != 0;
}

#ifdef __AVX2__
constexpr bool kHasAvx2 = true;
#else
constexpr bool kHasAvx2 = false;
#endif

constexpr GraphKernels kGraphKernels{.floats = {evaluate, reduce},
                                     .wide = &kWideKernels,
                                     .copy_words = copy_words,
                                     .has_avx2 = kHasAvx2,
                                     .packed_size = packed_matrix_size,
                                     .pack = pack_matrix,
                                     .multiply = multiply_matrix,
                                     .pack_integers = pack_integers,
                                     .multiply_integers = multiply_integers,
                                     .convolve_winograd = convolve_winograd,
                                     .convolve = convolve,
                                     .convolve_narrow = convolve_narrow,
                                     .convolve_channels = convolve_channels,
                                     .sum_channels = sum_channels,
                                     .max_channels = max_channels,
                                     .spin = spin,
                                     .read_through = read_through};

}  // namespace

constinit const Backend<float> kBackend{.name = RONDEL_NAME_OF(RONDEL_ISA),
                                        .packed_size = packed_size,
                                        .pack = pack_layer,
                                        .forward_scratch = forward_scratch,
                                        .forward = forward,
                                        .backward_scratch = kIsRuntimeOnly ? nullptr : backward_scratch,
                                        .backward = kIsRuntimeOnly ? nullptr : backward,
                                        .sample = sample,
                                        .gather = gather_on_host,
                                        .add = add_on_host<float>,
                                        .from_float32 = from_float32,
                                        .to_float32 = to_float32,
                                        .cast_native = cast_native,
                                        .graph = &kGraphKernels,
                                        .fuses = fuses};

}  // namespace rondel::cpu::RONDEL_ISA
