// A model's weights in the order that the kernels read them, shared by all its plans.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "rondel/tensor.h"

namespace rondel::plan {

struct PackCache {
  std::mutex mutex;
  // By a digest of the release, the instruction set and what was packed.
  std::map<std::string, Tensor, std::less<>> entries;
};

}  // namespace rondel::plan
