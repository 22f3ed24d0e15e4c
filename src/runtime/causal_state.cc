// Resetting, saving and restoring the state of a CausalStream: its position, its rings, and the last values
// of the inputs that have no time axis, which the end of the clip needs.
#include "runtime/batching.h"
#include "runtime/causal_stream.h"
#include "runtime/state_bytes.h"

namespace rondel {

void CausalStream::reset_state() {
  is_fresh_ = true;
  if (!has_started_) return;
  position_ = first_position_;
  for (Buffer& buffer : buffers_)
    buffer.memory.assign(buffer.first.raw_data(), buffer.first.shape()[buffer.memory.time_axis()]);
}

void CausalStream::reset_row(int64_t row) {
  if (row < 0) fail("reset: the row is ", row, ", expected 0 or more");
  if (is_fresh_) return;
  const causal::Conversion& plan = conversion();
  if (first_position_ != 0) fail("reset: a row's first state depends on an input; use a stream for each row");
  if (plan.repetition.period > 1 || plan.repetition.start > 0 || plan.reads_position)
    fail("reset: the model has strides or a delay, so its rows start together; use a stream for each row");

  // The arguments of a step of one frame.
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (input_axes_[i] >= 0) (row_shapes_[i] = last_inputs_[i].shape)[input_axes_[i]] = 1;
    arguments[input_places[i]] = {nullptr, inputs[i].dtype,
                                  input_axes_[i] < 0 ? last_inputs_[i].shape : row_shapes_[i]};
  }
  schedule_sizes(position_, 1);
  const Batching& batch = rows_of(*this, row);
  for (size_t k = 0; k < buffers_.size(); ++k) {
    RingBuffer& ring = buffers_[k].memory;
    const TensorView frames = ring.contents();
    copy_row(buffers_[k].first.raw_data(), frames, batch.input_axes[ring_argument(k)], row, batch.rows);
    ring.assign(frames.data, ring.held());
  }
}

std::span<const TensorView> CausalStream::state_views() {
  if (!has_started_) return {};
  header_[0] = position_;
  auto view = state_views_.begin();
  *view++ = {header_.data(), DType::int64, {&header_size_, 1}};
  for (Buffer& buffer : buffers_) *view++ = buffer.memory.contents();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (input_axes_[i] < 0) *view++ = last_inputs_[i].view();
  }
  return state_views_;
}

int64_t CausalStream::most_state_bytes() {
  int64_t nbytes = 0;
  for (const TensorView& view : state_views()) nbytes += view.nbytes();
  for (size_t k = 0; has_started_ && k < buffers_.size(); ++k)
    nbytes += (most_held(k) - buffers_[k].memory.held()) * buffers_[k].memory.frame_bytes();
  return nbytes;
}

void CausalStream::restore(std::span<const TensorView> state) {
  if (state[0].dtype != DType::int64) StateReader::refuse();
  StateReader header{{static_cast<const std::byte*>(state[0].data), static_cast<size_t>(state[0].nbytes())}};
  const int64_t position = header.number(kNotStarted, int64_t{1} << 48);

  // A state with other sizes is tried on another stream first, so that an error leaves this one as it is.
  if (!has_started_ || !std::ranges::equal(header.rest, std::as_bytes(std::span(header_).subspan(1)))) {
    std::vector<Shape> shapes;
    for (const Port& port : inputs) {
      Shape& shape = shapes.emplace_back(header.number(0, kMaxRank));
      for (int64_t& size : shape) size = header.number(0, INT64_MAX);
      check_input(port, port.dtype, shape);
    }
    CausalStream other(model, streaming,
                       {.threads = settings.threads, .precision = settings.precision.forced});
    for (CausalStream* const stream : {&other, this}) {
      stream->convert(shapes);
      stream->start();
      stream->restore_at(position, state);
    }
    return;
  }
  restore_at(position, state);
}

void CausalStream::restore_at(int64_t position, std::span<const TensorView> state) {
  const std::span<const TensorView> own = state_views();
  if (state.size() != own.size()) StateReader::refuse();
  for (size_t k = 1; k < own.size(); ++k) {
    bool fits = state[k].dtype == own[k].dtype && state[k].shape.size() == own[k].shape.size();
    for (int64_t axis = 0; fits && axis < std::ssize(own[k].shape); ++axis) {
      const bool counts_frames = k <= buffers_.size() && axis == buffers_[k - 1].memory.time_axis();
      fits = state[k].shape[axis] == (counts_frames ? held_at(k - 1, position) : own[k].shape[axis]);
    }
    if (!fits) fail("the state ", excerpt(state_ports[k].name), " is not one that this stream can have");
  }
  for (size_t k = 0; k < buffers_.size(); ++k)
    buffers_[k].memory.assign(state[k + 1].data, held_at(k, position));
  for (size_t k = buffers_.size() + 1; k < own.size(); ++k)
    std::copy_n(static_cast<const std::byte*>(state[k].data), state[k].nbytes(),
                static_cast<std::byte*>(const_cast<void*>(own[k].data)));
  position_ = position;
  is_fresh_ = false;
}

}  // namespace rondel
