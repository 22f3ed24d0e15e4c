// Finding the batch of a stream's arguments, for stepping many streams at once and for resetting one row.
//
// An axis need not be a batch: it may be time, or a node may mix its rows. So a choice of batch axes is
// accepted only if the ops' axis rules keep its rows apart all the way to the outputs.
#pragma once

#include "runtime/stream_data.h"

namespace rondel {

struct Batching {
  // What it was found for.
  int64_t rows;               // in one stream
  std::vector<Shape> shapes;  // of that stream's arguments
  std::vector<plan::Axes> candidates;
  std::vector<std::byte> settings;  // the values of the small fixed inputs

  // An axis for each port, or -1 for an input that is the same for all. Both are empty if there is no batch.
  plan::Axes input_axes = {};
  plan::Axes output_axes = {};
  std::optional<Model> opened = {};  // the graph for any size of batch, if the stream's own fixes it
};

// The batching of the stream's current arguments, if they have that many rows.
std::shared_ptr<const Batching> batching_of(const StreamData& stream, int64_t rows);
// The batch that the stream's arguments hold themselves. Throws if there is none, or it lacks this row.
const Batching& rows_of(StreamData& stream, int64_t row);

// Copies one of the `rows` along an axis from a value of the same shape, or with null sets it to zero.
void copy_row(const std::byte* from, const TensorView& to, int64_t axis, int64_t row, int64_t rows);

}  // namespace rondel
