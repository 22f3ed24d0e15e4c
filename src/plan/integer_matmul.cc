// Exact matmuls of quantised values.
#include <algorithm>

#include "backend/precision.h"
#include "plan/map.h"
#include "plan/operations.h"
#include "threading/cancellation.h"

namespace rondel::plan {
namespace {

// Writes the sums [rows, columns]. Reads the left side, its zero point as int32, and the packed right side.
class IntegerMatMulStep : public Step {
 public:
  IntegerMatMulStep(const Value& out, const Value& left, const Value& zero, const Value& packed)
      : Step({out}, {left, zero, packed}),
        rows_(out.shape[0]),
        left_stride_(left.strides[0]),
        depth_(left.shape[1].fixed()),
        columns_(out.shape[1].fixed()),
        is_signed_(left.dtype == DType::int8) {
    estimate.cost.flops = out.numel() * depth_ * 2;
    share_out(out.numel() * depth_ / 2, out.shape[0] / 12);
  }

  bool takes_epilogue() const override { return true; }

  void run(const Frame& frame) const override {
    const Interval rows = frame.workers.share(frame[rows_], 6);
    const int64_t block = std::max<int64_t>(48, (4 << 10) / columns_ / 12 * 12);
    const Matrix<const uint8_t> left{at<uint8_t>(frame, 1), frame[left_stride_]};
    PollTimer poll;
    for (int64_t first = rows.begin; first < rows.end; first += block) {
      const int64_t count = std::min(block, rows.end - first);
      kernels_.multiply_integers({left.from(first), is_signed_, *at<int32_t>(frame, 2), count, depth_,
                                  columns_, at(frame, 3), at<int32_t>(frame, 0) + first * columns_});
      if (epilogue != nullptr) epilogue->run_on(frame, {first * columns_, (first + count) * columns_});
      if (poll.is_due(count * depth_ * columns_) && poll_cancellation()) return;
    }
  }

 private:
  BoundSize rows_;
  BoundSize left_stride_;
  int64_t depth_;
  int64_t columns_;
  bool is_signed_;
};

Value packed_integers(const Value& right, const Value& zero) {
  Builder& builder = right.builder();
  const GraphKernels& kernels = *builder.backend().graph;
  const Shape shape = fixed(right.shape);
  const std::string recipe = std::string("integers ").append(to_string(right.dtype));
  return builder.packed(
      recipe, {right, zero}, kernels.packed_size(shape[0], shape[1], Precision::int8), [&](float* packed) {
        const auto as_signed = [&](const Value& x, DType dtype) {
          const Value wide = cast_to(x, DType::float32);
          return builder.known(cast_to(right.dtype == DType::uint8 ? wide - like(wide, 128) : wide, dtype));
        };
        kernels.pack_integers(as_signed(right, DType::int8).data<int8_t>(),
                              as_signed(expanded(zero, {shape[1]}), DType::int32).data<int32_t>(), shape[0],
                              shape[1], packed);
      });
}

}  // namespace

Value integer_matmul(const Value& a, const Value& a_zero, const Value& b, const Value& b_zero) {
  const Size depth = b.shape[0];
  Sizes shape = a.shape;
  shape.back() = b.shape[1];
  if (a.numel() == 0 || b.numel() == 0) return filled(a.builder(), 0, {DType::int32, shape});
  if (depth > kMaxInt8Depth) {
    const Size half = depth / 2;
    const auto part = [&](Size begin, Size count) {
      return integer_matmul(sliced(a, a.rank() - 1, begin, count), a_zero, sliced(b, 0, begin, count),
                            b_zero);
    };
    return part(0, half) + part(half, depth - half);
  }
  Value left = reshaped(a, {a.numel_of(0, a.rank() - 1), depth});
  if (depth > 1 && left.strides[1] != 1) left = dense(left);
  const Value sums = a.builder().allocate(DType::int32, {left.shape[0], b.shape[1]});
  a.builder().emit<IntegerMatMulStep>(sums, left, cast_to(a_zero, DType::int32), packed_integers(b, b_zero));
  return reshaped(sums, shape);
}

}  // namespace rondel::plan
