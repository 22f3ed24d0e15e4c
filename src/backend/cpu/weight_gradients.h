// Adds one run of rows to the gradients of weights: dW += d_output^T * input, and db += sum of d_output.
// The sums go over the rows, in the order of gemm.h.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "backend/cpu/panels.h"
#include "base/interval.h"
#include "base/matrix.h"

namespace rondel::cpu::RONDEL_ISA {

// The input and the gradients of one linear map. Either gradient may be null.
struct LinearGradient {
  const Operand& input;  // [rows, inputs], packed if `weight` is wanted
  float* weight;         // [outputs, inputs]
  float* bias;           // [outputs]
};

// The output gradient for one run of rows, and this thread's part in using it.
struct RunGradient {
  int64_t rows;
  Matrix<const float> d_output;  // [rows, outputs]
  Interval outputs;              // the outputs that this thread computes
  bool first_run;                // the gradients hold nothing yet
  float* scratch;                // this thread's own
};

// The size of RunGradient::scratch, in floats.
int64_t run_gradient_scratch(int64_t rows);

// `maps` have the same output gradient, and so share the work of transposing it.
void add_weight_gradients(const RunGradient& run, std::initializer_list<LinearGradient> maps);

}  // namespace rondel::cpu::RONDEL_ISA
