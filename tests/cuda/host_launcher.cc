// backend/cuda/launcher.h on the host.
#include <algorithm>
#include <cstring>

#include "backend/cuda/launcher.h"
#include "base/fail.h"

namespace rondel::cuda {

// From the last, since nothing may depend on the order.
void launch_rows(const RowKernel& any) {
  std::visit(
      [](const auto& kernel) {
        for (int64_t row = kernel.rows(); row-- > 0;) kernel.template apply<math::ScalarRow<float>>(row);
      },
      any);
}

void launch_elements(const ElementKernel& any) {
  std::visit(
      [](const auto& kernel) {
        for (int64_t i = kernel.count; i-- > 0;) kernel.apply(i);
      },
      any);
}

// With cuBLAS's layout, and its rules for the leading dimensions.
void gemm(const Gemm& args) {
  if (args.lda < std::max<int64_t>(1, args.transpose_a ? args.k : args.m) ||
      args.ldb < std::max<int64_t>(1, args.transpose_b ? args.n : args.k) ||
      args.ldc < std::max<int64_t>(1, args.m)) {
    fail("gemm: a leading dimension is less than the rows that are stored");
  }
  for (int64_t column = 0; column < args.n; ++column) {
    for (int64_t row = 0; row < args.m; ++row) {
      float& out = args.c[row + column * args.ldc];
      double sum = args.beta == 0 ? 0 : args.beta * out;
      for (int64_t i = 0; i < args.k; ++i) {
        sum +=
            static_cast<double>(args.transpose_a ? args.a[i + row * args.lda] : args.a[row + i * args.lda]) *
            (args.transpose_b ? args.b[column + i * args.ldb] : args.b[i + column * args.ldb]);
      }
      out = static_cast<float>(sum);
    }
  }
}

// Full of NaN, which shows up any read of what was never written.
std::shared_ptr<std::byte> scratch(int64_t nbytes) {
  const auto block = std::make_shared<std::vector<std::byte>>(nbytes + 1, std::byte{0xFF});
  return {block, block->data()};
}

void copy(const void* from, int64_t nbytes, void* to) { std::memcpy(to, from, nbytes); }
void clear(int64_t nbytes, void* to) { std::memset(to, 0, nbytes); }

}  // namespace rondel::cuda
