// rondel bench: the latency of a run or a step, the time to the first result, and the memory used.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>

#include "commands/timing.h"
#include "support/json.h"
#include "system/system.h"

namespace rondel::cli {
namespace {

double microseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

}  // namespace

void bench(const Flags& flags) {
  const Clock::time_point opened = Clock::now();
  const Model model = open_model(flags);
  const Streaming& streaming = model.streaming();
  TimedCall call(model, flags);
  const double first = microseconds_since(opened);
  const double megabytes = system::peak_memory() / (1 << 20);

  constexpr size_t most_samples = 10'000'000;
  std::vector<double> times;
  for (const Clock::time_point start = Clock::now();
       times.empty() || (microseconds_since(start) < flags.seconds * 1e6 && times.size() < most_samples);) {
    const Clock::time_point before = Clock::now();
    call();
    times.push_back(microseconds_since(before));
  }
  std::ranges::sort(times);
  const double median = times[times.size() / 2];
  const double p99 = times[times.size() * 99 / 100];
  std::cout << std::fixed << std::setprecision(1);
  if (flags.json) {
    std::cout << json_text({{"calls", times.size()},
                            {"median_us", median},
                            {"p99_us", p99},
                            {"worst_us", times.back()},
                            {"first_result_us", first},
                            {"resident_mb", megabytes},
                            {"isa", isa()}});
    return;
  }
  std::cout << times.size() << (call.steps ? " steps" : " runs") << " on " << isa() << "\n  median  "
            << median << " us\n  p99     " << p99 << " us\n  worst   " << times.back() << " us\n";
  const Framing framing = streaming.framing.value_or(Framing());
  int64_t samples = framing.hop;
  if (const auto time = streaming.time.begin(); time != streaming.time.end())
    samples = std::max<int64_t>(samples, 1) * call.given.tensors.at(time->first).shape()[time->second];
  // A model that works only when a window has filled has a median step that does almost nothing.
  const double mean = std::reduce(times.begin(), times.end()) / static_cast<double>(times.size());
  if (framing.rate > 0 && samples > 0)
    std::cout << "  " << 1e6 * static_cast<double>(samples) / static_cast<double>(framing.rate) / mean
              << " times as fast as real time\n";
  std::cout << "first result " << first / 1000 << " ms after opening, with " << megabytes << " MB resident\n";
}

}  // namespace rondel::cli
