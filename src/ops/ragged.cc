#include "ops/ragged.h"

#include <numeric>

namespace rondel::ops {
namespace {

class CheckLengths : public Step {
 public:
  CheckLengths(const Value& checked, const Value& lengths, int64_t steps, const char* name)
      : Step({checked}, {lengths}), batch_(lengths.numel()), steps_(steps), name_(name) {}

  void run(const Frame& frame) const override {
    for (int64_t row = 0; row < batch_; ++row) {
      const int64_t length = at<int64_t>(frame, 0)[row] = at<int64_t>(frame, 1)[row];
      if (length < 0 || length > steps_) return void(frame.fault = {this, length, row});
    }
  }

  std::string explain(const Fault& fault) const override {
    return name_ + "[" + std::to_string(fault.where) + "] is " + std::to_string(fault.value) +
           ", expected 0 to " + std::to_string(steps_);
  }

 private:
  int64_t batch_;
  int64_t steps_;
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
    const auto array = [&](size_t operand) { return at<int64_t>(frame, operand); };
    int64_t* const starts = array(0);
    int64_t* const order = array(1);
    const int64_t* const lengths = array(5);
    std::iota(order, order + batch_, 0);
    std::sort(order, order + batch_,
              [&](int64_t a, int64_t b) { return std::pair(-lengths[a], a) < std::pair(-lengths[b], b); });
    for (int64_t place = 0; place < batch_; ++place) array(2)[order[place]] = place;
    for (const size_t map : {3, 4}) std::fill_n(array(map), steps_ * batch_, 0);
    int64_t row = starts[0] = 0;
    for (int64_t step = 0; step < steps_; starts[++step] = row) {
      for (int64_t place = 0; place < batch_ && step < lengths[order[place]]; ++place, ++row) {
        array(3)[row] = step * batch_ + order[place];
        array(4)[step * batch_ + order[place]] = row;
      }
    }
  }

 private:
  int64_t steps_;
  int64_t batch_;
};

Value rearranged(const Value& x, int64_t axis, const Value& map) { return map ? taken(x, axis, map) : x; }

}  // namespace

Value checked_lengths(const Value& lengths, int64_t steps, const char* name) {
  Value checked = lengths.builder().allocate(DType::int64, lengths.shape);
  lengths.builder().emit<CheckLengths>(checked, dense(cast_to(lengths, DType::int64)), steps, name);
  return checked;
}

Value live_steps(const Value& lengths, int64_t steps) {
  return cast_to(is_less(along(counting(lengths.builder(), steps), 0, 3), along(lengths, 1, 3)),
                 DType::float32);
}

Packing::Packing(int64_t step_count, int64_t batch_size, const Value& lengths)
    : steps(step_count), batch(batch_size) {
  if (!lengths) return;
  const auto array = [&](int64_t size) { return lengths.builder().allocate(DType::int64, {size}); };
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
