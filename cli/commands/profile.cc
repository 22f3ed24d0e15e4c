// rondel profile: the time of each layer and op, rated against this machine's peaks.
#include "rondel/profile.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdio>

#include "commands/timing.h"
#include "rondel/internal/peaks.h"
#include "support/escape.h"
#include "support/json.h"

namespace rondel::cli {
namespace {

// A profile row's speeds, and their fractions of this machine's peaks.
struct Rated {
  double gflops;
  double of_peak;
  double gigabytes;
  double of_bandwidth;

  const char* bound() const {
    if (std::max(of_peak, of_bandwidth) < 0.3) return "latency";
    return of_peak >= of_bandwidth ? "arithmetic" : "memory";
  }
};

// Measures this machine's peaks, each once, when a row first needs them.
class Ceilings {
 public:
  double flops(int threads) { return measured(0, threads); }

  Rated rate(const ProfileRow& row) {
    const auto size = static_cast<int64_t>(
        std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(row.working_set, 1 << 15))) / 2);
    return {row.flops / row.seconds / 1e9, row.flops / row.seconds / flops(row.threads),
            row.nbytes / row.seconds / 1e9, row.nbytes / row.seconds / measured(size, row.threads)};
  }

  // The measured peaks, by working set (0 for arithmetic) and threads.
  std::map<std::pair<int64_t, int>, double> known;

 private:
  double measured(int64_t size, int threads) {
    double& value = known[{size, threads}];
    if (value == 0) value = size == 0 ? peak_flops({threads}) : peak_bytes_per_second(size, {threads});
    return value;
  }
};

std::string shortened(const std::string& name, size_t width) {
  std::string whole = printable(name);
  std::string_view end = whole;
  if (end.size() <= width) return whole;
  while (end.size() > width - 2) end.remove_prefix(first_character(end).bytes.size());
  return joined("..", end);
}

}  // namespace

void profile_model(const Flags& flags) {
  TimedCall call(open_model(flags), flags);
  int64_t calls = 0;
  const std::vector<ProfileRow> rows = profile([&] {
    const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(flags.seconds);
    for (; calls == 0 || std::chrono::steady_clock::now() < end; ++calls) call();
  });
  double total = 0;
  for (const ProfileRow& row : rows) total += row.seconds;
  const double each = 1e6 / static_cast<double>(calls);

  Ceilings ceilings;
  Json json = Json::array();
  if (!flags.json)
    std::printf("%-32s %-18s %6s %10s %6s %8s %5s %7s %5s  %s\n", "layer", "op", "calls", "us", "share",
                "GFLOP/s", "peak", "GB/s", "peak", "bound by");
  for (const ProfileRow& row : rows) {
    const Rated rated = ceilings.rate(row);
    const double count = static_cast<double>(row.calls) / static_cast<double>(calls);
    if (flags.json) {
      json.push_back({{"layer", row.layer},
                      {"op", row.op},
                      {"calls", count},
                      {"us", row.seconds * each},
                      {"share", row.seconds / total},
                      {"gflops", rated.gflops},
                      {"of_peak", rated.of_peak},
                      {"gb_per_s", rated.gigabytes},
                      {"of_bandwidth", rated.of_bandwidth},
                      {"bound", rated.bound()}});
      continue;
    }
    std::printf("%-32s %-18s %6g %10.2f %5.1f%% %8.1f %4.0f%% %7.1f %4.0f%%  %s\n",
                shortened(row.layer, 32).c_str(), shortened(row.op, 18).c_str(), count, row.seconds * each,
                100 * row.seconds / total, rated.gflops, 100 * rated.of_peak, rated.gigabytes,
                100 * rated.of_bandwidth, rated.bound());
  }
  if (flags.json) return void(std::fputs(json_text(json, 1).c_str(), stdout));
  std::printf("\n%.2f us a %s on %s, the mean of %s. Peaks measured here:\n", total * each,
              call.steps ? "step" : "run", std::string(isa()).c_str(), joined(calls).c_str());
  for (const auto& [key, value] : ceilings.known) {
    std::printf("  %6.1f %s on %d thread%s\n", value / 1e9,
                key.first == 0 ? "GFLOP/s" : joined("GB/s from ", key.first >> 10, " KiB").c_str(),
                key.second, key.second == 1 ? "" : "s");
  }
}

}  // namespace rondel::cli
