// The entries of this instruction set's GraphKernels table; backend/graph_kernels.h says what each does.
#pragma once

#include "backend/graph_kernels.h"

namespace rondel::cpu::RONDEL_ISA {

bool evaluate(std::span<const Instruction> instructions, void* const* slots, int64_t count);
void reduce(const Reduction& args);
void copy_words(Grid<const void> from, Grid<void> to, int64_t rows, int64_t columns);

extern const WideKernels kWideKernels;
void pack_integers(const int8_t* codes, const int32_t* zeros, int64_t depth, int64_t columns, float* packed);
void multiply_integers(const IntegerGemm& gemm);

void convolve_winograd(const WinogradArgs& args);
void convolve(const ConvArgs& args);
void convolve_narrow(const NarrowConvArgs& args);
void convolve_channels(const ConvArgs& args);
void sum_channels(const ConvArgs& args);
void max_channels(const ConvArgs& args);

float spin(int64_t multiply_adds);
float read_through(const float* data, int64_t count);

}  // namespace rondel::cpu::RONDEL_ISA
