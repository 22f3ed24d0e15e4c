// The forward time loop for one sequence through a narrow layer, as an amp model or a small policy has.
//
// Such a step is bound by latency: each waits for the last one's h. So the GEMM and the cell are one piece of
// code, the gates never leave the registers, and no partial vector lies on the path from one h to the next.
#pragma once

#include "backend/cpu/panels.h"
#include "backend/cpu/time_loop.h"

namespace rondel::cpu::RONDEL_ISA {

// Whether a run of one sequence, with no resets, masks or projection, suits this loop.
bool suits_narrow_loop(const LayerShape& shape, const Operand& weights, const Run& run);

// `input` is the GEMM for all the run's rows, not yet done. Of `recurrent`, only the weights and the bias
// count.
void take_narrow_run(const LayerForward<float>& args, const Gemm& input, const Gemm& recurrent,
                     const Run& run);

}  // namespace rondel::cpu::RONDEL_ISA
