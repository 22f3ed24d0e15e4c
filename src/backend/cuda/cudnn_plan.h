// One layer as cuDNN describes it: its descriptors, its sizes, and where its weights lie.
#pragma once

#include <vector>

#include "backend/backend.h"
#include "backend/cuda/status.h"

namespace rondel::cuda {

class CudnnPlan {
 public:
  CudnnPlan(const LayerShape& shape, const Schedule& schedule, int directions);

  // A run of values that is contiguous both in one of Rondel's weights and in cuDNN's weight space.
  struct Piece {
    int direction;
    float* LayerWeights<float>::*gradient;
    const float* LayerWeights<const float>::*weight;
    int64_t offset;        // in the weight
    int64_t space_offset;  // in the weight space
    int64_t count;
  };
  // `space` is any weight space on the GPU; it is not read.
  std::vector<Piece> pieces(const float* space) const;

  struct Sizes {
    size_t work = 0;  // bytes
    size_t reserve = 0;
  };
  Sizes sizes(cudnnForwardMode_t mode) const;

  const LayerShape shape;
  const int directions;
  const int64_t sequences;  // the leading sequences that are not empty; cuDNN takes no empty ones
  size_t weight_bytes = 0;

  Owned<cudnnDropoutDescriptor_t, cudnnDestroyDropoutDescriptor> no_dropout;
  Owned<cudnnRNNDescriptor_t, cudnnDestroyRNNDescriptor> rnn;
  Owned<cudnnRNNDataDescriptor_t, cudnnDestroyRNNDataDescriptor> x;
  Owned<cudnnRNNDataDescriptor_t, cudnnDestroyRNNDataDescriptor> y;
  Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor> h;
  Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor> c;
};

// cuDNN's layers, for Backend::library.
extern const LayerLibrary<float> kCudnnLayers;

}  // namespace rondel::cuda
