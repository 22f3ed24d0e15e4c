// How a caller's batch (padded, batch-first or packed) maps to the packed order that back ends take.
#pragma once

#include <cstdint>
#include <vector>

#include "backend/layer.h"
#include "rnn/config.h"
#include "rondel/rnn.h"

namespace rondel {

// For each of `rows` rows, the row that it comes from, or -1 for zeros. An empty index keeps
// the rows in order.
struct RowMap {
  int64_t rows = 0;
  std::vector<int64_t> index = {};
};

// The maps from the caller's order to packed order, and back.
struct Reordering {
  RowMap to_packed;
  RowMap to_callers;
};

class Batch {
 public:
  // Checks everything in `input` against the configuration and the weights' place.
  Batch(const RnnConfig& config, const RnnInput& input, Place place);

  Place place() const { return place_; }
  Schedule schedule() const { return {live_steps_, size_, starts_.empty() ? nullptr : starts_.data()}; }

  // Whether the caller's rows are already in packed order, and so can be used in place.
  bool in_order() const { return in_order_; }

  const Reordering& rows() const { return rows_; }    // of x and y
  const Reordering& state() const { return state_; }  // of h and c, as [units * batch] rows
  // [batch] the caller's index of each sequence, longest first; null if they are in the same order.
  const int64_t* order() const { return order_.empty() ? nullptr : order_.data(); }
  // Maps each row in packed order to the row of its sequence's next step, or to -1 at the last step.
  RowMap next_steps() const;

  // The shapes of the caller's tensors. A sequence tensor has the shape of x, with `features` last.
  Shape sequence_shape(int64_t features) const;
  Shape h_shape() const;
  Shape c_shape() const;
  Shape c_sequence_shape() const;

  // Checks a caller's y, h and c, or their gradients; `prefix` is added to their names.
  void check(std::string_view prefix, std::string_view name, const Tensor& sequence, int64_t features,
             const Tensor& h, const Tensor& c) const;
  void check_c_sequence(std::string_view name, const Tensor& tensor) const;

 private:
  void use_lengths(const std::vector<int64_t>& lengths);
  void use_packing(const RnnPacking& packing, int64_t rows);
  void map_rows(int64_t callers_rows);

  const RnnConfig& config_;
  Place place_;
  bool returns_c_sequence_;
  int64_t units_;
  Shape x_shape_;
  int64_t size_ = 0;             // sequences
  int64_t steps_ = 0;            // with padding
  int64_t live_steps_ = 0;       // of the longest sequence
  std::vector<int64_t> starts_;  // as in Schedule
  std::vector<int64_t> order_;   // the caller's index of each sequence; empty if already in order
  bool in_order_ = true;
  Reordering rows_;
  Reordering state_;
};

}  // namespace rondel
