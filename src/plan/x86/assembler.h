// Encodes the few x86-64 instructions that loop_compiler.cc needs. The encodings are those of Intel's
// Software Developer's Manual, volume 2, chapter 2.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>

namespace rondel::x86 {

// The general-purpose registers, by their numbers. Vector registers are plain numbers from 0 to 15.
enum Gpr : uint8_t { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15 };

// An instruction's register-or-memory operand.
struct Rm {
  Rm(int reg) : base(reg) {}

  // The memory at base + offset.
  static Rm at(Gpr base, int32_t offset = 0) { return {base, rsp, offset}; }
  // The memory at base + 4 * index.
  static Rm float_at(Gpr base, Gpr index) { return {base, index, 0}; }

  int base;
  bool is_memory = false;
  Gpr index = rsp;  // which is how the encoding says that there is none
  int32_t offset = 0;

 private:
  Rm(Gpr from, Gpr by, int32_t bytes) : base(from), is_memory(true), index(by), offset(bytes) {}
};

// The opcode of a vector instruction.
struct Vex {
  uint8_t opcode;
  uint8_t prefix = 0;  // 1 for 66, 2 for F3
  uint8_t map = 1;     // 1 for 0F, 2 for 0F38, 3 for 0F3A
};

inline constexpr Vex vmovups_load{0x10}, vmovups_store{0x11}, vmovss_store{0x11, 2}, vbroadcastss{0x18, 1, 2},
    vsqrtps{0x51}, vandnps{0x55}, vxorps{0x57}, vaddps{0x58}, vmulps{0x59}, vsubps{0x5C}, vminps{0x5D},
    vdivps{0x5E}, vmaxps{0x5F}, vcmpps{0xC2}, vandps{0x54}, vblendvps{0x4A, 1, 3}, vfmadd213ps{0xA8, 1, 2};

// vcmpps's last byte. Only the last two are true if an operand is NaN.
enum class Predicate : uint8_t { equal = 0, less = 1, less_or_equal = 2, unordered = 3, not_equal = 4 };

// The conditions of a jump after a signed comparison.
enum class Condition : uint8_t { equal = 0x4, less = 0xC, less_or_equal = 0xE, greater = 0xF };

class Assembler {
 public:
  std::string bytes;

  void byte(int value) { bytes.push_back(static_cast<char>(value)); }

  // op to, first, last: on ymm registers if `is_wide`, else on xmm. `first` is 0 where the op has none.
  void vector(Vex op, bool is_wide, int to, int first, Rm last) {
    const int inverted = ~extension_bits(to, last) & 7;
    const int tail = (~first & 15) << 3 | (is_wide ? 4 : 0) | op.prefix;
    if (op.map == 1 && (inverted & 3) == 3) {
      byte(0xC5), byte((inverted & 4) << 5 | tail);
    } else {
      byte(0xC4), byte(inverted << 5 | op.map), byte(tail);
    }
    byte(op.opcode);
    operands(to, last);
  }

  void mov(Gpr to, Rm from) { general({0x8B}, to, from); }
  void add(Gpr to, Rm term) { general({0x03}, to, term); }
  void add_number(Gpr to, int8_t number) { general({0x83}, 0, to), byte(number); }
  void imul(Gpr to, Rm factor) { general({0x0F, 0xAF}, to, factor); }
  void lea(Gpr to, Rm address) { general({0x8D}, to, address); }
  void cmp(Gpr a, Rm b) { general({0x3B}, a, b); }
  void clear(Gpr reg) { general({0x33}, reg, reg); }
  void push(Gpr reg) { byte(0x40 | reg >> 3), byte(0x50 | (reg & 7)); }
  void pop(Gpr reg) { byte(0x40 | reg >> 3), byte(0x58 | (reg & 7)); }
  void endbr64() { bytes += "\xF3\x0F\x1E\xFA"; }
  void vzeroupper() { bytes += "\xC5\xF8\x77"; }
  void ret() { byte(0xC3); }

  size_t here() const { return bytes.size(); }
  // Emits a jump, and returns what `aim` needs to give it a target.
  size_t jump_if(Condition condition) {
    byte(0x0F), byte(0x80 | static_cast<int>(condition));
    bytes.append(4, '\0');
    return here();
  }
  void aim(size_t jump, size_t target) {
    const auto distance = static_cast<int32_t>(target - jump);
    std::memcpy(&bytes[jump - 4], &distance, 4);
  }

 private:
  // R, X and B: the top bits of the three register numbers.
  static int extension_bits(int reg, Rm rm) { return (reg >> 3) << 2 | (rm.index >> 3) << 1 | rm.base >> 3; }

  // An instruction on 64-bit registers.
  void general(std::initializer_list<int> opcode, int reg, Rm rm) {
    byte(0x48 | extension_bits(reg, rm));
    for (const int each : opcode) byte(each);
    operands(reg, rm);
  }

  // The ModR/M byte, and the SIB byte and the displacement that may follow it.
  void operands(int reg, Rm rm) {
    const int base = rm.base & 7;
    if (!rm.is_memory) return byte(0xC0 | (reg & 7) << 3 | base);
    // The numbers of rsp and rbp have other meanings: a SIB byte follows, and there is no base.
    const bool has_sib = rm.index != rsp || base == rsp;
    const int mode = rm.offset == static_cast<int8_t>(rm.offset) ? int{rm.offset != 0 || base == rbp} : 2;
    byte(mode << 6 | (reg & 7) << 3 | (has_sib ? rsp : base));
    if (has_sib) byte(2 << 6 | (rm.index & 7) << 3 | base);
    for (int k = 0; k < mode * mode; ++k) byte(rm.offset >> 8 * k);
  }
};

}  // namespace rondel::x86
