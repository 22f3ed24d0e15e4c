#include "plan/x86/loop_compiler.h"

#include <algorithm>
#include <array>
#include <optional>

#include "plan/x86/assembler.h"

namespace rondel::x86 {
namespace {

using math::Function;

// LoopFunction's arguments, in the System V calling convention, and the loops' counters.
constexpr Gpr kSlots = rdi, kStrides = rsi, kRows = rdx, kColumns = rcx, kConstants = r8;
constexpr Gpr kElement = r9, kColumn = r10, kRow = r11;
constexpr Gpr kCalleeSaved[] = {rbx, rbp, r12, r13, r14, r15};

// The vector registers that hold values. The other two are scratch within one instruction.
constexpr int kValueRegisters = 14;
constexpr int kScratch = 14, kMask = 15;
constexpr int kNoSlot = -1;

enum Constant : uint8_t { kSign, kOne, kFirstParameter };

bool has_parameters(Function function) {
  return function >= Function::clamp && function <= Function::hard_swish;
}
bool has_row_stride(Layout layout) { return layout == Layout::column || layout == Layout::rows; }

class LoopCompiler {
 public:
  LoopCompiler(std::span<const Instruction> instructions, std::span<const Layout> layouts)
      : instructions_(instructions), layouts_(layouts), pointers_(layouts.size()) {
    std::vector<bool> is_used(layouts.size());
    for (const Instruction& instruction : instructions) {
      if (!is_local(instruction.result)) is_used[instruction.result] = true;
      for (const uint8_t slot : instruction.inputs()) {
        if (!is_local(slot)) is_used[slot] = true;
      }
    }
    for (size_t slot = 0; slot < layouts.size(); ++slot) {
      if (!is_used[slot]) continue;
      used_.push_back(slot);
      has_rows_ |= layouts[slot] > Layout::dense;
    }
  }

  std::string compile() {
    out_.endbr64();
    if (!has_rows_) out_.imul(kColumns, kRows);
    const std::vector<Gpr> saved = keep_pointers_in_registers();
    out_.clear(kElement);
    if (has_rows_) out_.clear(kRow);
    const size_t row_start = out_.here();
    if (has_rows_) out_.clear(kColumn);
    emit_row();
    if (has_rows_) {
      for (const size_t slot : used_) {
        if (!pointers_[slot] || !has_row_stride(layouts_[slot])) continue;
        out_.mov(rax, entry(kStrides, slot));
        out_.lea(*pointers_[slot], Rm::float_at(*pointers_[slot], rax));
      }
      out_.add_number(kRow, 1);
      out_.cmp(kRow, kRows);
      out_.aim(out_.jump_if(Condition::less), row_start);
    }
    std::for_each(saved.rbegin(), saved.rend(), [&](Gpr reg) { out_.pop(reg); });
    out_.vzeroupper();
    out_.ret();
    return std::move(out_.bytes);
  }

 private:
  static Rm entry(Gpr table, size_t slot) { return Rm::at(table, static_cast<int32_t>(8 * slot)); }

  bool is_local(size_t slot) const { return slot >= layouts_.size(); }

  // The other slots have their addresses worked out at each use, which costs most for those with a row
  // stride. Returns the registers that it has pushed.
  std::vector<Gpr> keep_pointers_in_registers() {
    std::vector<Gpr> spare(std::begin(kCalleeSaved), std::end(kCalleeSaved));
    if (!has_rows_) spare.insert(spare.end(), {kStrides, kRows, kColumn, kRow});
    std::vector<Gpr> saved;
    for (const Layout layout : {Layout::rows, Layout::column, Layout::dense, Layout::row, Layout::number}) {
      for (const size_t slot : used_) {
        if (layouts_[slot] != layout || spare.empty()) continue;
        const Gpr reg = pointers_[slot].emplace(spare.back());
        if (spare.size() <= std::size(kCalleeSaved)) out_.push(saved.emplace_back(reg));
        spare.pop_back();
        out_.mov(reg, entry(kSlots, slot));
      }
    }
    return saved;
  }

  // A row goes eight elements at a time, then four, then one, so that no access passes its end.
  void emit_row() {
    const Gpr position = has_rows_ ? kColumn : kElement;
    std::vector<size_t> exits;
    for (const int8_t lanes : {8, 4, 1}) {
      const auto compare_with_end = [&] {
        out_.lea(rax, Rm::at(position, lanes));
        out_.cmp(rax, kColumns);
      };
      compare_with_end();
      const size_t skip = out_.jump_if(Condition::greater);
      emit_body(lanes);
      out_.add_number(kElement, lanes);
      if (has_rows_) out_.add_number(kColumn, lanes);
      compare_with_end();
      out_.aim(out_.jump_if(Condition::less_or_equal), skip);
      out_.cmp(position, kColumns);
      exits.push_back(out_.jump_if(Condition::equal));
      out_.aim(skip, out_.here());
    }
    for (const size_t exit : exits) out_.aim(exit, out_.here());
  }

