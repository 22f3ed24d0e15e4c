// What plans make from a model's weights, held once for them all: weights packed in the order that the
// kernels read, and constants that the graph derives, such as a transposed table.
//
// Each key is a digest of what the entry was made from. An entry that a plan made lasts only as long as some
// plan uses it.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "rondel/io.h"

namespace rondel::plan {

class WeightCache {
 public:
  // The keys of derived constants start with this, and those of packed weights do not.
  static constexpr std::string_view kDerived = "derived ";

  // Undefined if there is no such entry.
  Tensor find(const std::string& key) const;
  // Adds a contiguous tensor, and returns the one to use: the earlier one, if the key is taken.
  Tensor add(const std::string& key, const Tensor& tensor);
  // The packed weights that plans have made, and still use.
  NamedTensors packed() const;

  NamedTensors loaded;  // from the model's file; set before the cache is shared

 private:
  std::map<std::string, std::weak_ptr<const Tensor>> made_;  // guarded by a ForkSafeLock
};

}  // namespace rondel::plan
