#include "rondel/dtype.h"

#include <array>

#include "base/fail.h"

namespace rondel {
namespace {

struct DTypeInfo {
  std::string_view name;
  int64_t item_size;
};

// In the order of the enum.
constexpr std::array<DTypeInfo, 2> kDTypes{{{"float32", 4}, {"float64", 8}}};

const DTypeInfo& info(DType dtype) {
  const auto index = static_cast<size_t>(dtype);
  if (index >= kDTypes.size()) fail("dtype ", index, " is unknown");
  return kDTypes[index];
}

}  // namespace

std::string_view to_string(DType dtype) { return info(dtype).name; }
int64_t item_size(DType dtype) { return info(dtype).item_size; }

}  // namespace rondel
