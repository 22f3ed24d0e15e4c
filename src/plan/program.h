// A flat list of calls over planned memory. It is immutable, so threads share it; each run needs an arena.
#pragma once

#include <memory>

#include "base/pace.h"
#include "plan/step.h"

namespace rondel::plan {

using Steps = std::vector<std::unique_ptr<Step>>;

struct Program {
  Steps steps;
  Steps epilogues;
  std::vector<Storage> constants;
  int64_t arena_bytes = 0;
  int threads = 1;
  double shared_work = 0;
  std::unique_ptr<Pace> pace = std::make_unique<Pace>();

  // The arena begins with the addresses of the ports, which the caller sets before a run.
  static constexpr int kFirstPort = 2;
  static void set_port(std::byte* arena, size_t port, const void* data) {
    reinterpret_cast<uintptr_t*>(arena)[kFirstPort + port] = reinterpret_cast<uintptr_t>(data);
  }

  // On up to `threads` threads. After a fault the results are partly written.
  Fault run(std::byte* arena) const;
  // On this thread, which is in the IEEE floating-point mode.
  void run_nested(std::byte* arena, Fault& fault) const;
};

}  // namespace rondel::plan
