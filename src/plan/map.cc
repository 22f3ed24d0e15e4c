// Builds and fuses maps. map_run.cc runs them.
#include "plan/map.h"

#include <algorithm>
#include <map>

#include "plan/contents.h"
#include "plan/operations.h"

namespace rondel::plan {
namespace {

// The shape with the fewest axes from which both `a` and `b` follow by merging adjacent axes. The two have
// the same number of elements.
std::optional<Sizes> common_refinement(Sizes a, Sizes b) {
  Sizes result;
  while (!a.empty() && !b.empty()) {
    if (a.back().example() > b.back().example()) std::swap(a, b);
    result.insert(result.begin(), a.back());
    if (are_kept_equal(a.back(), b.back())) {
      b.pop_back();
    } else if (const std::optional<Size> rest = exact_quotient(b.back(), a.back())) {
      b.back() = *rest;
    } else {
      return {};
    }
    a.pop_back();
  }
  return result;
}

}  // namespace

Map::Map(const Value& result, const Values& inputs, Instruction instruction)
    : Step({result}, inputs), dtype_(result.dtype) {
  for (size_t k = 0; k < inputs.size(); ++k) instruction.operands[k] = k + 1;
  instructions_.push_back(instruction);
  drop_repeated_operands();
}

// Puts every operand's axes in the memory order of this one, and merges adjacent axes that all the operands
// walk as one.
void Map::order_by(size_t operand) {
  Axes order = memory_order(operands[operand]);
  std::erase_if(order, [&](int64_t axis) { return operands[0].shape[axis] == 1; });
  Axes kept;
  Sizes shape;
  for (const int64_t axis : order) {
    const auto continues = [&](const Value& x) {
      return are_kept_equal(x.strides[kept.back()], x.strides[axis] * x.shape[axis]);
    };
    if (kept.empty() || !std::ranges::all_of(operands, continues)) {
      kept.emplace_back();
      shape.push_back(1);
    }
    kept.back() = axis;
    shape.back() *= operands[0].shape[axis];
  }
  for (Value& x : operands) {
    x.strides = picked(x.strides, kept);
    x.shape = shape;
  }
}

void Map::drop_repeated_operands() {
  for (size_t k = operands.size() - 1; k > 1; --k) {
    const size_t same = std::find(operands.begin() + 1, operands.end(), operands[k]) - operands.begin();
    if (same == k) continue;
    for (Instruction& instruction : instructions_) {
      for (uint8_t& slot : instruction.operands) {
        if (slot == k) {
          slot = same;
        } else if (slot > k && slot < kMaxOperands) {
          --slot;
        }
      }
    }
    operands.erase(operands.begin() + k);
  }
}

bool Map::absorb(size_t operand, Map& inner) {
  // Each fusion walks the whole formula, so a long chain is cut into short ones.
  constexpr size_t most_operands = 10;
  constexpr size_t most_instructions = 20;
  if (writes > 1 || inner.writes > 1 || operands.size() + inner.operands.size() - 2 > most_operands)
    return false;
  if (instructions_.size() + inner.instructions_.size() > most_instructions) return false;
  order_by(operand);
  inner.order_by(0);
  const std::optional<Sizes> shape = common_refinement(operands[0].shape, inner.operands[0].shape);
  if (!shape) return false;

  if (inner.is_copy()) {
    operands[operand] = inner.operands[1];
  } else {
    // The inner map's instructions go before this map's, and its inputs go after this map's.
    const size_t added = inner.instructions_.size();
    for (Instruction& instruction : instructions_) {
      for (uint8_t& slot : instruction.operands) {
        if (slot >= kMaxOperands) {
          slot += added;
        } else if (slot == operand) {
          slot = kMaxOperands + added - 1;
        } else if (slot > operand) {
          --slot;
        }
      }
    }
    operands.erase(operands.begin() + operand);
    instructions_.insert(instructions_.begin(), inner.instructions_.begin(), inner.instructions_.end());
    for (Instruction& instruction : std::span(instructions_).first(added)) {
      for (uint8_t& slot : instruction.operands)
        slot += slot > 0 && slot < kMaxOperands ? operands.size() - 1 : 0;
    }
    operands.insert(operands.end(), inner.operands.begin() + 1, inner.operands.end());
    if (instructions_.size() == added) origin = inner.origin;
  }
  for (Value& x : operands) x = *view_as(x, *shape);
  drop_repeated_operands();
  return true;
}

std::unique_ptr<Map> Map::joined(std::span<Map* const> members, const Values& kept) {
  Values inputs;
  std::vector<Instruction> instructions;
  std::map<const Buffer*, size_t> slots;  // of the members' results
  std::vector<uint8_t> stored(kept.size(), kMaxInstructions);
  const auto slot_of = [&](const Value& x) {
    if (slots.contains(x.buffer)) return slots.at(x.buffer);
    const size_t k = std::ranges::find(inputs, without_unit_axes(x)) - inputs.begin();
    if (k == inputs.size()) inputs.push_back(without_unit_axes(x));
    return kept.size() + k;
  };
  for (const Map* const member : members) {
    const Value& result = member->operands[0];
    Instruction instruction =
        member->is_copy() ? Instruction{Function::identity, 0, {1}} : member->instructions_[0];
    for (uint8_t& slot : instruction.inputs()) slot = slot_of(member->operands[slot]);
    if (kept.size() + inputs.size() > kMaxOperands || instructions.size() == kMaxInstructions) return nullptr;
    const size_t k = std::ranges::find(kept, result) - kept.begin();
    const size_t source = instruction.operands[0] - kMaxOperands;
    // A copy of a member's result needs no instruction, unless that result is already stored elsewhere.
    const bool is_free = member->is_copy() && instruction.operands[0] >= kMaxOperands &&
                         (k == kept.size() || std::ranges::count(stored, source) == 0);
    if (!is_free) instructions.push_back(instruction);
    const size_t own = is_free ? source : instructions.size() - 1;
    slots[result.buffer] = kMaxOperands + own;
    if (k < kept.size()) stored[k] = own;
  }
  Values results;
  for (const Value& x : kept) results.push_back(without_unit_axes(x));
  std::unique_ptr<Map> map(new Map(results, inputs));
  map->instructions_ = std::move(instructions);
  if (kept.size() > 1) map->stored_instructions_ = std::move(stored);
  map->origin = members.back()->origin;
  return map;
}

bool Map::is_pure() const {
  return is_copy() || is_floating(dtype_) || !math::divides(instructions_[0].function);
}

void Map::emit_batched(const Values& batched) const {
  if (is_copy()) return copy_into(batched[0], batched[1]);
  Values inputs;
  const Instruction& instruction = instructions_[0];  // the only one, before fusion
  for (const uint8_t slot : instruction.inputs()) inputs.push_back(batched[slot]);
  batched[0].builder().emit<Map>(batched[0], inputs, instruction);
}

void Map::follow(size_t operand) {
  order_by(operand);
  is_ordered_ = true;
}

void Map::absorb_cast(size_t operand, const Value& other) {
  Value& x = operands[operand];
  x = {other.buffer, other.dtype, x.shape, x.strides, other.offset};
}

bool Map::trace() const {
  const Value& result = operands[0];
  if (is_copy()) return set_traced(result, traced(operands[1])), true;
  if (result.dtype == DType::uint64) return false;
  const Instruction& instruction = instructions_[0];  // the only one, before fusion
  std::vector<Sizes> by_element(result.numel().fixed());
  for (int k = 0; k < math::operand_count(instruction.function); ++k) {
    const Sizes contents = traced(operands[instruction.operands[k]]);
    for (size_t i = 0; i < contents.size(); ++i) by_element[i].push_back(contents[i]);
  }
  Sizes contents;
  for (const Sizes& each : by_element)
    contents.push_back(
        traced_function(instruction, each, result, number_kernels(kernels_, result.dtype).evaluate));
  set_traced(result, contents);
  return true;
}

}  // namespace rondel::plan
