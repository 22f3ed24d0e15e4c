// Child processes, for the tests that run only on Linux.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <functional>

namespace rondel::testing {

// Runs `body` in a forked child, which exits with 0 if it returns true.
inline pid_t start_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child != 0) return child;
  try {
    _exit(body() ? 0 : 1);
  } catch (...) {
    _exit(2);
  }
}

// The status from waitpid.
inline int wait_for(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

}  // namespace rondel::testing
