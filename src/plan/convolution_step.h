// What convolutions and pools share: a step that can compute any band of rows of its output.
//
// Rows are the positions along the first spatial axis. A convolution that is followed by a pool computes a
// few rows at a time, into a buffer that stays in cache, and pools them at once. Its full output never
// exists.
#pragma once

#include "plan/convolution.h"

namespace rondel::plan {

// Writes y, with its channels last, and working memory. Reads x, and then any weights and bias.
class ConvolutionStep : public Step {
 public:
  bool takes_epilogue() const final { return true; }
  void run(const Frame& frame) const final;

  // Runs `pool` as part of this step, if it is a pool of `result` whose windows share no rows. `result` is
  // the buffer that this step or its epilogue writes, lies as y does, and has no other reader.
  void take_pool(ConvolutionStep& pool, Buffer& result);

 protected:
  // A band must start at a multiple of `row_grain`.
  ConvolutionStep(const Value& y, const Value& scratch, const Values& read, const Sliding& sliding,
                  int64_t row_grain);

  // Computes this worker's share of the output, and runs the epilogue on it.
  virtual void run_share(const Frame& frame) const = 0;
  // Computes some rows of one image.
  virtual void compute_rows(const Frame& frame, int64_t image, Interval rows) const = 0;

  BoundSize images_;
  BoundSize rows_;
  BoundSize row_size_;  // elements

 private:
  void run_rows(const Frame& frame, int64_t image, Interval rows) const;

  int64_t row_grain_;
  int64_t pool_stride_ = 0;  // in rows, if this step is a pool whose windows share no rows
  const ConvolutionStep* pool_ = nullptr;
  BoundSize band_rows_;  // of the pool's output
};

}  // namespace rondel::plan