  void emit_body(int lanes) {
    lanes_ = lanes;
    std::ranges::fill(held_, kNoSlot);
    spilled_.clear();
    int parameter = kFirstParameter;
    for (size_t i = 0; i < instructions_.size(); ++i) {
      const Instruction& instruction = instructions_[i];
      std::array<int, 3> inputs{};
      std::ranges::transform(instruction.inputs(), inputs.begin(),
                             [&](uint8_t slot) { return load(slot, i); });
      for (const uint8_t slot : instruction.inputs()) {
        if (slot == instruction.result || next_read(slot, i + 1) == kNever) forget(slot);
      }
      forget(instruction.result);
      const int result = take_register(instruction.result, i + 1);
      emit_function(instruction.function, result, inputs, parameter);
      if (has_parameters(instruction.function)) parameter += 2;
      if (!is_local(instruction.result))
        op(lanes == 1 ? vmovss_store : vmovups_store, result, 0, address_of(instruction.result));
      if (next_read(instruction.result, i + 1) == kNever) forget(instruction.result);
    }
  }

  // y may be the register of an input, so only the last operation writes it.
  void emit_function(Function function, int y, std::array<int, 3> inputs, int parameter) {
    const auto [a, b, c] = inputs;
    switch (function) {
      case Function::negate:
        return op(vxorps, y, a, constant(kScratch, kSign));
      case Function::absolute:
        return op(vandnps, y, constant(kScratch, kSign), a);
      case Function::relu:
        return op(vandnps, y, mask(Predicate::less_or_equal, a, zero()), a);
      case Function::square_root:
        return op(vsqrtps, y, 0, a);
      case Function::clamp:  // vmaxps and vminps give their second operand if either is NaN
        op(vmaxps, kScratch, constant(kScratch, parameter), a);
        return op(vminps, y, constant(kMask, parameter + 1), kScratch);
      case Function::affine:
        return op(vmovups_load, y, 0, affine(a, parameter));
      case Function::hard_sigmoid:
        return op(vmovups_load, y, 0, hard_sigmoid(a, parameter));
      case Function::hard_swish:
        return op(vmulps, y, a, hard_sigmoid(a, parameter));
      case Function::add:
        return op(vaddps, y, a, b);
      case Function::multiply:
        return op(vmulps, y, a, b);
      case Function::subtract:
        return op(vsubps, y, a, b);
      case Function::divide:
        return op(vdivps, y, a, b);
      case Function::maximum:
      case Function::minimum:
        op(function == Function::maximum ? vmaxps : vminps, kScratch, b, a);
        return select(y, mask(Predicate::unordered, b, b), b, kScratch);
      case Function::equal:
        return one_where(y, mask(Predicate::equal, a, b));
      case Function::less:
        return one_where(y, mask(Predicate::less, a, b));
      case Function::less_or_equal:
        return one_where(y, mask(Predicate::less_or_equal, a, b));
      case Function::leaky:
        mask(Predicate::less, a, zero());
        op(vmulps, kScratch, a, b);
        return select(y, kMask, kScratch, a);
      case Function::where:
        return select(y, mask(Predicate::not_equal, a, zero()), b, c);
      default:  // the identity
        if (y != a) op(vmovups_load, y, 0, a);
    }
  }

  void op(Vex opcode, int to, int first, Rm last) { out_.vector(opcode, lanes_ == 8, to, first, last); }

  int constant(int to, int index) { return op(vbroadcastss, to, 0, Rm::at(kConstants, 4 * index)), to; }
  int zero() { return op(vxorps, kScratch, kScratch, kScratch), kScratch; }

  int affine(int x, int parameter) {
    constant(kScratch, parameter);
    op(vfmadd213ps, kScratch, x, constant(kMask, parameter + 1));
    return kScratch;
  }

  int hard_sigmoid(int x, int parameter) {
    affine(x, parameter);
    op(vxorps, kMask, kMask, kMask);
    op(vmaxps, kScratch, kMask, kScratch);
    op(vminps, kScratch, constant(kMask, kOne), kScratch);
    return kScratch;
  }

  int mask(Predicate predicate, int a, int b) {
    op(vcmpps, kMask, a, b);
    out_.byte(static_cast<int>(predicate));
    return kMask;
  }

