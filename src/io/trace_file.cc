// A recording in Chrome's trace format: a complete event for each range, with times in microseconds.
#include <cstdio>
#include <set>

#include "io/files.h"
#include "io/json.h"
#include "profiler/scopes.h"
#include "rondel/internal/file_bytes.h"
#include "rondel/trace.h"

namespace rondel {
namespace {

// An event that names the process or one of its threads.
Json name_event(const char* kind, int thread, const char* name) {
  return Json::Object{
      {"ph", "M"}, {"pid", 1}, {"tid", thread}, {"name", kind}, {"args", Json::Object{{"name", name}}}};
}

Json range_event(const RecordedScope& range) {
  const auto microseconds = [](int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1000; };
  Json::Object event{{"ph", "X"},
                     {"pid", 1},
                     {"tid", range.thread},
                     {"ts", microseconds(range.begin)},
                     {"dur", microseconds(range.end - range.begin)},
                     {"name", range.name}};
  if (range.color < 0) return event;
  char color[8];
  std::snprintf(color, sizeof color, "#%06X", palette_color(range.color) & 0xFFFFFFU);
  event.push_back({"args", Json::Object{{"color", color}}});
  return event;
}

}  // namespace

Trace::Trace(const std::filesystem::path& path, const TraceOptions& options)
    : path_(std::filesystem::absolute(path)) {
  check_can_save(path);
  recording_ = Recording::start(options.buffer_bytes);
}

Trace::~Trace() {
  try {
    finish();
  } catch (...) {
    // A destructor cannot report the error; a caller who needs it calls `finish`.
  }
}

TraceCounts Trace::finish() {
  if (recording_ == nullptr) return counts_;
  // A trace may have a million events, so each becomes text at once, and no tree of them all is built.
  std::string text = R"({"traceEvents":[)" + json_text(name_event("process_name", 0, "rondel"));
  const auto add = [&](const Json& event) { append_json(event, text.append(",\n")); };
  std::set<int> threads;
  counts_.dropped = std::exchange(recording_, nullptr)->stop([&](const RecordedScope& range) {
    ++counts_.ranges;
    if (threads.insert(range.thread).second) add(name_event("thread_name", range.thread, "thread"));
    add(range_event(range));
  });
  append_json(Json::Object{{"dropped_ranges", counts_.dropped}},
              text.append(R"(],"displayTimeUnit":"ns","otherData":)"));
  save_pieces(path_, {piece_of(text.append("}\n"))});
  return counts_;
}

}  // namespace rondel
