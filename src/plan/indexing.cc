#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/fail.h"
#include "plan/operations.h"
#include "threading/cancellation.h"

namespace rondel::plan {
namespace {

class CheckIndices : public Step {
 public:
  CheckIndices(const Value& checked, const Value& indices, Size least, Size size)
      : Step({checked}, {indices}), count_(indices.numel()), least_(least), size_(size) {}

  void run(const Frame& frame) const override {
    const int64_t size = frame[size_];
    const int64_t least = frame[least_];
    auto* checked = at<int64_t>(frame, 0);
    for (const int64_t index : Numbers(at<int64_t>(frame, 1), frame[count_])) {
      if (index < least || index >= size) return void(frame.fault = {this, index, size});
      *checked++ = index < 0 ? index + size : index;
    }
  }

  std::string explain(const Fault& fault) const override {
    return "index " + std::to_string(fault.value) + " is out of range for an axis of size " +
           std::to_string(fault.limit);
  }

 private:
  BoundSize count_;
  BoundSize least_;
  BoundSize size_;
};

void copy_bytes(std::byte* to, const std::byte* from, int64_t nbytes) {
  nbytes == 4 ? std::memcpy(to, from, 4) : std::memcpy(to, from, nbytes);
}

// Gathers y[outer, count, inner] from x[outer, size, inner].
class Take : public Step {
 public:
  Take(const Value& y, const Value& x, const Value& indices, int64_t axis)
      : Step({y}, {x, indices}),
        outer_(x.numel_of(0, axis)),
        size_(x.shape[axis]),
        count_(indices.numel()),
        row_(x.numel_of(axis + 1, x.rank()) * item_size(x.dtype)) {}

  void run(const Frame& frame) const override {
    auto* to = at<std::byte>(frame, 0);
    const Numbers indices(at<int64_t>(frame, 2), frame[count_]);
    const int64_t row = frame[row_];
    const std::byte* from = at<std::byte>(frame, 1);
    for (int64_t outer = frame[outer_]; outer > 0; --outer, from += frame[size_] * row) {
      for (const int64_t index : indices) copy_bytes(std::exchange(to, to + row), from + index * row, row);
    }
  }

  // Only for constant indices into a vector, as when a shape is permuted.
  bool trace() const override {
    if (operands[1].rank() != 1 || !operands[2].is_constant()) return false;
    set_traced(operands[0], picked(traced(operands[1]), fixed(traced(operands[2]))));
    return true;
  }

 private:
  BoundSize outer_;
  BoundSize size_;
  BoundSize count_;
  BoundSize row_;  // bytes
};

// Scatters rows of updates into y, which already holds a copy of the data.
class Put : public Step {
 public:
  Put(const Value& y, const Value& indices, const Value& updates, Function combine)
      : Step({y}, {indices, updates}),
        count_(indices.numel()),
        width_(y.shape[1]),
        row_(y.shape[1] * item_size(y.dtype)),
        combine_{combine, 0, {0, 1}},
        evaluate_(number_kernels(kernels_, y.dtype).evaluate) {}

  void run(const Frame& frame) const override {
    const int64_t row = frame[row_];
    std::byte* const rows = at<std::byte>(frame, 0);
    std::byte* updates = at<std::byte>(frame, 2);
    for (const int64_t index : Numbers(at<int64_t>(frame, 1), frame[count_])) {
      std::byte* const to = rows + index * row;
      std::byte* const from = std::exchange(updates, updates + row);
      void* const slots[] = {to, from};
      combine_.function == Function::identity ? copy_bytes(to, from, row)
                                              : void(evaluate_({&combine_, 1}, slots, frame[width_]));
    }
  }

