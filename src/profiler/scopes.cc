#include "profiler/scopes.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <mutex>

#include "base/fail.h"
#include "base/interval.h"
#include "rondel/trace.h"

#ifdef RONDEL_HAS_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

namespace rondel {
namespace {

constexpr int64_t kBlockBytes = 16 << 10;

// One scope in a recording's block. The bytes of its name follow it in memory.
struct Entry {
  int64_t begin;
  std::atomic<int64_t> end;  // 0 while it is open
  int32_t color;
  int32_t length;

  int64_t nbytes() const { return round_up(int64_t{sizeof(Entry)} + length, alignof(Entry)); }
  char* name() { return reinterpret_cast<char*>(this + 1); }
};

int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Writes the two parts of a scope's name, cut to kMaxScopeName bytes, and returns the length.
int32_t write_name(std::string_view name, std::string_view more, char* to) {
  size_t length = name.copy(to, kMaxScopeName);
  if (more.empty() || length == kMaxScopeName) return static_cast<int32_t>(length);
  to[length++] = ' ';
  return static_cast<int32_t>(length + more.copy(to + length, kMaxScopeName - length));
}

#ifdef RONDEL_HAS_NVTX
// Every NVTX tool attaches through this environment variable.
const bool has_tool = std::getenv("NVTX_INJECTION64_PATH") != nullptr;

void push_to_tool(std::string_view name, std::string_view more, int color) {
  char text[kMaxScopeName + 1];
  const int32_t length = write_name(name, more, text);
  std::replace(text, text + length, '\0', ' ');
  text[length] = '\0';
  nvtxEventAttributes_t event{};
  event.version = NVTX_VERSION;
  event.size = sizeof event;
  event.colorType = color < 0 ? NVTX_COLOR_UNKNOWN : NVTX_COLOR_ARGB;
  event.color = palette_color(color);
  event.messageType = NVTX_MESSAGE_TYPE_ASCII;
  event.message.ascii = text;
  nvtxRangePushEx(&event);
}
void pop_from_tool() { nvtxRangePop(); }
#else
constexpr bool has_tool = false;
void push_to_tool(std::string_view /*name*/, std::string_view /*more*/, int /*color*/) {}
void pop_from_tool() {}
#endif

std::mutex current_mutex;
std::shared_ptr<Recording> current;
std::atomic<const Recording*> current_address{nullptr};

}  // namespace

// One thread's open scopes, and its place in the recording.
struct ThreadScopes {
  std::shared_ptr<Recording> recording;  // holds the open scopes, so is kept until the thread joins another
  int thread = 0;
  int64_t block = -1;
  int64_t used = kBlockBytes;
  int depth = 0;
  Entry* open[kMaxScopeDepth] = {};

  void join_current() {
    const std::lock_guard lock(current_mutex);
    *this = {current, current == nullptr ? 0 : ++current->threads_, -1, kBlockBytes, depth};
  }

  Entry* record(std::string_view name, std::string_view more, int color) {
    if (current_address.load(std::memory_order_relaxed) != recording.get()) join_current();
    if (recording == nullptr) return nullptr;
    const auto most =
        static_cast<int64_t>(sizeof(Entry) + std::min(name.size() + more.size() + 1, kMaxScopeName));
    if (used + most > kBlockBytes) {
      block = recording->taken_.fetch_add(1, std::memory_order_relaxed);
      used = 0;
      if (block < recording->blocks_) recording->block_states_[block].thread = thread;
    }
    if (block >= recording->blocks_ || depth >= kMaxScopeDepth) {
      recording->dropped_.fetch_add(1, std::memory_order_relaxed);
      return nullptr;
    }
    auto* const entry = new (&recording->bytes_[block * kBlockBytes + used]) Entry{0, 0, color, 0};
    entry->length = write_name(name, more, entry->name());
    entry->begin = now();
    recording->block_states_[block].used.store(used += entry->nbytes(), std::memory_order_release);
    return entry;
  }
};

namespace {
thread_local ThreadScopes own;
}

std::atomic<int> profiler_listeners{has_tool ? 1 : 0};

uint32_t palette_color(int color) {
  constexpr uint32_t palette[] = {0xFF00FF00, 0xFF007FFF, 0xFF7F00FF, 0xFFFF0000, 0xFF7FFF00,
                                  0xFF00FF7F, 0xFF0000FF, 0xFFFF007F, 0xFFFF7F00, 0xFF7F7F7F};
  return color < 0 ? 0 : palette[color % std::size(palette)];
}

void push_scope(std::string_view name, std::string_view more, int color) {
  if (has_tool) push_to_tool(name, more, color);
  ThreadScopes& scopes = own;
  Entry* const entry = scopes.record(name, more, color);
  if (scopes.depth < kMaxScopeDepth) scopes.open[scopes.depth] = entry;
  ++scopes.depth;
}

void pop_scope() {
  ThreadScopes& scopes = own;
  if (scopes.depth == 0) return;
  if (--scopes.depth < kMaxScopeDepth && scopes.open[scopes.depth] != nullptr)
    scopes.open[scopes.depth]->end.store(now(), std::memory_order_relaxed);
  if (has_tool) pop_from_tool();
}

Recording::Recording(int64_t nbytes)
    : blocks_(ceil_div(nbytes, kBlockBytes)),
      bytes_(new std::byte[blocks_ * kBlockBytes]),
      block_states_(new ScopeBlock[blocks_]),
      start_(now()) {}

std::shared_ptr<Recording> Recording::start(int64_t nbytes) {
  if (nbytes < 0 || nbytes > int64_t{1} << 36)
    fail("a trace's buffer has ", nbytes, " bytes, expected 0 to 64 GiB");
  const std::lock_guard lock(current_mutex);
  if (current != nullptr) fail("a trace is already being recorded");
  current.reset(new Recording(nbytes));
  current_address = current.get();
  ++profiler_listeners;
  return current;
}

int64_t Recording::stop(const std::function<void(const RecordedScope&)>& visit) {
  {
    const std::lock_guard lock(current_mutex);
    current_address = nullptr;
    current = nullptr;
    --profiler_listeners;
  }
  own.join_current();
  const int64_t stopped = now();
  for (int64_t block = 0; block < blocks_; ++block) {
    const int64_t used = block_states_[block].used.load(std::memory_order_acquire);
    for (int64_t place = 0; place < used;) {
      auto& entry = *reinterpret_cast<Entry*>(&bytes_[block * kBlockBytes + place]);
      const int64_t end = entry.end.load(std::memory_order_relaxed);
      if (entry.begin <= stopped) {
        visit({block_states_[block].thread,
               entry.begin - start_,
               (end == 0 ? stopped : std::min(end, stopped)) - start_,
               entry.color,
               {entry.name(), static_cast<size_t>(entry.length)}});
      }
      place += entry.nbytes();
    }
  }
  return dropped_;
}

TraceRange::TraceRange(std::string_view name, int color) : is_open_(profiler_is_on()) {
  if (is_open_) push_scope(name, {}, color);
}

TraceRange::~TraceRange() {
  if (is_open_) pop_scope();
}

bool has_nvtx() {
#ifdef RONDEL_HAS_NVTX
  return true;
#else
  return false;
#endif
}

}  // namespace rondel
