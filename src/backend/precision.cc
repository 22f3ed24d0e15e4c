#include "backend/precision.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/fail.h"
#include "rondel/internal/arguments.h"
#include "rondel/internal/text.h"

namespace rondel {
namespace {

constexpr std::string_view kNames[] = {"ieee", "tf32", "fp16", "bf16", "int8"};
std::atomic<Precision> process_precision{Precision::ieee};

}  // namespace

std::string_view to_string(Precision precision) { return kNames[static_cast<size_t>(precision)]; }

Precision parse_precision(std::string_view name) {
  const auto* const found = std::ranges::find(kNames, lower_case(name));
  if (found == std::end(kNames))
    fail("precision is ", excerpt(name), ", expected one of: ieee, fp16, bf16, int8, and on a GPU tf32");
  return static_cast<Precision>(found - kNames);
}

std::optional<Precision> parse_optional_precision(const char* name) {
  return name == nullptr ? std::nullopt : std::optional(parse_precision(name));
}

Precision default_precision() { return process_precision; }
void set_default_precision(Precision precision) { process_precision = precision; }

void check_range(Precision precision, std::span<const float> weights, std::string_view name) {
  if (precision != Precision::fp16 && precision != Precision::bf16) return;
  // Halfway from the largest finite value to the next power of two.
  const float limit = precision == Precision::fp16 ? 0x1.FFEp15F : 0x1.FFp127F;
  for (const float weight : weights) {
    if (std::abs(weight) >= limit && std::isfinite(weight))
      fail(name, " holds ", weight, ", which is infinite in ", to_string(precision), "; use ",
           precision == Precision::fp16 ? "bf16 or ieee" : "ieee");
  }
}

Precision checked_on(Device device, Precision precision) {
  if (device == kCpu && precision == Precision::tf32)
    fail("precision is tf32, which needs a GPU; on the cpu it is one of: ieee, fp16, bf16, int8");
  if (device != kCpu && is_low_precision(precision))
    fail("precision is ", to_string(precision), ", which needs the cpu; on a GPU it is one of: ieee, tf32");
  return precision;
}

}  // namespace rondel
