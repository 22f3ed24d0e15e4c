// MatMul and Gemm.
#include <cmath>

#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_matmul(InferenceContext& context) {
  context.need_one_dtype({0, 1});
  context.set(0, context.dtype(0), matmul_shape(context, 0, 1));
}

Values lower_matmul(LoweringContext& context) {
  const Value y = batched_matmul(context[0], context.rank(1) == 1 ? unsqueezed(context[1], 1) : context[1]);
  return {reshaped(y, context.output_shape())};
}

Value swapped_last(const Value& x) { return moved_axis(x, x.rank() - 1, x.rank() - 2); }

// The gradients of both sides of a matmul, neither of which is a vector.
Values matrix_gradients(const Value& a, const Value& b, const Value& dy) {
  Value db;
  if (b.rank() == 2) {
    // One GEMM over all the rows, in the order that they lie in a. That order depends on sizes alone.
    Axes rows = memory_order(a);
    std::erase(rows, a.rank() - 1);
    const Size count = product_of(picked(a.shape, rows));
    rows.push_back(a.rank() - 1);
    const auto flat = [&](const Value& x) { return reshaped(permuted(x, rows), {count, x.shape.back()}); };
    db = b.is_dense() ? batched_matmul(swapped_last(flat(a)), flat(dy))
                      : swapped_last(batched_matmul(swapped_last(flat(dy)), flat(a)));
  } else {
    db = batched_matmul(swapped_last(a), dy);
  }
  return {batched_matmul(dy, swapped_last(b)), db};
}

Values matmul_gradient(const Backprop& back) {
  Value dy = back[1].rank() == 1 ? unsqueezed(back.dy[0], back.dy[0].rank()) : back.dy[0];
  if (back[0].rank() == 1) dy = unsqueezed(dy, dy.rank() - 1);
  Values gradients = matrix_gradients(back[0].rank() == 1 ? unsqueezed(back[0], 0) : back[0],
                                      back[1].rank() == 1 ? unsqueezed(back[1], 1) : back[1], dy);
  if (back[1].rank() == 1) gradients[1] = selected(gradients[1], gradients[1].rank() - 1, 0);
  return gradients;
}

// The order of an input's axes, with the last two swapped if transA or transB says so.
Axes gemm_order(InferenceContext& context, size_t input) {
  Axes order = first_axes(context.rank(input));
  if (context.integer(input == 0 ? "transA" : "transB", 0) != 0 && order.size() > 1)
    std::swap(order.back(), order.end()[-2]);
  return order;
}

void infer_gemm(InferenceContext& context) {
  context.need_one_dtype({0, 1, 2});
  context.need_at_least(context.rank(0), 1, "the rank of A");
  for (const char* const name : {"alpha", "beta"}) {
    if (const double factor = context.real(name, 1);
        !is_floating(context.dtype(0)) && factor != std::trunc(factor))
      fail(name, " is ", factor, ", expected a whole number for inputs of ", to_string(context.dtype(0)));
  }
  Dims shape = picked(context.shape(0), gemm_order(context, 0));
  const Dims b = picked(context.shape(1, 2), gemm_order(context, 1));
  context.same(std::exchange(shape.back(), b[1]), b[0], "the summed sizes");
  if (context.has(2)) context.need_broadcast(context.shape(2), shape);
  context.set(0, context.dtype(0), shape);
}

Value scaled(const InferenceContext& context, const Value& x, const char* attribute) {
  return context.real(attribute, 1) == 1 ? x : x * like(x, context.real(attribute, 1));
}

Values gemm_gradient(const Backprop& back) {
  const Axes orders[] = {gemm_order(back.context, 0), gemm_order(back.context, 1)};
  back.context.shape(0, 2);
  const Values gradients = matrix_gradients(permuted(back[0], orders[0]), permuted(back[1], orders[1]),
                                            scaled(back.context, back.dy[0], "alpha"));
  return {permuted(gradients[0], orders[0]), permuted(gradients[1], orders[1]),
          scaled(back.context, back.dy[0], "beta")};
}

Values lower_gemm(LoweringContext& context) {
  const Value product = batched_matmul(permuted(context[0], gemm_order(context, 0)),
                                       permuted(context[1], gemm_order(context, 1)));
  const Value y = scaled(context, reshaped(product, context.output_shape()), "alpha");
  return {context[2] && context.real("beta", 1) != 0 ? y + scaled(context, context[2], "beta") : y};
}

std::optional<WeightLayout> matmul_weights(const InferenceContext& context, size_t input,
                                           const Shape& shape) {
  if (input != 1 || shape.size() < 2) return {};
  return {{std::ssize(shape) - (context.integer("transB", 0) != 0 ? 1 : 2), product_of(shape)}};
}

AxisEffect matmul_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  return matmul_effect(context, input, 1 - input, place);
}

AxisEffect gemm_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  if (input == 2) return along_elements(context, input, place);
  const int64_t axis = gemm_order(context, input)[place.axis];
  const int64_t last = context.rank(0) - 1;
  return input == 0 ? apart_if(axis != last, place.moved_to(axis))
                    : apart_if(axis == 1, place.moved_to(last));
}

constexpr Op kMatMul[] = {{.name = "MatMul",
                           .inputs = {2, 2},
                           .infer = infer_matmul,
                           .lower = lower_matmul,
                           .along = matmul_along,
                           .is_costly = true,
                           .gradient = matmul_gradient,
                           .weights = matmul_weights},
                          {.name = "Gemm",
                           .inputs = {2, 3},
                           .infer = infer_gemm,
                           .lower = lower_gemm,
                           .along = gemm_along,
                           .attributes = "alpha beta transA transB",
                           .is_costly = true,
                           .gradient = gemm_gradient,
                           .weights = matmul_weights}};

}  // namespace

Value batched_matmul(Value a, Value b) {
  while (a.rank() < b.rank()) a = unsqueezed(a, 0);
  while (b.rank() < a.rank()) b = unsqueezed(b, 0);
  const int64_t last = a.rank() - 1;
  return contraction(unsqueezed(a, last), unsqueezed(moved_axis(b, last, last - 1), last - 1), 1);
}

Dims matmul_shape(InferenceContext& context, size_t a, size_t b) {
  context.need_at_least(std::min(context.rank(a), context.rank(b)), 1, "the rank");
  const Dims& left = context.shape(a);
  const Dims& right = context.shape(b);
  const auto leading = [](const Dims& shape) {
    return Dims(shape.begin(), shape.end() - std::min<int64_t>(std::ssize(shape), 2));
  };
  context.same(left.back(), right.size() == 1 ? right[0] : right.end()[-2], "the summed sizes");
  Dims shape = context.broadcast(leading(left), leading(right));
  if (left.size() > 1) shape.push_back(left.end()[-2]);
  if (right.size() > 1) shape.push_back(right.back());
  return shape;
}

AxisEffect matmul_effect(InferenceContext& context, size_t input, size_t other, const AxisPlace& place) {
  const int64_t rank = std::ssize(*context.outputs[0].shape);
  const int64_t from_end = context.rank(input) - place.axis;
  const int64_t summed = input > other && context.rank(input) > 1 ? 2 : 1;
  // A vector on the other side takes an axis out of the result.
  const bool is_shifted = context.rank(other) == 1 && from_end > 1;
  return apart_if(from_end != summed, place.moved_to(rank - from_end + (is_shifted ? 1 : 0)));
}

Ops matmul_ops() { return kMatMul; }

}  // namespace rondel::ops
