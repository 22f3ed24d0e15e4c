#include <algorithm>
#include <numeric>
#include <tuple>

#include "plan/map.h"
#include "plan/operations.h"

namespace rondel::plan {
namespace {

class CastStep : public Step {
 public:
  CastStep(const Value& y, const Value& x)
      : Step({y}, {x}), source_(x.dtype), target_(y.dtype), count_(x.numel()) {}

  void run(const Frame& frame) const override {
    cast_values(source_, at<std::byte>(frame, 1), frame[count_], target_, at<std::byte>(frame, 0));
  }

  bool is_cast() const override { return true; }
  bool is_pure() const override { return true; }
  void emit_batched(const Values& batched) const override {
    copy_into(batched[0], cast_to(batched[1], target_));
  }

  bool trace() const override {
    Sizes contents = traced(operands[1]);
    for (Size& each : contents) each = traced_cast(each, source_, target_);
    set_traced(operands[0], contents);
    return source_ != DType::uint64 && target_ != DType::uint64;
  }

 private:
  DType source_;
  DType target_;
  BoundSize count_;
};

class Tabulate : public Step {
 public:
  Tabulate(const Value& y, const Sizes& arguments, std::function<void(Numbers, std::byte*)> fill)
      : Step({y}, {}), arguments_(arguments.begin(), arguments.end()), fill_(std::move(fill)) {}

  void run(const Frame& frame) const override {
    int64_t numbers[kMaxRank];
    for (size_t i = 0; i < arguments_.size(); ++i) numbers[i] = frame[arguments_[i]];
    fill_({numbers, arguments_.size()}, at<std::byte>(frame, 0));
  }

 private:
  std::vector<BoundSize> arguments_;
  std::function<void(Numbers, std::byte*)> fill_;
};

}  // namespace

void copy_into(const Value& destination, const Value& source) {
  destination.builder().emit<Map>(destination, expanded(source, destination.shape));
}

Value dense(const Value& x) {
  if (x.is_dense()) return x;
  Value copy = x.builder().allocate(x.dtype, x.shape);
  copy_into(copy, x);
  return copy;
}

Value reshaped(const Value& x, const Sizes& shape) {
  const std::optional<Value> view = view_as(x, shape);
  return view ? *view : *view_as(dense(x), shape);
}

Value concatenated(const Values& parts, int64_t axis) {
  const Value& largest = *std::ranges::max_element(parts, {}, [](const Value& x) {
    // A part of open size counts as larger than any other, so that the choice holds for all sizes.
    const Size count = x.numel();
    return std::tuple(x.buffer->varies && count > 0, !count.is_number(), count.coefficient());
  });
  Sizes shape = largest.shape;
  shape[axis] = 0;
  for (const Value& part : parts) shape[axis] += part.shape[axis];
  const auto adds_nothing = [&](const Value& part) { return &part == &largest || part.shape[axis] == 0; };
  if (std::ranges::all_of(parts, adds_nothing)) return largest;
  // In the order of the largest part, unless that says nothing about where the axis belongs.
  const bool follows =
      largest.shape[axis] > 1 && !largest.is_dense() && std::ranges::count(largest.strides, Size(0)) == 0;
  Value result = largest.builder().allocate(largest.dtype, shape, follows ? memory_order(largest) : Axes());
  Size begin = 0;
  for (const Value& part : parts) {
    copy_into(sliced(result, axis, begin, part.shape[axis]), part);
    begin += part.shape[axis];
  }
  return result;
}

Value cast_to(const Value& x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (x.buffer->as_floats != nullptr && dtype == DType::float32)
    return {x.buffer->as_floats, dtype, x.shape, x.strides, x.offset};
  const Axes order = memory_order(x);
  const Value source = dense(permuted(x, order));
  const Value result = x.builder().allocate(dtype, source.shape);
  x.builder().emit<CastStep>(result, source);
  return permuted(result, inverse_of(order));
}

Value as_bools(const Value& zeros_and_ones) {
  Value bools = cast_to(zeros_and_ones, DType::bool_);
  if (zeros_and_ones.dtype == DType::float32 && zeros_and_ones.covers_buffer())
    bools.buffer->as_floats = zeros_and_ones.buffer;
  return bools;
}

Value filled(Builder& builder, double number, const Spec& spec) {
  builder.checked_nbytes(spec.dtype, spec.shape);
  return expanded(builder.scalar(number, spec.dtype), spec.shape);
}

Value tabulated(Builder& builder, const Spec& spec, const Sizes& arguments,
                std::function<void(Numbers, std::byte*)> fill) {
  Value table = builder.allocate(spec.dtype, spec.shape);

  builder.emit<Tabulate>(table, arguments, std::move(fill));
  return table;
}

Value counting(Builder& builder, Size count) {
  return tabulated(builder, {DType::int64, {count}}, {count}, [](Numbers size, std::byte* data) {
    auto* const first = reinterpret_cast<int64_t*>(data);
    std::iota(first, first + size[0], int64_t{0});
  });
}

Value size_vector(Builder& builder, const Sizes& sizes) {
  if (std::ranges::all_of(sizes, &Size::is_number)) return builder.vector(fixed(sizes));
  Value vector = tabulated(
      builder, {DType::int64, {std::ssize(sizes)}}, sizes,
      [](Numbers numbers, std::byte* data) { std::ranges::copy(numbers, reinterpret_cast<int64_t*>(data)); });
  set_traced(vector, sizes);
  vector.buffer->is_traced = true;
  return vector;
}

Value size_scalar(Builder& builder, Size size, DType dtype) {
  return cast_to(selected(size_vector(builder, {size}), 0, 0), dtype);
}

}  // namespace rondel::plan
