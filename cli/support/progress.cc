#include "support/progress.h"

#include <cstdio>
#include <utility>

#include "system/system.h"

namespace rondel::cli {

Progress::Progress(int64_t total, const char* unit)
    : total_(total), unit_(unit), is_terminal_(system::is_terminal(stderr)) {}

void Progress::clear() {
  if (std::exchange(has_shown_, false)) std::fputs("\r\033[K", stderr);
}

void Progress::show(int64_t done, const std::string& note) {
  if (!first_) first_ = done;
  if (!is_terminal_ || done == *first_ || Clock::now() < next_) return;
  next_ = Clock::now() + std::chrono::milliseconds(200);
  const double speed =
      static_cast<double>(done - *first_) / std::chrono::duration<double>(Clock::now() - start_).count();
  const auto percent = static_cast<int>(100 * done / total_);
  std::fprintf(stderr, "\r\033[K[%-20s] %3d%%  %.1f %s/s  %.0f s left  %s",
               std::string(percent / 5, '#').c_str(), percent, speed, unit_,
               static_cast<double>(total_ - done) / speed, note.c_str());
  has_shown_ = true;
}

}  // namespace rondel::cli
