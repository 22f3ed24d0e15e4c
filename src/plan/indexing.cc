// Gathers and scatters, and the check of their indices.
#include <algorithm>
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

}  // namespace rondel::plan
