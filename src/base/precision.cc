#include "base/precision.h"

#include <algorithm>
#include <atomic>
#include <cctype>

#include "base/fail.h"

namespace rondel {
namespace {

constexpr std::string_view kNames[] = {"ieee", "tf32", "fp16", "bf16", "int8"};
std::atomic<Precision> process_precision{Precision::ieee};

}  // namespace

std::string_view to_string(Precision precision) { return kNames[static_cast<size_t>(precision)]; }

Precision parse_precision(std::string_view name) {
  const auto* const found = std::ranges::find_if(kNames, [&](std::string_view each) {
    return std::ranges::equal(name, each, {}, [](unsigned char letter) { return std::tolower(letter); });
  });
  if (found == std::end(kNames))
    fail("precision is ", excerpt(name), ", expected one of: ieee, fp16, bf16, int8, and on a GPU tf32");
  return static_cast<Precision>(found - kNames);
}

Precision default_precision() { return process_precision; }
void set_default_precision(Precision precision) { process_precision = precision; }

Precision checked_on(Device device, Precision precision) {
  if (device == kCpu && precision == Precision::tf32)
    fail("precision is tf32, which needs a GPU; on the cpu it is one of: ieee, fp16, bf16, int8");
  if (device != kCpu && is_narrow(precision))
    fail("precision is ", to_string(precision), ", which needs the cpu; on a GPU it is one of: ieee, tf32");
  return precision;
}

}  // namespace rondel
