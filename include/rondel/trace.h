// Named ranges of time, for NVIDIA's profilers and for Perfetto.
//
// Ranges go to NVTX if a tool is attached, and to a Trace while one exists. Otherwise they cost a load and a
// branch. Models open a range for each of their layers and nodes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include "rondel/error.h"

namespace rondel {

// A named range that is open for the lifetime of this object, on one thread.
class RONDEL_API TraceRange {
 public:
  // Opens the range. `color` is an index into a palette of ten, or negative for no colour.
  explicit TraceRange(std::string_view name, int color = -1);
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();

  // False if neither an NVTX tool nor a Trace was listening when the range was made.
  bool is_open() const { return is_open_; }

 private:
  bool is_open_;
};

// Whether the NVTX headers were found for this build.
RONDEL_API bool has_nvtx();

// The settings of a Trace.
struct TraceOptions {
  int64_t buffer_bytes = int64_t{64} << 20;  // shared by all threads; a range takes about 50 bytes
};

// How many ranges a Trace saw.
struct TraceCounts {
  int64_t ranges = 0;   // written to the file
  int64_t dropped = 0;  // left out because the buffer was full
};

// Records the ranges of every thread, and writes them in Chrome's trace format. Only one Trace can record at
// a time.
class RONDEL_API Trace {
 public:
  // Starts recording. Throws if the file cannot be written.
  explicit Trace(const std::filesystem::path& path, const TraceOptions& options = {});
  // Calls `finish` if that has not been done, but cannot report an error.
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  // Stops recording and writes the file. A range that is still open ends here.
  TraceCounts finish();

 private:
  std::filesystem::path path_;
  std::shared_ptr<class Recording> recording_;
  TraceCounts counts_;
};

}  // namespace rondel
