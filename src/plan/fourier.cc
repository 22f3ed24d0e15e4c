// The discrete Fourier transform, as matmuls with small constant matrices. It needs no kernel of its own, and
// has the same bits everywhere because the GEMM and Rondel's sine do.
#include <algorithm>
#include <bit>

#include "plan/operations.h"

namespace rondel::plan {
namespace {

constexpr int64_t kMostDirect = 32;           // the longest transform that is split no further
constexpr int64_t kLongestPrimeDirect = 127;  // a longer one of prime length becomes a convolution

// e^(-2 pi i numerator / denominator)
math::SinCos<double> root_of_unity(int64_t numerator, int64_t denominator) {
  const math::SinCos<double> turn =
      math::sincos_of_turns(static_cast<double>(numerator % denominator) / static_cast<double>(denominator));
  return {-turn.sin, turn.cos};
}

// A constant of complex numbers [count, 2], from root_at(index), in x's dtype.
template <class RootAt>
Value roots_like(const Value& x, int64_t count, const RootAt& root_at) {
  const Tensor table = x.builder().fresh({count, 2}, DType::float64);
  auto* part = table.data<double>();
  for (int64_t i = 0; i < count; ++i) {
    const auto [imaginary, real] = root_at(i);
    *part++ = real;
    *part++ = imaginary;
  }
  return cast_to(x.builder().constant(table), x.dtype);
}

Value part_of(const Value& x, int64_t part) { return sliced(x, x.rank() - 1, part, 1); }

// The complex product, for a constant b.
Value times(const Value& a, const Value& b) {
  const Value signs = cast_to(a.builder().vector<float>({-1, 1}), a.dtype);
  return a * dense(expanded(part_of(b, 0), b.shape)) + reversed(a, a.rank() - 1) * (part_of(b, 1) * signs);
}

// One real matrix [n * 2, n * 2] times each row.
Value direct(const Value& x, int64_t n) {
  const Value matrix = roots_like(x, 2 * n * n, [n](int64_t i) {
    const math::SinCos<double> root = root_of_unity(i / (2 * n) * (i % n), n);
    return i / n % 2 == 0 ? root : math::SinCos<double>{root.cos, -root.sin};
  });
  const Value rows = reshaped(x, {x.shape[0], 1, 2 * n});
  return reshaped(contraction(rows, moved_axis(reshaped(matrix, {1, 2 * n, 2 * n}), 1, 2), 1), x.shape);
}

Value transformed(const Value& x);

// Cooley and Tukey: transforms of length `first`, twiddle factors, and transforms of the remaining length.
Value split(const Value& x, int64_t n, int64_t first) {
  const Size rows = x.shape[0];
  const int64_t rest = n / first;
  const auto along_inner = [&](const Value& grid) {
    const Value swapped = permuted(grid, {0, 2, 1, 3});
    return reshaped(transformed(reshaped(swapped, {rows * swapped.shape[1], swapped.shape[2], 2})),
                    swapped.shape);
  };
  const Value twiddles =
      roots_like(x, n, [&](int64_t i) { return root_of_unity(i / first * (i % first), n); });
  const Value halfway =
      times(along_inner(reshaped(x, {rows, first, rest, 2})), reshaped(twiddles, {rest, first, 2}));
  return reshaped(permuted(along_inner(halfway), {0, 2, 1, 3}), x.shape);
}

// Bluestein: a transform of any length is a convolution with a chirp, which is done at a power of two.
Value by_chirp(const Value& x, int64_t n) {
  const auto length = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * n - 1)));
  const auto chirp_at = [n](int64_t k) { return root_of_unity(checked_multiply(k, k), 2 * n); };
  const Value chirp = roots_like(x, n, chirp_at);
  const Value filter = roots_like(x, length, [&](int64_t i) {
    const int64_t k = std::min(i, length - i);
    return k < n ? math::SinCos<double>{-chirp_at(k).sin, chirp_at(k).cos} : math::SinCos<double>{0, 0};
  });
  const Value padded = concatenated({times(x, chirp), expanded(like(x, 0), {x.shape[0], length - n, 2})}, 1);
  const Value product = times(transformed(padded), transformed(unsqueezed(filter, 0)));
  return times(sliced(fourier_transformed(product, true), 1, 0, n), chirp);
}

Value transformed(const Value& x) {
  const int64_t n = x.shape[1].fixed();
  if (n <= kMostDirect) return direct(x, n);
  // The largest short factor, or else the smallest.
  int64_t factor = kMostDirect;
  while (factor > 1 && (n % factor != 0 || factor * factor > 2 * n)) --factor;
  for (int64_t k = kMostDirect + 1; factor == 1 && k * k <= n; ++k) factor = n % k == 0 ? k : 1;
  if (factor > 1) return split(x, n, factor);
  return n <= kLongestPrimeDirect ? direct(x, n) : by_chirp(x, n);
}

}  // namespace

// The inverse is the transform with the real and imaginary parts swapped before and after.
Value fourier_transformed(const Value& x, bool inverse) {
  if (!inverse) return transformed(x);
  return reversed(transformed(reversed(x, 2)), 2) / size_scalar(x.builder(), x.shape[1], x.dtype);
}

}  // namespace rondel::plan
