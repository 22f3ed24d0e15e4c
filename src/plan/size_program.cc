#include "plan/size_program.h"

#include <algorithm>

#include "base/float_mode.h"
#include "plan/contents.h"

namespace rondel::plan {
namespace {

bool try_read(BoundSize size, const int64_t* table, int64_t& value) {
  return !__builtin_mul_overflow(size.factor, table[size.slot], &value);
}

}  // namespace

std::optional<int64_t> apply(SizeOp op, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (op) {
    case SizeOp::add:
      return __builtin_add_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case SizeOp::multiply:
      return __builtin_mul_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case SizeOp::divide:
      if (b == 0 || (b == -1 && a == INT64_MIN)) return {};
      return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
    case SizeOp::minimum:
      return std::min(a, b);
    case SizeOp::maximum:
      return std::max(a, b);
    case SizeOp::less:
      return a < b ? 1 : 0;
    default:
      return a == b ? 1 : 0;
  }
}

int64_t read_element(const TensorView& input, int64_t index) {
  if (input.data == nullptr) return 0;
  if (input.dtype == DType::int64) return static_cast<const int64_t*>(input.data)[index];
  return encoded(input.dtype, static_cast<const std::byte*>(input.data) + index * item_size(input.dtype));
}

bool SizeProgram::reads_missing_data(std::span<const TensorView> inputs) const {
  return std::ranges::any_of(
      elements_, [&](size_t index) { return inputs[instructions_[index].a.factor].data == nullptr; });
}

std::optional<int64_t> SizeProgram::evaluate(const Instruction& instruction,
                                             std::span<const TensorView> inputs, const int64_t* table) const {
  int64_t a = 0;
  int64_t b = 0;
  if (!try_read(instruction.a, table, a) || !try_read(instruction.b, table, b)) return {};
  switch (instruction.op) {
    case SizeOp::axis:
      return inputs[a].shape[b];
    case SizeOp::element:
      if (b < 0 || b >= inputs[a].numel()) return {};
      return read_element(inputs[a], b);
    case SizeOp::call: {
      const auto& [arguments, formula] = calls_[a];
      int64_t numbers[kMaxRank];
      for (size_t i = 0; i < arguments.size(); ++i) {
        if (!try_read(arguments[i], table, numbers[i])) return {};
      }
      try {
        const IeeeFloatMode mode;
        return formula({numbers, arguments.size()});
      } catch (const Error&) {
        return {};  // planning for these inputs reports it, with the node's name
      }
    }
    default:
      return apply(instruction.op, a, b);
  }
}

bool SizeProgram::have_ranks(std::span<const TensorView> inputs) const {
  return std::ranges::equal(inputs, inputs_, [](const TensorView& given, const Input& planned) {
    return given.dtype == planned.dtype && given.shape.size() == planned.shape.size();
  });
}

bool SizeProgram::bind(std::span<const TensorView> inputs, int64_t* table) const {
  if (!have_ranks(inputs)) return false;
  table[0] = 1;
  for (const Instruction& instruction : instructions_) {
    const std::optional<int64_t> value = evaluate(instruction, inputs, table);
    if (!value || *value < instruction.least || *value > instruction.most) return false;
    table[instruction.slot] = *value;
  }
  return true;
}

bool SizeProgram::is_bound(std::span<const TensorView> inputs, const int64_t* table) const {
  if (!have_ranks(inputs)) return false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (size_t axis = 0; axis < inputs[i].shape.size(); ++axis) {
      if (inputs[i].shape[axis] != inputs_[i].shape[axis].in(table)) return false;
    }
  }
  return std::ranges::all_of(elements_, [&](size_t index) {
    return evaluate(instructions_[index], inputs, table) == table[instructions_[index].slot];
  });
}

}  // namespace rondel::plan
