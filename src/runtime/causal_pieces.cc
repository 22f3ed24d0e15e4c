// A step of a CausalStream, which cuts a long block into pieces.
//
// Every ring holds the whole of a step's block, and an amp has dozens of rings: a song in one piece would
// take gigabytes. The results have the same bits however a clip is cut, so the caller sees one step.
#include "runtime/causal_stream.h"
#include "threading/cancellation.h"

namespace rondel {
namespace {

constexpr int64_t kRingBytesPerPiece = 4 << 20;
// Shorter pieces would make GEMMs too small, and longer ones save no time.
constexpr int64_t kShortestPiece = 256;
constexpr int64_t kLongestPiece = 1 << 16;

// Gives `slot` the dtype and shape of `like`, with this many frames along the axis.
void fit_frames(Slot& slot, const TensorView& like, int64_t axis, int64_t frames) {
  std::array<int64_t, kMaxRank> shape{};
  std::ranges::copy(like.shape, shape.begin());
  shape[axis] = frames;
  slot.fit(like.dtype, std::span(shape).first(like.shape.size()));
}

// Copies `frames` of `from` along the axis, so that the first of them is the frame `at` of `to`.
void copy_frames(const TensorView& from, Interval frames, const Slot& to, int64_t at, int64_t axis) {
  const int64_t frame_bytes = plan::product_of(from.shape.subspan(axis + 1)) * item_size(from.dtype);
  const int64_t rows = plan::product_of(from.shape.first(axis));
  for (int64_t row = 0; row < rows && frame_bytes * frames.size() > 0; ++row) {
    std::copy_n(
        static_cast<const std::byte*>(from.data) + (row * from.shape[axis] + frames.begin) * frame_bytes,
        frames.size() * frame_bytes, to.data + (row * to.shape[axis] + at) * frame_bytes);
  }
}

}  // namespace

int64_t CausalStream::piece_frames() const {
  if (call_number != nullptr) return INT64_MAX;  // random ops sample once for each step
  const causal::Conversion& plan = conversion();
  double bytes_per_frame = 0;  // of the input; a ring after a stride gets fewer frames
  for (size_t k = 0; k < buffers_.size(); ++k) {
    if (!plan.rings[k].wanted) continue;
    const causal::Counts& ready = plan.timelines[plan.rings[k].source].ready;
    bytes_per_frame += static_cast<double>(buffers_[k].memory.frame_bytes()) *
                       static_cast<double>(ready.gain()) / static_cast<double>(ready.repetition().period);
  }
  const auto fitting = static_cast<int64_t>(kRingBytesPerPiece / (1 + bytes_per_frame));
  return std::clamp(fitting, kShortestPiece, kLongestPiece);
}

void CausalStream::step(std::span<const TensorView> frame) {
  gather_inputs(frame);
  const int64_t frames = fit_inputs();
  if (frames > longest_piece_) return step_in_pieces(frames);
  schedule_step(frames);
  run();
  commit();
}

void CausalStream::step_in_pieces(int64_t frames) {
  const std::span<const TensorView> state = state_views();
  pieces_.state.resize(state.size());
  pieces_.state_views.resize(state.size());
  for (size_t k = 0; k < state.size(); ++k) {
    pieces_.state[k].assign(state[k]);
    pieces_.state_views[k] = pieces_.state[k].view();
  }
  const int64_t position = position_;
  const bool was_fresh = is_fresh_;
  pieces_.result_slots.resize(outputs.size());
  pieces_.results.resize(outputs.size());
  const auto swap_results = [&] {
    result_slots.swap(pieces_.result_slots);
    results.swap(pieces_.results);
  };
  swap_results();
  try {
    run_pieces(frames);
  } catch (...) {
    swap_results();
    restore_at(position, pieces_.state_views);
    is_fresh_ = was_fresh;
    throw;
  }
  swap_results();
  for (size_t k = 0; k < outputs.size(); ++k) {
    std::swap(result_slots[k], pieces_.joined[k]);
    results[k] = result_slots[k].view();
    pieces_.joined[k].fit(results[k].dtype, results[k].shape);  // so that the next step allocates nothing
  }
}

void CausalStream::run_pieces(int64_t frames) {
  pieces_.block.resize(inputs.size());
  pieces_.inputs.resize(inputs.size());
  pieces_.joined.resize(outputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) pieces_.block[i] = arguments[input_places[i]];
  const causal::Conversion& plan = conversion();
  const int64_t first_position = position_;
  for (int64_t begin = 0; begin < frames; begin += longest_piece_) {
    poll_cancellation();
    throw_if_cancelled();
    const Interval piece{begin, std::min(begin + longest_piece_, frames)};
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (input_axes_[i] < 0) continue;
      fit_frames(pieces_.inputs[i], pieces_.block[i], input_axes_[i], piece.size());
      copy_frames(pieces_.block[i], piece, pieces_.inputs[i], 0, input_axes_[i]);
      arguments[input_places[i]] = pieces_.inputs[i].view();
    }
    schedule_step(piece.size());
    run();
    commit();
    for (size_t k = 0; k < outputs.size(); ++k) {
      const auto& place = plan.outputs[k];
      Slot& joined = pieces_.joined[k];
      if (!place) {
        joined.assign(results[k]);
        continue;
      }
      const causal::Counts& ready = plan.timelines[place->timeline].ready;
      const int64_t first = first_position == kNotStarted ? 0 : ready(first_position);
      fit_frames(joined, results[k], place->axis,
                 ready(std::max<int64_t>(first_position, 0) + frames) - first);
      const Interval made = frames_[place->timeline];
      copy_frames(results[k], {0, made.size()}, joined, made.begin - first, place->axis);
    }
  }
}

}  // namespace rondel
