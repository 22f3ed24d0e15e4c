#include "rnn/batch.h"

#include <numeric>
#include <string>

#include "rnn/config.h"

namespace rondel {

Batch::Batch(const RnnConfig& config, const RnnInput& input, DType dtype)
    : config_(config), dtype_(dtype), units_(unit_count(config)), x_shape_(input.x.shape()) {
  if (!input.x.defined()) fail_in(config, "x is missing");
  if (input.packing && input.lengths)
    fail_in(config, "both lengths and packing are given, expected at most one");
  if (x_shape_.size() != (input.packing ? 2 : 3)) {
    const char* const leading = input.packing ? "rows" : config.batch_first ? "batch, steps" : "steps, batch";
    fail_in(config, "x has shape ", bracketed(x_shape_), ", expected [", leading, ", ", config.input_size,
            "]");
  }
  if (x_shape_.back() != config.input_size) {
    fail_in(config, "x has ", x_shape_.back(), " features, the weights expect ", config.input_size);
  }
  if (input.packing) {
    use_packing(*input.packing, x_shape_[0]);
  } else {
    steps_ = x_shape_[config.batch_first ? 1 : 0];
    size_ = x_shape_[config.batch_first ? 0 : 1];
    live_steps_ = size_ == 0 ? 0 : steps_;
    in_order_ = !config.batch_first || steps_ == 1 || size_ == 1;
    if (input.lengths) use_lengths(*input.lengths);
  }
  // No buffer takes more than a few dozen bytes for each of these values, so no size can overflow later.
  const double values =
      static_cast<double>(tape_shape()[0] + size_) * static_cast<double>(tape_width(config));
  if (values > 0x1p52)
    fail_in(config, "x has shape ", bracketed(x_shape_), ", which no memory could hold the work for");
  check("", "x", input.x, config.input_size, input.h, input.c);
  if (input.random.offset % 4 != 0) {
    fail_in(config, "random.offset is ", input.random.offset, ", expected a multiple of 4");
  }
}

void Batch::use_lengths(const std::vector<int64_t>& lengths) {
  if (std::ssize(lengths) != size_)
    fail_in(config_, "lengths has ", lengths.size(), " values, x has a batch of ", size_);
  for (int64_t row = 0; row < size_; ++row) {
    if (lengths[row] < 0 || lengths[row] > steps_) {
      fail_in(config_, "lengths[", row, "] is ", lengths[row], ", expected 0 to ", steps_,
              ", the steps of x");
    }
  }
  if (std::all_of(lengths.begin(), lengths.end(), [&](int64_t length) { return length == steps_; })) return;

  in_order_ = false;
  order_.resize(size_);
  std::iota(order_.begin(), order_.end(), 0);
  std::stable_sort(order_.begin(), order_.end(),
                   [&](int64_t a, int64_t b) { return lengths[a] > lengths[b]; });
  live_steps_ = lengths[order_.front()];
  starts_.assign(1, 0);
  for (int64_t step = 0, live = size_; step < live_steps_; ++step) {
    while (lengths[order_[live - 1]] <= step) --live;
    starts_.push_back(starts_.back() + live);
  }
}

void Batch::use_packing(const RnnPacking& packing, int64_t rows) {
  const std::vector<int64_t>& sizes = packing.batch_sizes;
  live_steps_ = steps_ = std::ssize(sizes);
  size_ = sizes.empty() ? 0 : sizes.front();
  starts_.assign(1, 0);
  for (int64_t step = 0; step < steps_; ++step) {
    const int64_t most = step == 0 ? rows : sizes[step - 1];
    if (sizes[step] < 1 || sizes[step] > most) {
      fail_in(config_, "batch_sizes[", step, "] is ", sizes[step], ", expected 1 to ", most,
              step == 0 ? ", the rows of x" : ", the size before it");
    }
    starts_.push_back(starts_.back() + sizes[step]);
  }
  if (starts_.back() != rows)
    fail_in(config_, "batch_sizes add up to ", starts_.back(), ", x has ", rows, " rows");

  order_ = packing.sorted_indices;
  if (order_.empty()) return;
  if (std::ssize(order_) != size_) {
    fail_in(config_, "sorted_indices has ", order_.size(), " values, batch_sizes[0] is ", size_);
  }
  std::vector<bool> seen(size_);
  for (int64_t i = 0; i < size_; ++i) {
    if (order_[i] < 0 || order_[i] >= size_ || seen[order_[i]]) {
      fail_in(config_, "sorted_indices[", i, "] is ", order_[i], ", expected each of 0 to ", size_ - 1,
              " once");
    }
    seen[order_[i]] = true;
  }
}

Shape Batch::sequence_shape(int64_t features) const {
  Shape shape = x_shape_;
  shape.back() = features;
  return shape;
}

Shape Batch::h_shape() const { return {units_, size_, config_.state_size()}; }
Shape Batch::c_shape() const { return {units_, size_, config_.hidden_size}; }

// By the rows of x with their padding, so that the size does not depend on the values of `lengths`.
Shape Batch::tape_shape() const {
  return {x_shape_.size() == 2 ? x_shape_[0] : steps_ * size_, tape_width(config_)};
}

void Batch::check(std::string_view prefix, std::string_view name, const Tensor& sequence, int64_t features,
                  const Tensor& h, const Tensor& c) const {
  const auto named = [&](std::string_view field) { return std::string(prefix).append(field); };
  check_tensor(config_, named(name), sequence, sequence_shape(features), dtype_);
  check_tensor(config_, named("h"), h, h_shape(), dtype_);
  if (c.defined() && config_.mode != RnnMode::LSTM)
    fail_in(config_, named("c"), " is given, but only an LSTM has one");
  check_tensor(config_, named("c"), c, c_shape(), dtype_);
}

}  // namespace rondel