  void select(int y, int condition, int if_true, int if_false) {
    op(vblendvps, y, if_false, if_true);
    out_.byte(condition << 4);
  }

  void one_where(int y, int condition) { op(vandps, y, condition, constant(kScratch, kOne)); }

  // The current elements of a slot that has memory. May emit code that sets rax.
  Rm address_of(size_t slot) {
    const Layout layout = layouts_[slot];
    if (!pointers_[slot] && has_row_stride(layout)) {
      out_.mov(rax, entry(kStrides, slot));
      out_.imul(rax, kRow);
      out_.add(rax, rax), out_.add(rax, rax);
      out_.add(rax, entry(kSlots, slot));
    } else if (!pointers_[slot]) {
      out_.mov(rax, entry(kSlots, slot));
    }
    const Gpr base = pointers_[slot].value_or(rax);
    if (is_broadcast(slot)) return Rm::at(base);
    return Rm::float_at(base, layout == Layout::dense ? kElement : kColumn);
  }

  bool is_broadcast(size_t slot) const {
    return layouts_[slot] == Layout::number || layouts_[slot] == Layout::column;
  }

  // Where a local is kept while it has no register. Emits code that sets rax.
  Rm spill_place(size_t slot) {
    const auto index = std::ranges::find(spilled_, slot) - spilled_.begin();
    if (index == std::ssize(spilled_)) spilled_.push_back(slot);
    out_.mov(rax, entry(kSlots, layouts_.size()));
    return Rm::at(rax, static_cast<int32_t>(32 * index));
  }

  // The first instruction from `first` on that reads the value which is now in this slot.
  static constexpr size_t kNever = SIZE_MAX;
  size_t next_read(int slot, size_t first) const {
    for (size_t i = first; i < instructions_.size(); ++i) {
      if (std::ranges::count(instructions_[i].inputs(), slot) > 0) return i;
      if (instructions_[i].result == slot) break;
    }
    return kNever;
  }

  void forget(int slot) { std::ranges::replace(held_, slot, kNoSlot); }

  // A free register, or else the one whose value is needed last, as seen from the instruction `now`.
  int take_register(int slot, size_t now) {
    auto* taken = std::ranges::find(held_, kNoSlot);
    if (taken == std::end(held_))
      taken = std::ranges::max_element(held_, {}, [&](int each) { return next_read(each, now); });
    const auto reg = static_cast<int>(taken - held_);
    if (*taken != kNoSlot && is_local(*taken) && std::ranges::count(spilled_, size_t(*taken)) == 0)
      op(vmovups_store, reg, 0, spill_place(*taken));
    *taken = slot;
    return reg;
  }

  // The register that holds this input of the instruction `now`.
  int load(int slot, size_t now) {
    if (auto* const found = std::ranges::find(held_, slot); found != std::end(held_))
      return static_cast<int>(found - held_);
    const int reg = take_register(slot, now);
    if (is_local(slot)) {
      op(vmovups_load, reg, 0, spill_place(slot));
    } else {
      op(lanes_ == 1 || is_broadcast(slot) ? vbroadcastss : vmovups_load, reg, 0, address_of(slot));
    }
    return reg;
  }

  std::span<const Instruction> instructions_;
  std::span<const Layout> layouts_;
  std::vector<size_t> used_;                  // the slots with memory that the instructions use
  std::vector<std::optional<Gpr>> pointers_;  // for each slot, the register that has its current row
  bool has_rows_ = false;                     // if not, the block is one long row
  Assembler out_;

  // The state of the body that is being emitted.
  int lanes_ = 0;
  int held_[kValueRegisters] = {};  // the slot whose value each register has
  std::vector<size_t> spilled_;     // the locals that have a place in the scratch
};

}  // namespace

bool can_compile(Function function) {
  using enum Function;
  constexpr Function cheap[] = {
      identity, negate,   absolute, relu,    square_root, clamp, affine, hard_sigmoid,  hard_swish, add,
      multiply, subtract, divide,   maximum, minimum,     equal, less,   less_or_equal, leaky,      where};
  return std::ranges::count(cheap, function) > 0;
}

CompiledLoop compile_loop(std::span<const Instruction> instructions, std::span<const Layout> layouts) {
  CompiledLoop loop{LoopCompiler(instructions, layouts).compile(), {-0.0F, 1.0F}};
  for (const Instruction& instruction : instructions) {
    if (has_parameters(instruction.function))
      loop.constants.insert(loop.constants.end(), {instruction.alpha, instruction.beta});
  }
  return loop;
}

}  // namespace rondel::x86