 private:
  BoundSize count_;
  BoundSize width_;
  BoundSize row_;
  Instruction combine_;
  Evaluate evaluate_;
};

// An order in which NaN counts as the largest.
constexpr auto kIsLess = [](auto a, auto b) {
  return a < b || (!std::isnan(a) && std::isnan(b));  // NOLINT(misc-redundant-expression)
};

// The index of the first largest or smallest value. NaN counts as the largest.
template <bool Largest, class T>
int64_t first_extreme(const T* row, int64_t size) {
  bool has_nan = false;
  const auto take = [&](T& best, T x) {
    best = Largest ? std::max(best, x) : std::min(best, x);
    has_nan |= std::isnan(x);
  };
  if (size <= 32) {
    // A search that stops early would mispredict once in each short row. So each value shifts in a bit, which
    // says whether it beats all before it.
    T best = row[0];
    uint32_t records = 1;
    for (int64_t i = 1; i < size; ++i) {
      records = 2 * records + (Largest ? row[i] > best : row[i] < best);
      take(best, row[i]);
    }
    if (!has_nan && !std::isnan(row[0])) return size - 1 - std::countr_zero(records);
  } else {
    // One pass without branches finds the value, in several chains so that they overlap.
    constexpr int64_t chains = 4;
    T best[chains] = {row[0], row[0], row[0], row[0]};
    int64_t done = 0;
    for (; done + chains <= size; done += chains)
      math::unrolled<chains>([&](auto k) { take(best[k], row[done + k]); });
    for (; done < size; ++done) take(best[0], row[done]);
    math::unrolled<chains>([&](auto k) { take(best[0], best[k]); });
    if (!has_nan) return std::find(row, row + size, best[0]) - row;
  }
  return (Largest ? std::max_element(row, row + size, kIsLess) : std::min_element(row, row + size, kIsLess)) -
         row;
}

template <class T>
class TopPositions : public Step {
 public:
  TopPositions(const Value& positions, const Value& scratch, const Value& x, bool largest)
      : Step({positions, scratch}, {x}),
        total_(positions.numel()),
        count_(positions.shape.back()),
        size_(x.shape.back()),
        largest_(largest) {}

  void run(const Frame& frame) const override {
    auto* const order = at<int64_t>(frame, 1);
    const T* row = at<T>(frame, 2);
    // Once the run is cancelled all values compare equal, which ends a sort quickly.
    PollTimer poll;
    bool is_cancelled = false;
    const auto comes_first = [&](int64_t i, int64_t j) {
      constexpr int64_t work_per_comparison = 32;
      if (is_cancelled || (poll.is_due(work_per_comparison) && (is_cancelled = poll_cancellation())))
        return false;
      const T a = row[largest_ ? j : i];
      const T b = row[largest_ ? i : j];
      return kIsLess(a, b) || (!kIsLess(b, a) && i < j);
    };
    const int64_t count = frame[count_];
    const int64_t size = frame[size_];
    for (int64_t done = 0; done < frame[total_]; done += count, row += size) {
      if (count == 1) {
        at<int64_t>(frame, 0)[done] =
            largest_ ? first_extreme<true>(row, size) : first_extreme<false>(row, size);
        continue;
      }
      if (count * 16 <= size) {
        // To pick a few, keep the best so far in a heap. Most values lose to its worst at a glance.
        std::iota(order, order + count, 0);
        std::make_heap(order, order + count, comes_first);
        T worst = row[order[0]];
        for (int64_t i = count; i < size; ++i) {
          if ((largest_ ? row[i] <= worst : row[i] >= worst) || !comes_first(i, order[0])) continue;
          std::pop_heap(order, order + count, comes_first);
          order[count - 1] = i;
          std::push_heap(order, order + count, comes_first);
          worst = row[order[0]];
        }
        std::sort_heap(order, order + count, comes_first);
      } else {
        std::iota(order, order + size, 0);
        std::nth_element(order, order + count - 1, order + size, comes_first);
        std::sort(order, order + count - 1, comes_first);
      }
      if (is_cancelled) return;
      std::copy_n(order, count, at<int64_t>(frame, 0) + done);
    }
  }

 private:
  BoundSize total_;
  BoundSize count_;
  BoundSize size_;
  bool largest_;
};

// The rows of x at `indices`, as a view, if they are one size, or constants that step evenly along each axis.
std::optional<Value> view_at(const Value& x, int64_t axis, const Value& indices) {
  if (indices.buffer->is_traced && indices.numel() == 1) {
    Value view = selected(x, axis, traced(indices)[0]);
    for (int64_t k = 0; k < indices.rank(); ++k) view = unsqueezed(view, axis);
    return view;
  }
  if (!indices.is_constant() || indices.numel() == 0) return {};
  const Tensor known = x.builder().known(indices);
  const std::span<const int64_t> table = known.values<const int64_t>();
  Sizes steps = row_major_strides(indices.shape);
  for (int64_t k = 0; k < indices.rank(); ++k) {
    const int64_t run = steps[k].fixed();
    const int64_t step = indices.shape[k] > 1 ? table[run] - table[0] : 0;
    for (int64_t i = run; i < run * indices.shape[k].fixed(); ++i) {
      if (table[i] != table[i - run] + step) return {};
    }
    steps[k] = x.strides[axis] * step;
  }
  Value view = selected(x, axis, table[0]);
  view.shape.insert(view.shape.begin() + axis, indices.shape.begin(), indices.shape.end());
  view.strides.insert(view.strides.begin() + axis, steps.begin(), steps.end());
  return view;
}

// Whether no element appears twice in x. That is so if each stride is past all that the smaller ones reach.
bool has_no_overlap(const Value& x) {
  const Axes order = memory_order(x);
  Size reach = 0;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (x.shape[*axis] > 1 && abs(x.strides[*axis]) <= reach) return false;
    reach += abs(x.strides[*axis]) * (x.shape[*axis] - 1);
  }
  return true;
}

}  // namespace

