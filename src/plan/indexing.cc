#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/fail.h"
#include "plan/operations.h"

namespace rondel::plan {
namespace {

class CheckIndices : public Step {
 public:
  CheckIndices(const Value& checked, const Value& indices, int64_t size)
      : Step({checked}, {indices}), count_(indices.numel()), size_(size) {}

  void run(const Frame& frame) const override {
    for (int64_t i = 0; i < count_; ++i) {
      const int64_t index = at<int64_t>(frame, 1)[i];
      if (index < -size_ || index >= size_) return void(frame.fault = {this, index});
      at<int64_t>(frame, 0)[i] = index < 0 ? index + size_ : index;
    }
  }

  std::string explain(const Fault& fault) const override {
    return "index " + std::to_string(fault.value) + " is out of range for an axis of size " +
           std::to_string(size_);
  }

 private:
  int64_t count_;
  int64_t size_;
};

void copy_bytes(std::byte* to, const std::byte* from, int64_t nbytes) {
  nbytes == 4 ? std::memcpy(to, from, 4) : std::memcpy(to, from, nbytes);
}

// y[outer, count, inner] from x[outer, size, inner]
class Take : public Step {
 public:
  Take(const Value& y, const Value& x, const Value& indices, int64_t axis)
      : Step({y}, {x, indices}),
        outer_(product_of(std::span(x.shape).first(axis))),
        size_(x.shape[axis]),
        count_(indices.numel()),
        row_(product_of(std::span(x.shape).subspan(axis + 1)) * item_size(x.dtype)) {}

  void run(const Frame& frame) const override {
    auto* to = at<std::byte>(frame, 0);
    const auto* const indices = at<int64_t>(frame, 2);
    for (int64_t outer = 0; outer < outer_; ++outer) {
      const std::byte* const from = at<std::byte>(frame, 1) + outer * size_ * row_;
      for (int64_t i = 0; i < count_; ++i, to += row_) copy_bytes(to, from + indices[i] * row_, row_);
    }
  }

 private:
  int64_t outer_;
  int64_t size_;
  int64_t count_;
  int64_t row_;  // bytes
};

class Put : public Step {
 public:
  Put(const Value& y, const Value& indices, const Value& updates, Function combine)
      : Step({y}, {indices, updates}),
        count_(indices.numel()),
        width_(y.shape[1]),
        row_(width_ * item_size(y.dtype)),
        combine_{combine, 0, {0, 1}},
        evaluate_(number_kernels(kernels_, y.dtype).evaluate) {}

  void run(const Frame& frame) const override {
    for (int64_t i = 0; i < count_; ++i) {
      std::byte* const to = at<std::byte>(frame, 0) + at<int64_t>(frame, 1)[i] * row_;
      std::byte* const from = at<std::byte>(frame, 2) + i * row_;
      void* const slots[] = {to, from};
      combine_.function == Function::identity ? copy_bytes(to, from, row_)
                                              : void(evaluate_({&combine_, 1}, slots, width_));
    }
  }

 private:
  int64_t count_;
  int64_t width_;
  int64_t row_;
  Instruction combine_;
  Evaluate evaluate_;
};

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
    // NaN counts as the largest.
    const auto is_less = [](T a, T b) {
      return a < b || (!std::isnan(a) && std::isnan(b));
    };  // NOLINT(misc-redundant-expression)
    const auto comes_first = [&](int64_t i, int64_t j) {
      const T a = row[largest_ ? j : i];
      const T b = row[largest_ ? i : j];
      return is_less(a, b) || (!is_less(b, a) && i < j);
    };
    for (int64_t done = 0; done < total_; done += count_, row += size_) {
      std::iota(order, order + size_, 0);
      std::partial_sort(order, order + count_, order + size_, comes_first);
      std::copy_n(order, count_, at<int64_t>(frame, 0) + done);
    }
  }

 private:
  int64_t total_;
  int64_t count_;
  int64_t size_;
  bool largest_;
};

// The rows of x at constant `indices`, as a view, if they step evenly along each of their axes.
std::optional<Value> view_at(const Value& x, int64_t axis, const Value& indices) {
  if (!indices.is_constant() || indices.numel() == 0) return {};
  const Tensor known = x.builder().known(indices);
  const std::span<const int64_t> table = known.values<const int64_t>();
  Shape steps = row_major_strides(indices.shape);
  for (int64_t k = 0; k < indices.rank(); ++k) {
    const int64_t run = steps[k];
    steps[k] = indices.shape[k] > 1 ? table[run] - table[0] : 0;
    for (int64_t i = run; i < run * indices.shape[k]; ++i) {
      if (table[i] != table[i - run] + steps[k]) return {};
    }
    steps[k] *= x.strides[axis];
  }
  Value view = selected(x, axis, table[0]);
  view.shape.insert(view.shape.begin() + axis, indices.shape.begin(), indices.shape.end());
  view.strides.insert(view.strides.begin() + axis, steps.begin(), steps.end());
  return view;
}

// Whether each stride is past all that the smaller ones reach, so that no element is there twice.
bool has_no_overlap(const Value& x) {
  const Axes order = memory_order(x);
  int64_t reach = 0;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (x.shape[*axis] > 1 && std::abs(x.strides[*axis]) <= reach) return false;
    reach += std::abs(x.strides[*axis]) * (x.shape[*axis] - 1);
  }
  return true;
}

}  // namespace

Value checked_indices(const Value& indices, int64_t size) {
  if (indices.dtype != DType::int64 && indices.dtype != DType::int32)
    fail("the indices are ", to_string(indices.dtype), ", expected int64 or int32");
  if (!indices.is_constant()) indices.builder().mixed_sizes.push_back(size);
  Value checked = indices.builder().allocate(DType::int64, indices.shape);
  indices.builder().emit<CheckIndices>(checked, dense(cast_to(indices, DType::int64)), size);
  return checked;
}

Value taken(const Value& x, int64_t axis, const Value& indices) {
  if (const std::optional<Value> view = view_at(x, axis, indices)) return *view;
  // A vector of indices keeps the axes, and so can keep their order in memory.
  const Axes order = indices.rank() == 1 && !x.is_dense() ? memory_order(x) : first_axes(x.rank());
  const Value source = dense(permuted(x, order));
  const int64_t place = inverse_of(order)[axis];
  Shape shape = source.shape;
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

Value top_positions(const Value& x, int64_t axis, int64_t count, bool largest) {
  Builder& builder = x.builder();
  const Value rows = dense(cast_to(moved_axis(x, axis, x.rank() - 1), working_type(x.dtype)));
  Shape shape = rows.shape;
  shape.back() = count;
  builder.mixed_sizes.push_back(x.shape[axis]);
  const Value positions = builder.allocate(DType::int64, shape);
  const Value scratch = builder.allocate(DType::int64, {x.shape[axis]});
  if (rows.dtype == DType::float32) builder.emit<TopPositions<float>>(positions, scratch, rows, largest);
  if (rows.dtype == DType::float64) builder.emit<TopPositions<double>>(positions, scratch, rows, largest);
  if (rows.dtype == DType::int64) builder.emit<TopPositions<int64_t>>(positions, scratch, rows, largest);
  if (rows.dtype == DType::uint64) builder.emit<TopPositions<uint64_t>>(positions, scratch, rows, largest);
  return moved_axis(positions, x.rank() - 1, axis);
}

}  // namespace rondel::plan
