#include "progress.h"

#include <unistd.h>

#include <cstdio>

namespace rondel::cli {

Progress::Progress(int64_t total, const char* unit)
    : total_(total), unit_(unit), is_terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (has_shown_) std::fputs("\r\033[K", stderr);
}

void Progress::show(int64_t done) {
  if (!is_terminal_ || done == 0 || Clock::now() < next_) return;
  next_ = Clock::now() + std::chrono::milliseconds(200);
  const double speed =
      static_cast<double>(done) / std::chrono::duration<double>(Clock::now() - start_).count();
  std::fprintf(stderr, "\r\033[K%3d%%  %.0f %s/s  %.0f s left", static_cast<int>(100 * done / total_), speed,
               unit_, static_cast<double>(total_ - done) / speed);
  has_shown_ = true;
}

}  // namespace rondel::cli
