// Compiles a run of cheap elementwise instructions to one AVX2 loop, which keeps the values between them in
// registers. The interpreter stores and reloads each one, which takes several times as long as an addition.
//
// The loop gives the bits of math::apply, since it takes the same exactly rounded steps. Costly functions,
// such as tanh, gain little and stay with the interpreter. The code depends only on the functions and the
// slots: sizes, addresses and a model's numbers are all data.
#pragma once

#include <string>
#include <vector>

#include "backend/graph_kernels.h"

namespace rondel::x86 {

// Where the element [row, column] of a block is, from the start of a slot.
enum class Layout : uint8_t {
  number,  // 0
  dense,   // row * columns + column
  row,     // column
  column,  // row * the slot's row stride
  rows,    // row * the slot's row stride + column
};

struct CompiledLoop {
  std::string code;  // of a LoopFunction; it runs at any address
  std::vector<float> constants;
};

// The block is not empty. `slots` has an address for each layout, and then that of kSpillBytes of scratch.
using LoopFunction = void (*)(void* const* slots, const int64_t* row_strides, int64_t rows, int64_t columns,
                              const float* constants);

inline constexpr size_t kMostLoopInstructions = 200;
inline constexpr int64_t kSpillBytes = 32 * kMostLoopInstructions;

bool can_compile(math::Function function);

// A slot past those of `layouts` is a local: it is written once, and has no memory.
CompiledLoop compile_loop(std::span<const Instruction> instructions, std::span<const Layout> layouts);

}  // namespace rondel::x86
