#include "plan/map_kernel.h"

#include <algorithm>
#include <numeric>

namespace rondel::plan {
namespace {

using math::Function;

// The pass of each instruction. Even passes are compiled and odd ones interpreted. An interpreted instruction
// goes as early as it can, and a compiled one as late, which leaves few passes and few values between them.
std::vector<int> passes_of(std::span<const Instruction> instructions, bool compiles) {
  const auto is_compiled = [&](size_t i) {
    return kCompilesLoops && compiles && x86::can_compile(instructions[i].function);
  };
  std::vector<int> passes(instructions.size());
  for (size_t i = 0; i < instructions.size(); ++i) {
    for (const uint8_t slot : instructions[i].inputs()) {
      if (slot >= kMaxOperands) passes[i] = std::max(passes[i], passes[slot - kMaxOperands]);
    }
    if (is_compiled(i) != (passes[i] % 2 == 0)) ++passes[i];
  }
  std::vector<int> latest(instructions.size(), std::ranges::max(passes));
  for (size_t i = instructions.size(); i-- > 0;) {
    if (is_compiled(i)) passes[i] = latest[i] / 2 * 2;
    for (const uint8_t slot : instructions[i].inputs()) {
      if (slot >= kMaxOperands)
        latest[slot - kMaxOperands] = std::min(latest[slot - kMaxOperands], passes[i]);
    }
  }
  return passes;
}

}  // namespace

MapKernel::MapKernel(std::span<const Instruction> instructions, std::span<const uint8_t> stored,
                     size_t operands, Evaluate interpreter, bool compiles)
    : operands_(operands), interpreter_(interpreter) {
  const std::vector<int> passes = passes_of(instructions, compiles);
  std::vector<uint8_t> order(instructions.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](uint8_t i) { return passes[i]; });
  std::vector<uint8_t> position(order.size());
  std::vector<bool> is_local;  // the result is read only within the compiled loop that makes it
  for (const uint8_t i : order) {
    if (code_.empty() || passes[order[code_.size() - 1]] != passes[i])
      passes_.push_back({code_.size(), 0, passes[i] % 2 == 0});
    ++passes_.back().count;
    position[i] = code_.size();
    is_local.push_back(passes_.back().is_compiled);
    for (uint8_t& slot : code_.emplace_back(instructions[i]).inputs()) {
      if (slot < kMaxOperands) continue;
      const size_t source = slot - kMaxOperands;
      if (passes[source] != passes[i]) is_local[position[source]] = false;
      slot = kMaxOperands + position[source];
    }
  }
  std::vector<uint8_t> stored_positions(stored.size());
  std::ranges::transform(stored, stored_positions.begin(), [&](uint8_t i) { return position[i]; });
  assign_slots(stored_positions, is_local);
}

// Gives each result an operand, a register that is free by then, or a local slot from the top down.
void MapKernel::assign_slots(std::span<const uint8_t> stored, const std::vector<bool>& is_local) {
  std::vector<size_t> last_read(code_.size());
  for (size_t i = 0; i < code_.size(); ++i) {
    for (const uint8_t slot : code_[i].inputs()) {
      if (slot >= kMaxOperands) last_read[slot - kMaxOperands] = i;
    }
  }
  uint8_t next_local = UINT8_MAX;
  std::vector<uint8_t> spare;
  for (size_t i = 0; i < code_.size(); ++i) {
    for (uint8_t& slot : code_[i].inputs()) {
      if (slot < kMaxOperands) continue;
      const size_t source = slot - kMaxOperands;
      slot = code_[source].result;
      if (slot >= operands_ && !is_local[source] && last_read[source] == i &&
          std::ranges::count(spare, slot) == 0)
        spare.push_back(slot);
    }
    if (const auto found = std::ranges::find(stored, i); found != stored.end()) {
      code_[i].result = found - stored.begin();
    } else if (is_local[i]) {
      code_[i].result = next_local--;
    } else {
      if (spare.empty()) spare.push_back(operands_ + registers_++);
      code_[i].result = spare.back();
      spare.pop_back();
    }
  }
}

bool MapKernel::interprets(size_t operand) const {
  const auto uses = [&](const Instruction& each) {
    return each.result == operand || std::ranges::count(each.inputs(), operand) > 0;
  };
  return std::ranges::any_of(passes_, [&](const Pass& pass) {
    return !pass.is_compiled && std::ranges::any_of(std::span(&code_[pass.first], pass.count), uses);
  });
}

std::vector<bool> MapKernel::take_as_numbers(const std::vector<bool>& is_number) {
  const auto is_one = [&](size_t slot) { return slot < operands_ && is_number[slot]; };
  std::vector<bool> needs_block(kMaxSlots);
  for (const Pass& pass : passes_) {
    if (pass.is_compiled) continue;
    for (Instruction& instruction : instructions_of(pass)) {
      auto& slots = instruction.operands;
      if (instruction.function == Function::subtract && is_one(slots[0]))
        instruction.function = Function::subtract_from;
      if ((math::commutes(instruction.function) || instruction.function == Function::subtract_from) &&
          is_one(slots[0]))
        std::swap(slots[0], slots[1]);
      const std::span<const uint8_t> inputs = instruction.inputs();
      instruction.by_scalar = inputs.size() == 2 && is_one(slots[1]);
      needs_block[instruction.result] = true;
      for (const uint8_t slot : inputs.first(inputs.size() - (instruction.by_scalar ? 1 : 0)))
        needs_block[slot] = true;
    }
  }
  return needs_block;
}

void MapKernel::compile(std::vector<x86::Layout> layouts, MachineCode& code) {
  if constexpr (kCompilesLoops) {
    machine_code_ = &code;
    layouts.resize(operands_ + registers_, x86::Layout::dense);
    for (Pass& pass : passes_) {
      if (!pass.is_compiled) continue;
      x86::CompiledLoop loop = x86::compile_loop(instructions_of(pass), layouts);
      pass.offset = code.add(loop.code);
      pass.constants = std::move(loop.constants);
    }
  }
}

}  // namespace rondel::plan
