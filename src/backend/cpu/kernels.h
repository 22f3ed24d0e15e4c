// The entries of this instruction set's Backend table; backend.h says what each does.
#pragma once

#include <cstdint>

#include "backend/backend.h"

namespace rondel::cpu::RONDEL_ISA {

int64_t packed_size(const LayerShape& shape);
void pack_layer(const LayerShape& shape, const LayerWeights<const float>& weights, float* packed);

int64_t forward_scratch(const LayerShape& shape, const Schedule& schedule, bool packed);
void forward(const LayerForward<float>& args, float* scratch, const WorkerContext& workers);

int64_t backward_scratch(const LayerShape& shape, const Schedule& schedule, int threads);
void backward(const LayerBackward<float>& args, float* scratch, const WorkerContext& workers);

void sample(const math::SampleArgs& sample, Interval elements);

void from_float32(DType dtype, const float* from, int64_t count, void* to);
void to_float32(DType dtype, const void* from, int64_t count, float* to);
void cast_native(DType source, const void* from, int64_t count, DType target, void* to);

extern const Backend<float> kBackend;

}  // namespace rondel::cpu::RONDEL_ISA
