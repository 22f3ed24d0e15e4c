// A progress bar on the standard error. It appears only on a terminal, once work has gone on for half a
// second.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace rondel::cli {

class Progress {
 public:
  Progress(int64_t total, const char* unit);
  Progress(const Progress&) = delete;
  ~Progress() { clear(); }

  // Updates the bar, at most five times a second.
  void show(int64_t done, const std::string& note = {});
  // Erases the bar, to make way for other output.
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  int64_t total_;
  const char* unit_;
  bool is_terminal_;
  bool has_shown_ = false;
  std::optional<int64_t> first_;  // what was done at the start
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_ = start_ + std::chrono::milliseconds(500);
};

}  // namespace rondel::cli
