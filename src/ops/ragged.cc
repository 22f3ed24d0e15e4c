#include "ops/ragged.h"

#include "rnn/packing.h"

namespace rondel::ops {
namespace {

class CheckLengths : public Step {
 public:
  CheckLengths(const Value& checked, const Value& lengths, Size steps, const char* name)
      : Step({checked}, {lengths}), batch_(lengths.numel()), steps_(steps), name_(name) {}

  void run(const Frame& frame) const override {
    for (int64_t row = 0; row < frame[batch_]; ++row) {
      const int64_t length = at<int64_t>(frame, 0)[row] = at<int64_t>(frame, 1)[row];
      if (length < 0 || length > frame[steps_]) return void(frame.fault = {this, length, frame[steps_], row});
    }
  }

  std::string explain(const Fault& fault) const override {
    return name_ + "[" + std::to_string(fault.where) + "] is " + std::to_string(fault.value) +
           ", expected 0 to " + std::to_string(fault.limit);
  }

 private:
  BoundSize batch_;
  BoundSize steps_;
  std::string name_;
};

class SortByLength : public Step {
 public:
  SortByLength(const Packing& packing, const Value& lengths)
      : Step({packing.starts, packing.order, packing.places, packing.to_packed, packing.to_padded},
             {lengths}),
        steps_(packing.starts.numel() - 1),
        batch_(lengths.numel()) {}

  void run(const Frame& frame) const override {
    enum : uint8_t { kStarts, kOrder, kPlaces, kToPacked, kToPadded, kLengths };
    const auto array = [&](size_t operand) { return at<int64_t>(frame, operand); };
    const int64_t steps = frame[steps_];
    const int64_t batch = frame[batch_];
    int64_t* const order = array(kOrder);
    const Schedule schedule =
        sort_by_length({array(kLengths), static_cast<size_t>(batch)}, steps, order, array(kStarts));
    for (int64_t place = 0; place < batch; ++place) array(kPlaces)[order[place]] = place;
    for (const size_t map : {kToPacked, kToPadded}) std::fill_n(array(map), steps * batch, 0);
    for_each_row(schedule, false, [&](int64_t step, int64_t place, int64_t row) {
      const int64_t padded_row = step * batch + order[place];
      array(kToPacked)[row] = padded_row;
      array(kToPadded)[padded_row] = row;
    });
  }

 private:
  BoundSize steps_;
  BoundSize batch_;
};

Value rearranged(const Value& x, int64_t axis, const Value& map) { return map ? taken(x, axis, map) : x; }

}  // namespace

Value checked_lengths(const Value& lengths, Size steps, const char* name) {
  Value checked = lengths.builder().allocate(DType::int64, lengths.shape);
  lengths.builder().emit<CheckLengths>(checked, dense(cast_to(lengths, DType::int64)), steps, name);
  return checked;
}

Value live_steps(const Value& lengths, Size steps) {
  return cast_to(is_less(along(counting(lengths.builder(), steps), 0, 3), along(lengths, 1, 3)),
                 DType::float32);
}

Packing::Packing(Size step_count, Size batch_size, const Value& lengths)
    : steps(step_count), batch(batch_size) {
  if (!lengths) return;
  const auto array = [&](Size size) { return lengths.builder().allocate(DType::int64, {size}); };
  live = live_steps(lengths, steps);
  starts = array(steps + 1);
  order = array(batch);
  places = array(batch);
  to_packed = array(steps * batch);
  to_padded = array(steps * batch);
  lengths.builder().emit<SortByLength>(*this, lengths);
}

Value Packing::packed(const Value& sequence) const {
  return dense(rearranged(reshaped(sequence, {steps * batch, sequence.shape[2]}), 0, to_packed));
}

Value Packing::padded(const Value& rows) const {
  const Value sequence = reshaped(rearranged(rows, 0, to_padded), {steps, batch, rows.shape[1]});
  return live ? where(live, sequence, like(rows, 0)) : sequence;
}

Value Packing::sorted(const Value& state) const {
  const Value source = rearranged(state, 1, order);
  Value copy = state.builder().allocate(state.dtype, state.shape);
  copy.buffer->overwritten = true;
  copy_into(copy, source);
  return copy;
}

Value Packing::unsorted(const Value& state) const { return rearranged(state, 1, places); }

}  // namespace rondel::ops
