// The int8 dot-product instructions that this CPU has.
#pragma once

namespace rondel::system {

struct DotInstructions {
  bool avx_vnni;
  bool avx512_vnni;
  bool arm;
};

// Detected at load. The int8 GEMM gives the same sums with or without them; tests clear the flags to show it.
extern DotInstructions dot_instructions;

// Only the system can tell.
bool has_arm_dot_product() noexcept;

}  // namespace rondel::system
