// The name and the traits of each RnnMode. This is the only file above the back ends that sees the cells.
#include <array>
#include <string>

#include "math/cells/cells.h"
#include "rnn/config.h"
#include "rondel/internal/rnn_modes.h"

namespace rondel {
namespace {

// In the order of the enum.
constexpr std::string_view kModeNames[] = {"RNN_RELU", "RNN_TANH", "LSTM", "GRU"};
constexpr size_t kModeCount = std::size(kModeNames);

template <class Cell>
constexpr math::CellTraits declared_by(Cell /*cell*/) {
  static_assert(Cell::kSaved >= Cell::kGates,
                "without a tape, a cell's saved values overwrite its gates in one buffer of kSaved blocks");
  return {Cell::kGates, Cell::kSaved, Cell::kHasC, Cell::kReadsH, Cell::kSummedGates};
}

constexpr std::array<math::CellTraits, kModeCount> kTraits = [] {
  std::array<math::CellTraits, kModeCount> traits{};
  for (size_t mode = 0; mode < kModeCount; ++mode)
    traits[mode] = math::visit_cell(static_cast<RnnMode>(mode), [](auto cell) { return declared_by(cell); });
  return traits;
}();

[[noreturn]] void fail_for_mode(const std::string& given) {
  std::string expected(kModeNames[0]);
  for (size_t mode = 1; mode < kModeCount; ++mode)
    expected.append(mode + 1 < kModeCount ? ", " : " or ").append(kModeNames[mode]);
  fail("mode is ", given, ", expected ", expected);
}

size_t checked_index(RnnMode mode) {
  const auto index = static_cast<size_t>(mode);
  if (index >= kModeCount) fail_for_mode(std::to_string(index));
  return index;
}

}  // namespace

std::string_view to_string(RnnMode mode) { return kModeNames[checked_index(mode)]; }

RnnMode parse_rnn_mode(std::string_view name) {
  for (size_t index = 0; index < kModeCount; ++index) {
    if (name == kModeNames[index]) return static_cast<RnnMode>(index);
  }
  fail_for_mode(excerpt(name));
}

std::span<const std::string_view> rnn_mode_names() { return kModeNames; }

const math::CellTraits& traits_of(RnnMode mode) { return kTraits[checked_index(mode)]; }

bool has_c(RnnMode mode) { return traits_of(mode).has_c; }

}  // namespace rondel
