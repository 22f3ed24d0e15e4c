// Program, a flat list of steps over planned memory. It is immutable, so threads share it; each run needs an
// arena and a table of sizes of its own.
#pragma once

#include <memory>

#include "plan/machine_code.h"
#include "plan/step.h"
#include "threading/adaptive.h"

namespace rondel::plan {

using Steps = std::vector<std::unique_ptr<Step>>;

struct Program {
  Steps steps;
  Steps epilogues;  // run by the steps that they are fused into
  std::unique_ptr<MachineCode> machine_code = std::make_unique<MachineCode>();
  BoundSize arena_bytes = 0;
  BoundSize threads = 1;
  BoundSize shared_work = 0;  // multiply-adds in the steps that have several threads
  BoundSize total_work = 0;  // the flops and the bytes of all the steps, as a rough measure of a run's length
  std::unique_ptr<AdaptiveThreading> adaptive = std::make_unique<AdaptiveThreading>();

  // The arena begins with the table Frame::bases. Its entries from kFirstPort on are the addresses of the
  // ports (the inputs and outputs), which the caller sets before a run.
  static constexpr int kFirstPort = 2;
  static void set_port(std::byte* arena, size_t port, const void* data) {
    reinterpret_cast<uintptr_t*>(arena)[kFirstPort + port] = reinterpret_cast<uintptr_t>(data);
  }

  // Runs on up to `threads` threads. Throws if a step faults or the run is cancelled, and the results are
  // then partly written.
  void run(std::byte* arena, const int64_t* sizes, bool borrow_openmp = false) const;
  // Runs on the calling thread, which must already be in the IEEE floating-point mode.
  void run_nested(std::byte* arena, const int64_t* sizes, Fault& fault) const;
};

}  // namespace rondel::plan
