// The GPU's back end, over the launcher.
#pragma once

#include "backend/backend.h"

namespace rondel::cuda {

int64_t forward_scratch(const LayerShape& shape, const Schedule& schedule, bool packed);
void forward(const LayerForward<float>& args, float* scratch, const Crew& crew);

int64_t backward_scratch(const LayerShape& shape, const Schedule& schedule, int threads);
void backward(const LayerBackward<float>& args, float* scratch, const Crew& crew);

void draw(const math::Draw& draw, Range elements);
void gather(const Gather& args);
void add(const float* from, float* to, Range elements);

constexpr Backend<float> backend_with(const LayerLibrary<float>* library) {
  return {"cuda", nullptr, nullptr, forward_scratch, forward, backward_scratch, backward,
          draw,   gather,  add,     library};
}

}  // namespace rondel::cuda
