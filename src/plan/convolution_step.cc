#include "plan/convolution_step.h"

#include "plan/map.h"
#include "threading/cancellation.h"

namespace rondel::plan {

ConvolutionStep::ConvolutionStep(const Value& y, const Value& scratch, const Values& read,
                                 const Sliding& sliding, int64_t row_grain)
    : Step({y, scratch}, read), row_grain_(row_grain) {
  if (sliding.axes.empty()) return;
  images_ = y.shape[0];
  rows_ = y.shape[2];
  row_size_ = y.shape[1] * y.numel_of(3, y.rank());
  const ConvAxis& axis = sliding.axes[0];
  const bool is_pool = read.size() == 1 && axis.kernel.is_number() && axis.pad.is_number();
  if (is_pool && axis.pad == 0 && (axis.kernel - 1) * axis.dilation < axis.stride) pool_stride_ = axis.stride;
}

void ConvolutionStep::take_pool(ConvolutionStep& pool, Buffer& result) {
  const Value& y = operands[0];
  const Value& x = pool.operands[2];
  if (pool.pool_stride_ == 0 || x.buffer != &result || x.offset != 0 || x.shape != y.shape ||
      !lie_alike(x, y))
    return;

  constexpr int64_t band_floats = 32 << 10;
  const Size row_size = y.shape[1] * y.numel_of(3, y.rank());
  const Size band_rows = (band_floats / (row_size * pool.pool_stride_ * row_grain_) + 1) * row_grain_;
  band_rows_ = band_rows;
  result.nbytes = min(band_rows * pool.pool_stride_, y.shape[2]) * row_size * int64_t{sizeof(float)} *
                  y.builder().threads();
  result.is_band = true;
  if (y.buffer != &result) y.buffer->parent = &result;
  y.buffer->is_band = true;
  pool_ = &pool;
  pool.is_fused = true;
}

void ConvolutionStep::run_rows(const Frame& frame, int64_t image, Interval rows) const {
  if (rows.empty()) return;
  compute_rows(frame, image, rows);
  const int64_t first = image * frame[rows_];
  if (epilogue != nullptr)
    epilogue->run_on(frame, {(first + rows.begin) * frame[row_size_], (first + rows.end) * frame[row_size_]});
}

void ConvolutionStep::run(const Frame& frame) const {
  if (pool_ == nullptr) return run_share(frame);
  const WorkerContext& workers = frame.workers;
  const int64_t stride = pool_->pool_stride_;
  const int64_t height = frame[pool_->rows_];
  const int64_t room = std::min(frame[band_rows_] * stride, frame[rows_]);  // the rows in a worker's band
  const int64_t pieces =
      round_up(ceil_div(height, frame[band_rows_]), frame[images_] % workers.size == 0 ? 1 : workers.size);
  const Interval bands = workers.share(frame[images_] * pieces);
  Frame shifted = frame;
  PollTimer poll;
  for (int64_t band = bands.begin; band < bands.end; ++band) {
    const int64_t image = band / pieces;
    const Interval pooled = Interval{0, height}.piece(band % pieces, pieces, row_grain_);
    const Interval rows = Interval{pooled.begin * stride, pooled.end * stride}.below(frame[rows_]);
    shifted.band_shift = (workers.rank * room - (image * frame[rows_] + rows.begin)) * frame[row_size_] *
                         int64_t{sizeof(float)};
    run_rows(shifted, image, rows);
    pool_->run_rows(shifted, image, pooled);
    if (poll.is_due(frame[cost.flops] / (frame[images_] * pieces)) && poll_cancellation()) return;
  }
}

}  // namespace rondel::plan
