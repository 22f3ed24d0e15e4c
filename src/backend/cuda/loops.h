// The entries of the GPU's Backend table, written over launcher.h; backend.h says what each does.
#pragma once

#include "backend/backend.h"

namespace rondel::cuda {

int64_t forward_scratch(const LayerShape& shape, const Schedule& schedule, bool packed);
void forward(const LayerForward<float>& args, float* scratch, const WorkerContext& workers);

int64_t backward_scratch(const LayerShape& shape, const Schedule& schedule, int threads);
void backward(const LayerBackward<float>& args, float* scratch, const WorkerContext& workers);

void sample(const math::SampleArgs& sample, Interval elements);
void gather(const Gather& args);
void add(const float* from, float* to, Interval elements);

// The table of these entries. `library` may be null.
constexpr Backend<float> backend_with(const LayerLibrary<float>* library) {
  return {"cuda", nullptr, nullptr, forward_scratch, forward, backward_scratch, backward,
          sample, gather,  add,     library};
}

}  // namespace rondel::cuda
