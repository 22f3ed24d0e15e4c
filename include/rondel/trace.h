// Named ranges of time, for NVIDIA's profilers and for Perfetto.
//
// Ranges go to NVTX if a tool is attached, and to a Trace while there is one. Otherwise they cost a load and
// a branch. Models open a range for each of their layers and nodes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include "rondel/error.h"

namespace rondel {

// Lasts for its scope, on one thread. `color` is a place in a palette of ten; a negative one is no colour.
class TraceRange {
 public:
  explicit TraceRange(std::string_view name, int color = -1);
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();

  // False if nothing was listening.
  bool is_open() const { return is_open_; }

 private:
  bool is_open_;
};

// Whether the NVTX headers were found for this build.
bool has_nvtx();

struct TraceOptions {
  int64_t buffer_bytes = int64_t{64} << 20;  // for all threads; a range takes about 50
};

struct TraceCounts {
  int64_t ranges = 0;
  int64_t dropped = 0;  // for want of room
};

// Records the ranges of every thread, and writes them in Chrome's trace format. One at a time.
class Trace {
 public:
  // Throws if the file cannot be written.
  explicit Trace(const std::filesystem::path& path, const TraceOptions& options = {});
  // Finishes if need be, but cannot report an error.
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  // Stops and writes. A range that is still open ends here.
  TraceCounts finish();

 private:
  std::filesystem::path path_;
  std::shared_ptr<class Recording> recording_;
  TraceCounts counts_;
};

}  // namespace rondel
