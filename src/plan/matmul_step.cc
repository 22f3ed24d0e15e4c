#include "plan/matmul_step.h"

#include <algorithm>

#include "plan/map.h"
#include "plan/operations.h"
#include "threading/cancellation.h"

namespace rondel::plan {
namespace {

constexpr int64_t kWeightsInCache = 128 << 10;

class PackStep : public Step {
 public:
  PackStep(const Value& packed, const Value& matrices, Shape shape, bool is_transposed)
      : Step({packed}, {matrices}), shape_(std::move(shape)), is_transposed_(is_transposed) {}

  void run(const Frame& frame) const override {
    pack_matrices(kernels_, shape_, at(frame, 1), is_transposed_, at(frame, 0));
  }

 private:
  Shape shape_;
  bool is_transposed_;
};

// [batch, groups, rows, columns] as [groups, batch * rows, columns], with unit stride along the columns.
Value with_batch_in_rows(const Value& x) {
  const Value rows = reshaped(permuted(x, {1, 0, 2, 3}), {x.shape[1], x.shape[0] * x.shape[2], x.shape[3]});
  return rows.shape[2] > 1 && rows.strides[2] != 1 ? dense(rows) : rows;
}

}  // namespace

Value packed_in_each_run(const Value& matrices) {
  Builder& builder = matrices.builder();
  const Shape shape = fixed(matrices.shape);
  const Value transposed = permuted(matrices, {0, 2, 1});
  const bool is_transposed = !matrices.is_dense() && transposed.is_dense();
  Value packed = builder.allocate(
      DType::float32, {shape[0], builder.backend().graph->packed_size(shape[1], shape[2], Precision::ieee)});
  builder.emit<PackStep>(packed, is_transposed ? transposed : dense(matrices), shape, is_transposed);
  return packed;
}

MatMulStep::MatMulStep(const Value& out, const Value& left, const Value& right, const Value& packed,
                       const Value& bias, Precision precision)
    : Step({out}, {left, packed ? packed : right}),
      planned_depth_(right.shape[1]),
      groups_(out.shape[0]),
      rows_(out.shape[1]),
      depth_(right.shape[1]),
      columns_(right.shape[2]),
      is_transposed_(right.shape[2] > 1 && right.strides[2] != 1),
      // In a loop, workers that keep to their own rows pass nothing between their caches.
      rows_per_worker_(out.builder().depth() > 0 && right.numel().example() <= kWeightsInCache ? 4 : 24),
      precision_(precision),
      out_{out.strides[0], out.strides[1]},
      left_{left.strides[0], left.strides[1]} {
  if (packed) {
    read_packed(packed);
  } else {
    right_ = {right.strides[0], right.strides[is_transposed_ ? 2 : 1]};
  }
  if (bias) operands.push_back(bias);
  estimate.cost.flops = out.shape[1] * right.numel() * 2;
  constexpr int64_t rows_to_read_weights = 3;
  share_out((out.shape[1] + rows_to_read_weights) * right.numel(),
            max(out.shape[1], right.shape[2] / kColumnGrain));
}

void MatMulStep::read_packed(const Value& packed) {
  right_ = {kernels_.packed_size(planned_depth_.fixed(), operands[kOut].shape[2].fixed(), precision_), 0};
  operands[kRight] = packed;
  is_packed_ = true;
}

void MatMulStep::pack_right() {
  if (!is_packed_ && std::ranges::all_of(operands[kRight].shape, &Size::is_number))
    read_packed(packed_in_each_run(operands[kRight]));
}

void MatMulStep::emit_batched(const Values& batched) const {
  const Value& out = batched[kOut];
  if (!is_packed_)
    return copy_into(
        out, contraction(unsqueezed(batched[kLeft], 3), unsqueezed(moved_axis(batched[kRight], 3, 2), 2), 1));
  const Value left = with_batch_in_rows(batched[kLeft]);
  const Value rows =
      out.builder().allocate(out.dtype, {left.shape[0], left.shape[1], out.shape[3]}, {1, 0, 2});
  const Value sizes_only{nullptr, out.dtype, {left.shape[0], left.shape[2], out.shape[3]}, {0, 0, 1}};
  out.builder().emit<MatMulStep>(rows, left, sizes_only, operands[kRight],
                                 operands.size() > kBias ? operands[kBias] : Value(), precision_);
  copy_into(out, permuted(reshaped(rows, picked(out.shape, {1, 0, 2, 3})), {1, 0, 2, 3}));
}

Value MatMulStep::summed(const Value& lefts, const Value& rights) {
  const Value a = unsqueezed(permuted(lefts, {1, 2, 0, 3}), 2);
  const Value b = unsqueezed(permuted(rights, {1, 3, 0, 2}), 1);
  // The first operand has to be transposed, so it is the smaller one. That changes no bit.
  return a.shape[1].example() <= b.shape[2].example() ? contraction(a, b, 2) : contraction(b, a, 2);
}

void MatMulStep::run(const Frame& frame) const {
  const WorkerContext& workers = frame.workers;
  const int64_t groups = frame[groups_];
  const int64_t height = frame[rows_];
  const int64_t width = frame[columns_];
  const int64_t out_stride = frame[out_.row];
  const int64_t left_stride = frame[left_.row];
  RightMatrix right{frame[depth_], width, {nullptr, frame[right_.row]}, is_transposed_, nullptr, precision_};
  const bool by_rows = height >= rows_per_worker_ * workers.size || width < kColumnGrain * workers.size;
  const Interval rows = by_rows ? workers.share(height) : Interval{0, height};
  const Interval columns = by_rows ? Interval{0, width} : workers.share(width, kColumnGrain);
  // A block of results stays in L1 for the epilogue, unless it takes more rows to repay reading the
  // weights.
  const bool is_large = groups * right.depth * width > (4 << 10);
  const int64_t repaying = !is_large ? 12 : epilogue == nullptr && !is_packed_ ? 192 : 96;
  const int64_t block =
      height <= repaying ? repaying : std::max(repaying, (4 << 10) / (groups * width) / 6 * 6);
  const bool rows_are_whole = columns.size() == width && out_stride == groups * width;
  PollTimer poll;
  for (int64_t first = rows.begin; first < rows.end; first += block) {
    const int64_t count = std::min(block, rows.end - first);
    for (int64_t g = 0; g < groups; ++g) {
      (is_packed_ ? right.packed : right.source.data) = at(frame, 2) + g * frame[right_.group];
      const int64_t start = g * frame[out_.group] + first * out_stride;
      kernels_.multiply({at(frame, 1) + g * frame[left_.group] + first * left_stride, left_stride}, count,
                        right, addresses.size() > 3 ? at(frame, 3) : nullptr,
                        {at(frame, 0) + start, out_stride}, columns);
      if (poll.is_due(count * right.depth * width) && poll_cancellation()) return;
      if (epilogue == nullptr || rows_are_whole) continue;
      const int64_t joined = columns.size() == out_stride ? count : 1;
      for (int64_t row = 0; row < count; row += joined) {
        const int64_t begin = start + row * out_stride + columns.begin;
        epilogue->run_on(frame, {begin, begin + joined * columns.size()});
      }
    }
    if (epilogue != nullptr && rows_are_whole)
      epilogue->run_on(frame, {first * out_stride, (first + count) * out_stride});
  }
}

}  // namespace rondel::plan
