// The positions of the largest or smallest values along an axis, for TopK, ArgMax and ArgMin.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "plan/operations.h"
#include "threading/cancellation.h"

namespace rondel::plan {
namespace {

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

}  // namespace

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
