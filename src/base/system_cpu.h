// The instructions for products of bytes that this CPU has.
#pragma once

namespace rondel::system {

struct DotInstructions {
  bool avx_vnni;
  bool avx512_vnni;
  bool arm;
};

// Every way gives the same sums. Tests clear these to show it.
extern DotInstructions dot_instructions;

}  // namespace rondel::system