Value checked_indices(const Value& indices, Size size, bool allows_negative) {
  if (indices.dtype != DType::int64 && indices.dtype != DType::int32)
    fail("the indices are ", to_string(indices.dtype), ", expected int64 or int32");
  // A guard checks constant indices into an open axis, so that they can still make a view.
  if (!size.is_number() && indices.is_constant() && indices.numel() > 0) {
    Builder& builder = indices.builder();
    const auto [least, most] = std::ranges::minmax(numbers_in<int64_t>(builder.known(indices)));
    if (least >= 0 && size > most) return cast_to(indices, DType::int64);
    if (least < 0 && allows_negative && indices.numel() == 1 && -size <= least)
      return reshaped(size_scalar(builder, size + least), indices.shape);
  }
  Value checked = indices.builder().allocate(DType::int64, indices.shape);
  indices.builder().emit<CheckIndices>(checked, dense(cast_to(indices, DType::int64)),
                                       allows_negative ? -size : 0, size);
  return checked;
}

Value taken(const Value& x, int64_t axis, const Value& indices) {
  if (const std::optional<Value> view = view_at(x, axis, indices)) return *view;
  // With a vector of indices the result has the same axes as x, and so can keep their order in memory.
  const Axes order = indices.rank() == 1 && !x.is_dense() ? memory_order(x) : first_axes(x.rank());
  const Value source = dense(permuted(x, order));
  const int64_t place = inverse_of(order)[axis];
  Sizes shape = source.shape;
  shape.insert(shape.erase(shape.begin() + place), indices.shape.begin(), indices.shape.end());
  const Value result = x.builder().allocate(x.dtype, shape);
  x.builder().emit<Take>(result, source, dense(indices), place);
  return indices.rank() == 1 ? permuted(result, inverse_of(order)) : result;
}

Value scattered(const Value& x, const Value& indices, const Value& updates, Function combine) {
  if (x.dtype != updates.dtype)
    fail("the data is ", to_string(x.dtype), " and the updates are ", to_string(updates.dtype));
  const DType dtype = combine == Function::identity ? x.dtype : working_type(x.dtype);
  const Value source = cast_to(updates, dtype);
  const Value result = x.builder().allocate(dtype, x.shape);
  const std::optional<Value> view =
      combine == Function::identity ? view_at(result, 0, indices) : std::nullopt;
  const bool is_copy = view && has_no_overlap(*view);
  const Values inputs{cast_to(x, dtype), is_copy ? indices : dense(indices),
                      is_copy ? source : dense(source)};
  result.buffer->overwritten = true;
  copy_into(result, inputs[0]);
  is_copy ? copy_into(*view, source) : void(x.builder().emit<Put>(result, inputs[1], inputs[2], combine));
  return cast_to(result, x.dtype);
}

Value top_positions(const Value& x, int64_t axis, Size count, bool largest) {
  Builder& builder = x.builder();
  const Value rows = dense(cast_to(moved_axis(x, axis, x.rank() - 1), working_type(x.dtype)));
  Sizes shape = rows.shape;
  shape.back() = count;

  const Value positions = builder.allocate(DType::int64, shape);
  const Value scratch = builder.allocate(DType::int64, {x.shape[axis]});
  if (rows.dtype == DType::float32) builder.emit<TopPositions<float>>(positions, scratch, rows, largest);
  if (rows.dtype == DType::float64) builder.emit<TopPositions<double>>(positions, scratch, rows, largest);
  if (rows.dtype == DType::int64) builder.emit<TopPositions<int64_t>>(positions, scratch, rows, largest);
  if (rows.dtype == DType::uint64) builder.emit<TopPositions<uint64_t>>(positions, scratch, rows, largest);
  return moved_axis(positions, x.rank() - 1, axis);
}

}  // namespace rondel::plan
