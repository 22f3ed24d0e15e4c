// The packed weights that a model's file stores with SaveOptions::pack.
#pragma once

#include "rondel/model.h"

namespace rondel {

// The packed weights, by their keys in plan::WeightCache. They are packed afresh, for the smallest inputs
// that the model takes, so they do not depend on what the model has run before. Throws if none of the sizes
// that are tried suits the model.
NamedTensors packed_weights(const Model& model);

}  // namespace rondel
