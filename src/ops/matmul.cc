// MatMul and Gemm.
#include "ops/common.h"

namespace rondel::ops {
namespace {

// a [..., rows, depth] times b [..., depth, columns]
Value matrix_product(Value a, Value b) {
  while (a.rank() < b.rank()) a = unsqueezed(a, 0);
  while (b.rank() < a.rank()) b = unsqueezed(b, 0);
  const int64_t last = a.rank() - 1;
  return contracted(unsqueezed(a, last), unsqueezed(moved_axis(b, last, last - 1), last - 1), 1);
}

void infer_matmul(Site& site) {
  site.need_one_dtype({0, 1});
  site.need_at_least(std::min(site.rank(0), site.rank(1)), 1, "the rank");
  const Dims& a = site.shape(0);
  const Dims& b = site.shape(1);
  const auto leading = [](const Dims& shape) {
    return Dims(shape.begin(), shape.end() - std::min<int64_t>(std::ssize(shape), 2));
  };
  site.same(a.back(), b.size() == 1 ? b[0] : b.end()[-2], "the summed sizes");
  Dims shape = site.broadcast(leading(a), leading(b));
  if (a.size() > 1) shape.push_back(a.end()[-2]);
  if (b.size() > 1) shape.push_back(b.back());
  site.set(0, site.dtype(0), shape);
}

Values lower_matmul(Lowering& site) {
  const Value y = matrix_product(site[0], site.rank(1) == 1 ? unsqueezed(site[1], 1) : site[1]);
  return {reshaped(y, site.output_shape())};
}

Value swapped_last(const Value& x) { return moved_axis(x, x.rank() - 1, x.rank() - 2); }

Values matmul_gradient(const Backprop& back) {
  const Value a = back[0].rank() == 1 ? unsqueezed(back[0], 0) : back[0];
  const Value b = back[1].rank() == 1 ? unsqueezed(back[1], 1) : back[1];
  Value dy = back[1].rank() == 1 ? unsqueezed(back.dy[0], back.dy[0].rank()) : back.dy[0];
  if (back[0].rank() == 1) dy = unsqueezed(dy, dy.rank() - 1);
  Value db;
  if (b.rank() == 2) {
    // One product over all the rows, in the order that they lie in a. Sizes alone decide that.
    Axes rows = memory_order(a);
    std::erase(rows, a.rank() - 1);
    const int64_t count = product_of(picked(a.shape, rows));
    rows.push_back(a.rank() - 1);
    const auto flat = [&](const Value& x) { return reshaped(permuted(x, rows), {count, x.shape.back()}); };
    db = b.is_dense() ? matrix_product(swapped_last(flat(a)), flat(dy))
                      : swapped_last(matrix_product(swapped_last(flat(dy)), flat(a)));
  } else {
    db = matrix_product(swapped_last(a), dy);
  }
  return {matrix_product(dy, swapped_last(b)), back[1].rank() == 1 ? selected(db, db.rank() - 1, 0) : db};
}

// With the last two axes swapped if the attribute says so.
Axes gemm_order(Site& site, size_t input) {
  Axes order = first_axes(site.rank(input));
  if (site.integer(input == 0 ? "transA" : "transB", 0) != 0 && order.size() > 1)
    std::swap(order.back(), order.end()[-2]);
  return order;
}

void infer_gemm(Site& site) {
  site.need_one_dtype({0, 1, 2});
  site.need_at_least(site.rank(0), 1, "the rank of A");
  Dims shape = picked(site.shape(0), gemm_order(site, 0));
  const Dims b = picked(site.shape(1, 2), gemm_order(site, 1));
  site.same(std::exchange(shape.back(), b[1]), b[0], "the summed sizes");
  if (site.has(2)) site.need_broadcast(site.shape(2), shape);
  site.set(0, site.dtype(0), shape);
}

Values lower_gemm(Lowering& site) {
  const auto scaled = [&](const Value& x, const char* attribute) {
    return site.real(attribute, 1) == 1 ? x : x * like(x, site.real(attribute, 1));
  };
  const Value product =
      matrix_product(permuted(site[0], gemm_order(site, 0)), permuted(site[1], gemm_order(site, 1)));
  const Value y = scaled(reshaped(product, site.output_shape()), "alpha");
  return {site[2] && site.real("beta", 1) != 0 ? y + scaled(site[2], "beta") : y};
}

std::optional<WeightLayout> product_weights(const Site& site, size_t input, const Shape& shape) {
  if (input != 1 || shape.size() < 2) return {};
  return {{std::ssize(shape) - (site.integer("transB", 0) != 0 ? 1 : 2), product_of(shape)}};
}

constexpr Op kMatMul[] = {{.name = "MatMul",
                           .inputs = {2, 2},
                           .infer = infer_matmul,
                           .lower = lower_matmul,
                           .is_costly = true,
                           .gradient = matmul_gradient,
                           .weights = product_weights},
                          {.name = "Gemm",
                           .inputs = {2, 3},
                           .infer = infer_gemm,
                           .lower = lower_gemm,
                           .attributes = "alpha beta transA transB",
                           .is_costly = true,
                           .weights = product_weights}};

}  // namespace

Ops matmul_ops() { return kMatMul; }

}  // namespace rondel::ops
