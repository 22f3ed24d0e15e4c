// How a caller's batch (padded, batch-first or packed) maps to the packed order that back ends take.
#pragma once

#include <cstdint>
#include <vector>

#include "backend/layer.h"
#include "rnn/config.h"
#include "rondel/rnn.h"

namespace rondel {

// For each of `rows` rows, the row that it comes from, or -1 for zeros. No index means the same order.
struct RowMap {
  int64_t rows = 0;
  std::vector<int64_t> index = {};
};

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

  // The caller's rows are already in packed order, and can be used where they lie.
  bool in_order() const { return in_order_; }

  const Reordering& rows() const { return rows_; }    // of x and y
  const Reordering& state() const { return state_; }  // of h and c, as [units * batch] rows
  // Within packed order: for each row, the next step of its sequence.
  RowMap next_steps() const;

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
  std::vector<int64_t> order_;   // the caller's index of each sequence; empty if the same
  bool in_order_ = true;
  Reordering rows_;
  Reordering state_;
};

}  // namespace rondel
