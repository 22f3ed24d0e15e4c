// The model of tests/data, a clip, and what ONNX Runtime makes of it.
#pragma once

#include "rondel/stream.h"

namespace rondel::testing {

inline constexpr const char* kSamplerPath = RONDEL_TEST_DATA "/version1.rondel";
inline constexpr const char* kAmpPath = RONDEL_TEST_DATA "/amp.nam";

struct Sampler {
  Model model = Model::load(kSamplerPath);
  NamedTensors stored = load_safetensors(RONDEL_TEST_DATA "/version1.safetensors").tensors;
  std::span<const float> clip = stored.at("clip").values<const float>();
  Shape shape{1, 16};

  TensorView frame(size_t index) const { return {&clip[index], DType::float32, shape}; }
};

}  // namespace rondel::testing
