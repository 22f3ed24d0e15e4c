// A recording in Chrome's trace format: a complete event for each range, with times in microseconds.
#include <cstdio>
#include <set>

#include "base/ranges.h"
#include "io/files.h"
#include "io/json.h"
#include "rondel/trace.h"

namespace rondel {
namespace {

template <class... Values>
std::string printed(const char* format, Values... values) {
  char text[128];
  return {text, static_cast<size_t>(std::snprintf(text, sizeof text, format, values...))};
}

// Exact, and with a point in any locale.
std::string microseconds(long long nanoseconds) {
  return printed("%lld.%03lld", nanoseconds / 1000, nanoseconds % 1000);
}

void save_events(const std::filesystem::path& path, const std::string& events, int64_t dropped) {
  save_pieces(
      path, {piece_of(R"({"traceEvents":[{"ph":"M","pid":1,"name":"process_name","args":{"name":"rondel"}})"),
             piece_of(events),
             piece_of(R"(],"displayTimeUnit":"ns","otherData":{"dropped_ranges":)" + std::to_string(dropped) +
                      "}}\n")});
}

}  // namespace

Trace::Trace(const std::filesystem::path& path, const TraceOptions& options)
    : path_(std::filesystem::absolute(path)), recording_(Recording::start(options.buffer_bytes)) {
  try {
    save_events(path, "", 0);
  } catch (...) {
    recording_->stop([](const RecordedRange&) {});
    throw;
  }
}

Trace::~Trace() {
  try {
    finish();
  } catch (...) {
    // Only `finish` can report it.
  }
}

TraceCounts Trace::finish() {
  if (recording_ == nullptr) return counts_;
  std::string events;
  std::set<int> threads;
  std::map<std::string, std::string, std::less<>> quoted;
  counts_.dropped = std::exchange(recording_, nullptr)->stop([&](const RecordedRange& range) {
    ++counts_.ranges;
    if (threads.insert(range.thread).second)
      events += printed(
          ",\n{\"ph\":\"M\",\"pid\":1,\"tid\":%d,\"name\":\"thread_name\",\"args\":{\"name\":\"thread\"}}",
          range.thread);
    auto name = quoted.find(range.name);
    if (name == quoted.end()) name = quoted.emplace(range.name, json_string_of_any(range.name)).first;
    events += printed(",\n{\"ph\":\"X\",\"pid\":1,\"tid\":%d,\"ts\":%s,\"dur\":%s,\"name\":", range.thread,
                      microseconds(range.begin).c_str(), microseconds(range.end - range.begin).c_str());
    events.append(name->second)
        .append(range.color < 0
                    ? "}"
                    : printed(R"(,"args":{"color":"#%06X"}})", palette_color(range.color) & 0xFFFFFFU));
  });
  save_events(path_, events, counts_.dropped);
  return counts_;
}

}  // namespace rondel
