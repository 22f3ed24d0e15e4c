// MapKernel, a map's instructions in the form that runs on one block of elements.
//
// Runs of cheap float32 instructions become compiled loops where the build and the CPU allow it. The others
// are interpreted, one instruction at a time over the whole block.
#pragma once

#include "base/build_options.h"
#include "plan/lookahead.h"
#include "plan/machine_code.h"
#include "plan/x86/loop_compiler.h"

namespace rondel::plan {

// In a map's instructions, a slot below kMaxOperands is an operand, and kMaxOperands + i is the result of
// instruction i.
inline constexpr size_t kMaxOperands = 48;
inline constexpr size_t kMaxInstructions = x86::kMostLoopInstructions;

class MapKernel {
 public:
  static constexpr size_t kMaxSlots = kMaxOperands + kMaxInstructions + 1;

  MapKernel() = default;
  // The operand k, for each k below stored.size(), is the result of the instruction stored[k]. Loops are
  // compiled only if `compiles` is set.
  MapKernel(std::span<const Instruction> instructions, std::span<const uint8_t> stored, size_t operands,
            Evaluate interpreter, bool compiles);

  // The blocks of scratch that it needs, which are the slots after the operands.
  int64_t registers() const { return registers_; }
  // Whether an interpreted instruction reads or writes this operand.
  bool interprets(size_t operand) const;
  // Whether it makes a single pass over a block.
  bool is_one_pass() const { return passes_.size() == 1 && (passes_[0].is_compiled || code_.size() == 1); }

  // Lets interpreted instructions read these operands as one number, where they can. Returns, for each
  // operand, whether they still need it as a dense block.
  std::vector<bool> take_as_numbers(const std::vector<bool>& is_number);
  // Adds the compiled loops to `code`, which must outlive this kernel, given the layout of each operand.
  void compile(std::vector<x86::Layout> layouts, MachineCode& code);

  struct Block {
    void** slots;  // the addresses of the operands and the registers, with room for kMaxSlots
    const int64_t* row_strides;
    int64_t rows;
    int64_t columns;
  };
  // Returns false if an integer was divided by zero. `lookahead` may be null.
  bool run(const Block& block, Lookahead* lookahead) const {
    alignas(64) std::byte spills[kCompilesLoops ? x86::kSpillBytes : 1];
    block.slots[operands_ + registers_] = spills;
    const int64_t count = block.rows * block.columns;
    bool is_sound = true;
    for (const Pass& pass : passes_) {
      if (kCompilesLoops && pass.is_compiled) {
        if (lookahead != nullptr) lookahead->advance(count);
        machine_code_->at<x86::LoopFunction>(pass.offset)(block.slots, block.row_strides, block.rows,
                                                          block.columns, pass.constants.data());
        continue;
      }
      const size_t together = lookahead == nullptr ? pass.count : 1;
      for (size_t i = 0; i < pass.count; i += together) {
        if (lookahead != nullptr) lookahead->advance(count);
        is_sound &= interpreter_({&code_[pass.first + i], together}, block.slots, count);
      }
    }
    return is_sound;
  }

 private:
  // Consecutive instructions of `code_` that are one compiled loop, or are all interpreted.
  struct Pass {
    size_t first;
    size_t count;
    bool is_compiled;
    int64_t offset = 0;  // in the machine code
    std::vector<float> constants = {};
  };

  std::span<Instruction> instructions_of(const Pass& pass) { return {&code_[pass.first], pass.count}; }
  void assign_slots(std::span<const uint8_t> stored, const std::vector<bool>& is_local);

  std::vector<Instruction> code_;
  std::vector<Pass> passes_;
  size_t operands_ = 0;
  int64_t registers_ = 0;
  Evaluate interpreter_ = nullptr;
  const MachineCode* machine_code_ = nullptr;
};

}  // namespace rondel::plan
