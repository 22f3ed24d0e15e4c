#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "system/system.h"

namespace rondel::cli::system {

std::vector<std::string> start(int count, char** words) { return {words, words + count}; }

bool is_terminal(FILE* file) { return isatty(fileno(file)) != 0; }

FILE* open_for_reading(const std::string& path) { return std::fopen(path.c_str(), "rb"); }

FILE* temporary_file() { return std::tmpfile(); }

int64_t read_some(FILE* file, std::span<char> bytes) {
  for (;;) {
    const ssize_t count = read(fileno(file), bytes.data(), bytes.size());
    if (count >= 0 || (errno != EINTR && errno != EAGAIN)) return count;
    pollfd more{fileno(file), POLLIN, 0};  // an inherited pipe or socket may be non-blocking
    poll(&more, 1, -1);
  }
}

int64_t seek(FILE* file, int64_t offset, int origin) {
  return fseeko(file, offset, origin) == 0 ? ftello(file) : -1;
}

double peak_memory() {
#ifdef __APPLE__
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss);
#else
  // On Linux, getrusage would also count the process that started this one.
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kilobytes;
  }
  return kilobytes * 1024;
#endif
}

}  // namespace rondel::cli::system
