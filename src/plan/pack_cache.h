// A model's weights in the order that the kernels read them, shared by all its plans.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "rondel/io.h"

namespace rondel::plan {

// The keys are digests of the release, the instruction set and what was packed.
struct PackCache {
  std::mutex mutex;
  NamedTensors loaded;  // from the model's file
  // These last only as long as a plan uses them, since some depend on the sizes of the inputs.
  std::map<std::string, std::weak_ptr<const Tensor>> made;
};

}  // namespace rondel::plan
