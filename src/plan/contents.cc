#include "plan/contents.h"

#include <algorithm>

#include "plan/operations.h"

namespace rondel::plan {
namespace {

constexpr int64_t kMostTraced = 64;  // elements of a value that a step computes

DType encoding_of(DType dtype) { return is_floating(dtype) ? DType::float64 : DType::int64; }

// The place in its buffer of each of x's elements, in row-major order.
Sizes places_of(const Value& x) {
  Sizes places{x.offset};
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    for (const Size& outer : std::exchange(places, {})) {
      for (int64_t i = 0; i < x.shape[axis].fixed(); ++i) places.push_back(outer + x.strides[axis] * i);
    }
  }
  return places;
}

bool is_few(Size count) { return count.is_number() && count <= kMostTraced; }

int64_t index_of(Size place) {
  if (!place.is_number()) throw NeedsRun();
  return place.fixed();
}

}  // namespace

int64_t encoded(DType dtype, const std::byte* element) {
  int64_t code = 0;
  cast_values(dtype, element, 1, encoding_of(dtype), reinterpret_cast<std::byte*>(&code));
  return code;
}

void decode(int64_t code, DType dtype, std::byte* element) {
  cast_values(encoding_of(dtype), reinterpret_cast<const std::byte*>(&code), 1, dtype, element);
}

Sizes traced(const Value& x) {
  if (x.numel() == 0) return {};
  Buffer& buffer = *x.buffer;
  if (!buffer.varies) x.builder().evaluate(buffer);
  Sizes contents = places_of(x);
  for (Size& each : contents) {
    if (!buffer.varies) {
      each = encoded(x.dtype, buffer.data + index_of(each) * item_size(x.dtype));
    } else if (buffer.is_input()) {
      each = x.builder().sizes.element(buffer.port, each);
    } else {
      each = buffer.contents[index_of(each)];
    }
  }
  return contents;
}

void set_traced(const Value& x, const Sizes& contents) {
  x.buffer->contents.resize(x.buffer->size.fixed());
  const Sizes places = places_of(x);
  for (size_t i = 0; i < places.size(); ++i) x.buffer->contents[index_of(places[i])] = contents[i];
}

Sizes contents_of(const Value& x) {
  if (product_of(fixed(x.shape)) == 0) return {};
  const auto is_known = [](const Buffer& buffer) {
    if (!buffer.varies || buffer.is_input() || buffer.is_traced) return true;
    if (buffer.writers.empty() || !is_few(buffer.size)) throw NeedsRun();
    return false;
  };
  const std::vector<Step*> steps = steps_towards(*x.buffer, is_known);
  for (const Step* const step : steps) {
    if (!std::ranges::all_of(step->operands, is_few, &Value::numel) || !step->trace()) throw NeedsRun();
  }
  for (const Step* const step : steps) step->operands[0].buffer->is_traced = true;
  return traced(x);
}

Size traced_cast(Size code, DType from, DType to) {
  if (!is_floating(from) && !is_floating(to)) {
    if (to == DType::bool_) return max(min(code, 1), -min(max(code, -1), 0));
    if (to == DType::int64 || (to == DType::int32 && code >= INT32_MIN && code <= INT32_MAX)) return code;
  }
  return computed({code}, [=](Numbers codes) {
    alignas(8) std::byte source[8];
    alignas(8) std::byte target[8];
    decode(codes[0], from, source);
    cast_values(from, source, 1, to, target);
    return encoded(to, target);
  });
}

Size traced_function(const Instruction& instruction, const Sizes& operands, const Value& result,
                     Evaluate evaluate) {
  const DType dtype = result.dtype;
  // Evaluating a comparison now adds a guard, and each other outcome needs a new plan. That is rare for
  // sizes, but likely for the values of an input, so only comparisons of sizes are evaluated.
  const bool may_decide = result.buffer->depends_on == Dependence::sizes;
  const Size a = operands[0];
  const Size b = operands.back();
  // Operands within int32 become Size expressions, which can be simplified. Larger ones might overflow, where
  // a Size throws and the op must wrap around.
  const auto is_moderate = [](Size each) { return each >= INT32_MIN && each <= INT32_MAX; };
  if (dtype == DType::int64 && std::ranges::all_of(operands, is_moderate)) {
    switch (instruction.function) {
      case Function::add:
        return a + b;
      case Function::subtract:
        return a - b;
      case Function::multiply:
        return a * b;
      case Function::minimum:
        return min(a, b);
      case Function::maximum:
        return max(a, b);
      case Function::equal:
        if (may_decide) return a == b ? 1 : 0;
        break;
      case Function::where:
        if (may_decide) return a != 0 ? operands[1] : operands[2];
        break;
      case Function::divide:
        if (a >= 0 && b > 0) return a / b;
        break;
      default:
        break;
    }
  }
  Instruction alone = instruction;
  for (uint8_t k = 0; k < 3; ++k) alone.operands[k] = k;
  alone.result = 3;
  return computed(operands, [=](Numbers codes) {
    alignas(8) std::byte elements[4][8] = {};
    for (size_t k = 0; k < codes.size(); ++k) decode(codes[k], dtype, elements[k]);
    void* const slots[] = {elements[0], elements[1], elements[2], elements[3]};
    if (!evaluate({&alone, 1}, slots, 1)) fail("an integer is divided by zero");
    return encoded(dtype, elements[3]);
  });
}

}  // namespace rondel::plan
