#include "rnn/batch.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "rnn/config.h"
#include "rnn/packing.h"

namespace rondel {
namespace {

// The axes of x before its features, for messages.
const char* leading_axis_names(const RnnConfig& config, const RnnInput& input) {
  if (input.packing) return "rows";
  return config.batch_first ? "batch, steps" : "steps, batch";
}

}  // namespace

Batch::Batch(const RnnConfig& config, const RnnInput& input, Place place)
    : config_(config),
      place_(place),
      returns_c_sequence_(input.return_c_sequence),
      units_(unit_count(config)),
      x_shape_(input.x.shape()) {
  if (!input.x.defined()) fail_in(config, "x is missing");
  if (input.packing && input.lengths)
    fail_in(config, "both lengths and packing are given, expected at most one");
  if (x_shape_.size() != (input.packing ? 2 : 3)) {
    fail_in(config, "x has shape ", bracketed(x_shape_), ", expected [", leading_axis_names(config, input),
            ", ", config.input_size, "]");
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
  // No buffer takes more than a few dozen bytes for each value counted here, so this check rules out any
  // later overflow of a size.
  const int64_t callers_rows = input.packing ? x_shape_[0] : steps_ * size_;
  const double values = static_cast<double>(callers_rows + size_) * static_cast<double>(tape_width(config));
  if (values > 0x1p52)
    fail_in(config, "x has shape ", bracketed(x_shape_), ", which no memory could hold the work for");
  check("", "x", input.x, config.input_size, input.h, input.c);
  if (input.random.offset % 4 != 0) {
    fail_in(config, "random.offset is ", input.random.offset, ", expected a multiple of 4");
  }
  if (input.resets.defined()) {
    check_tensor(config, "resets", input.resets, {x_shape_.begin(), x_shape_.end() - 1},
                 {DType::bool_, place.device});
  }
  if (returns_c_sequence_ && !has_c(config.mode))
    fail_in(config, "return_c_sequence is set, but only an LSTM has c");
  map_rows(callers_rows);
}

void Batch::map_rows(int64_t callers_rows) {
  const Schedule packed = schedule();
  rows_ = {{packed.rows()}, {callers_rows}};
  state_ = {{units_ * size_}, {units_ * size_}};
  // source_of(add) calls add(caller's row) for each packed row in turn.
  const auto fill = [](Reordering& both, const auto& source_of) {
    both.to_packed.index.reserve(both.to_packed.rows);
    both.to_callers.index.assign(both.to_callers.rows, -1);
    source_of([&](int64_t row) {
      both.to_callers.index[row] = std::ssize(both.to_packed.index);
      both.to_packed.index.push_back(row);
    });
  };
  if (!order_.empty()) {
    fill(state_, [&](const auto& add) {
      for (int64_t unit = 0; unit < units_; ++unit) {
        for (const int64_t sequence : order_) add(unit * size_ + sequence);
      }
    });
  }
  if (in_order_) return;
  fill(rows_, [&](const auto& add) {
    for_each_row(packed, false, [&](int64_t step, int64_t sequence, int64_t /*row*/) {
      const int64_t index = order_.empty() ? sequence : order_[sequence];
      add(config_.batch_first ? index * steps_ + step : step * size_ + index);
    });
  });
}

RowMap Batch::next_steps() const {
  const Schedule packed = schedule();
  RowMap map{packed.rows(), std::vector<int64_t>(packed.rows(), -1)};
  for (int64_t step = 1; step < live_steps_; ++step) {
    const auto first = map.index.begin() + packed.start(step - 1);
    std::iota(first, first + packed.live(step), packed.start(step));
  }
  return map;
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
  live_steps_ = std::ranges::max(lengths);
  order_.resize(size_);
  starts_.resize(live_steps_ + 1);
  sort_by_length(lengths, live_steps_, order_.data(), starts_.data());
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

Shape Batch::c_sequence_shape() const { return sequence_shape(config_.directions() * config_.hidden_size); }

void Batch::check_c_sequence(std::string_view name, const Tensor& tensor) const {
  if (!tensor.defined()) return;
  if (!returns_c_sequence_) fail_in(config_, name, " is given, expected return_c_sequence in the input");
  check_tensor(config_, name, tensor, c_sequence_shape(), place_);
}

void Batch::check(std::string_view prefix, std::string_view name, const Tensor& sequence, int64_t features,
                  const Tensor& h, const Tensor& c) const {
  const auto named = [&](std::string_view field) { return std::string(prefix).append(field); };
  check_tensor(config_, named(name), sequence, sequence_shape(features), place_);
  check_tensor(config_, named("h"), h, h_shape(), place_);
  if (c.defined() && !has_c(config_.mode))
    fail_in(config_, named("c"), " is given, but only an LSTM has one");
  check_tensor(config_, named("c"), c, c_shape(), place_);
}

}  // namespace rondel
