// RingBuffer, the memory of one ring of a stream (see ops/rings.cc).
//
// Frames are read in place, so the start of the live frames advances at each step. They are copied back to
// the front once it has advanced by at least their number, which costs at most one copy for each new frame.
#pragma once

#include "causal/conversion.h"
#include "runtime/slot.h"

namespace rondel {

class RingBuffer {
 public:
  RingBuffer(const causal::Ring& ring, int64_t memory_limit);

  int64_t held() const { return held_; }
  // Takes the memory for steps with this many frames, of which `held` are old.
  void reserve(int64_t held, int64_t frames);
  // The ring as a step's argument, with room for `frames` in all. Without `makes_room` it has no data.
  TensorView argument(int64_t frames, bool makes_room);
  // Keeps the newest `held` frames of that argument.
  void keep(int64_t held) {
    head_ += frames_ - held;
    held_ = held;
  }

  // The frames that it holds, as one dense tensor, which lasts until the next call. Writing to it needs
  // `assign`.
  TensorView contents();
  // The axis of `contents` that the frames are along.
  int64_t time_axis() const { return has_time_last_ ? std::ssize(shape_) - 1 : 0; }
  // Replaces the frames by `held` others, which lie as in `contents`, or by zeros if `frames` is null.
  void assign(const void* frames, int64_t held);
  int64_t frame_bytes() const { return rows_ * item_bytes_; }

 private:
  std::byte* row(int64_t index) const { return memory_.data + (index * capacity_ + head_) * item_bytes_; }
  int64_t most_head(int64_t held) const;

  DType dtype_;
  bool has_time_last_;
  int64_t rows_;        // 1, unless time is last
  int64_t item_bytes_;  // of a frame, in each row
  int64_t memory_limit_;
  Shape shape_;
  Slot memory_;
  Slot dense_;            // for `contents`, if there are several rows
  int64_t capacity_ = 0;  // these four are in frames
  int64_t head_ = 0;
  int64_t held_ = 0;
  int64_t frames_ = 0;
};

}  // namespace rondel
