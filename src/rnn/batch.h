// How a caller's batch (padded, batch-first or packed) maps to the packed order that back ends take.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "backend/layer.h"
#include "base/crew.h"
#include "rondel/rnn.h"

namespace rondel {

class Batch {
 public:
  // Checks everything in `input` against the configuration and the weights' dtype.
  Batch(const RnnConfig& config, const RnnInput& input, DType dtype);

  Schedule schedule() const { return {live_steps_, size_, starts_.empty() ? nullptr : starts_.data()}; }

  // The caller's rows are already in packed order, and can be used where they lie.
  bool in_order() const { return in_order_; }

  Shape sequence_shape(int64_t features) const;
  Shape h_shape() const;
  Shape c_shape() const;
  Shape tape_shape() const;

  // Checks a caller's y, h and c, or their gradients; `prefix` is added to their names.
  void check(std::string_view prefix, std::string_view name, const Tensor& sequence, int64_t features,
             const Tensor& h, const Tensor& c) const;

  // These copy the crew member's share of rows of `width` values. Padding is not read, and is set to zero.
  template <class T>
  void gather(const T* padded, int64_t width, T* packed, const Crew& crew) const {
    const Schedule steps = schedule();
    const Range mine = crew.share(live_steps_);
    for (int64_t step = mine.begin; step < mine.end; ++step) {
      for (int64_t sequence = 0; sequence < steps.live(step); ++sequence) {
        std::copy_n(padded + padded_row(step, sequence) * width, width,
                    packed + (steps.start(step) + sequence) * width);
      }
    }
  }

  template <class T>
  void scatter(const T* packed, int64_t width, T* padded, const Crew& crew) const {
    const Schedule steps = schedule();
    const Range mine = crew.share(size_ == 0 ? 0 : steps_);
    for (int64_t step = mine.begin; step < mine.end; ++step) {
      const int64_t live = step < live_steps_ ? steps.live(step) : 0;
      for (int64_t sequence = 0; sequence < size_; ++sequence) {
        T* const to = padded + padded_row(step, sequence) * width;
        if (sequence < live) {
          std::copy_n(packed + (steps.start(step) + sequence) * width, width, to);
        } else {
          std::fill_n(to, width, T(0));
        }
      }
    }
  }

  // A state of [units, batch, width], to packed order and back. No tensor reads as zeros.
  template <class T>
  void gather_state(const Tensor& state, int64_t width, T* sorted) const {
    const T* const from = state.data<T>();
    for (int64_t row = 0; row < units_ * size_; ++row) {
      if (from == nullptr) {
        std::fill_n(sorted + row * width, width, T(0));
      } else {
        std::copy_n(from + state_row(row) * width, width, sorted + row * width);
      }
    }
  }

  template <class T>
  void scatter_state(const T* sorted, int64_t width, const Tensor& state) const {
    T* const to = state.data<T>();
    if (to == nullptr) return;
    for (int64_t row = 0; row < units_ * size_; ++row) {
      std::copy_n(sorted + row * width, width, to + state_row(row) * width);
    }
  }

 private:
  void use_lengths(const std::vector<int64_t>& lengths);
  void use_packing(const RnnPacking& packing, int64_t rows);

  int64_t callers_index(int64_t sequence) const { return order_.empty() ? sequence : order_[sequence]; }
  int64_t padded_row(int64_t step, int64_t sequence) const {
    return config_.batch_first ? callers_index(sequence) * steps_ + step
                               : step * size_ + callers_index(sequence);
  }
  int64_t state_row(int64_t sorted_row) const {
    const int64_t sequence = sorted_row % size_;
    return sorted_row - sequence + callers_index(sequence);
  }

  const RnnConfig& config_;
  DType dtype_;
  int64_t units_;
  Shape x_shape_;
  int64_t size_ = 0;             // sequences
  int64_t steps_ = 0;            // with padding
  int64_t live_steps_ = 0;       // of the longest sequence
  std::vector<int64_t> starts_;  // as in Schedule
  std::vector<int64_t> order_;   // the caller's index of each sequence; empty if the same
  bool in_order_ = true;
};

}  // namespace rondel
