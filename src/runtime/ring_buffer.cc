#include "runtime/ring_buffer.h"

#include <cstring>

namespace rondel {

RingBuffer::RingBuffer(const causal::Ring& ring, int64_t memory_limit)
    : dtype_(ring.dtype),
      has_time_last_(ring.has_time_last),
      rows_(has_time_last_ ? plan::product_of(ring.frame_shape) : 1),
      item_bytes_(item_size(dtype_) * (has_time_last_ ? 1 : plan::product_of(ring.frame_shape))),
      memory_limit_(memory_limit),
      shape_(ring.frame_shape) {
  shape_.insert(has_time_last_ ? shape_.end() : shape_.begin(), 0);
  reserve(0, 0);
}

// How far the live frames may advance before they are copied to the front. With time last that is a memcpy
// for each row, so it is put off for at least 128 frames.
int64_t RingBuffer::most_head(int64_t held) const {
  return std::max<int64_t>(held, has_time_last_ ? 128 : 0);
}

void RingBuffer::reserve(int64_t held, int64_t frames) {
  const int64_t needed = most_head(held) + frames;
  if (rows_ > 1) dense_.reserve(checked_multiply(held, frame_bytes()));
  if (needed <= capacity_ && memory_.data != nullptr) return;
  // Rows that are an odd number of cache lines long do not compete for the same lines of the cache.
  const int64_t wanted = std::max(needed, capacity_ + capacity_ / 4);
  const int64_t capacity = has_time_last_ ? round_up(wanted, 32) + 16 : wanted;
  // With time last, `argument` gives a view of whole rows that starts at `head_`, and so ends past the last
  // row. A spare row keeps that view inside the memory.
  const int64_t nbytes =
      checked_multiply(checked_multiply(rows_ + (has_time_last_ ? 1 : 0), capacity), item_bytes_);
  if (nbytes > memory_limit_)
    fail("the stream's state needs more than the memory limit of ", memory_limit_, " bytes");
  Slot larger;
  larger.reserve(nbytes);
  for (int64_t k = 0; held_ > 0 && k < rows_; ++k)
    std::copy_n(row(k), held_ * item_bytes_, larger.data + k * capacity * item_bytes_);
  memory_ = std::move(larger);
  capacity_ = capacity;
  head_ = 0;
}

TensorView RingBuffer::argument(int64_t frames, bool makes_room) {
  if (makes_room && head_ > 0 && head_ >= most_head(held_)) {
    for (int64_t k = 0; k < rows_; ++k)
      std::memcpy(row(k) - head_ * item_bytes_, row(k), held_ * item_bytes_);
    head_ = 0;
  }
  if (makes_room && head_ + frames > capacity_) reserve(held_, frames);
  frames_ = frames;
  shape_[time_axis()] = has_time_last_ ? capacity_ : frames;
  return {makes_room ? row(0) : nullptr, dtype_, shape_};
}

TensorView RingBuffer::contents() {
  shape_[time_axis()] = held_;
  if (rows_ == 1) return {row(0), dtype_, shape_};
  dense_.reserve(held_ * frame_bytes());
  for (int64_t k = 0; k < rows_; ++k)
    std::copy_n(row(k), held_ * item_bytes_, dense_.data + k * held_ * item_bytes_);
  return {dense_.data, dtype_, shape_};
}

void RingBuffer::assign(const void* frames, int64_t held) {
  if (held > capacity_) reserve(held, held);
  head_ = 0;
  held_ = held;
  const int64_t nbytes = held * item_bytes_;
  for (int64_t k = 0; nbytes > 0 && k < rows_; ++k)
    frames == nullptr ? std::memset(row(k), 0, nbytes)
                      : std::memmove(row(k), static_cast<const std::byte*>(frames) + k * nbytes, nbytes);
}

}  // namespace rondel
