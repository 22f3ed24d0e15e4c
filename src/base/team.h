// Running one job on several threads.
//
// The process has one team, whose workers start on first need. A job may get fewer threads than it asked
// for: one, if another caller has the team. That is safe because no result depends on the thread count.
#pragma once

#include "base/crew.h"
#include "rondel/execution.h"

namespace rondel {

// The thread count that `options` asks for. Throws if it is out of range.
int requested_threads(const RunOptions& options);

struct Job {
  void (*run)(const void* context, const Crew& crew) noexcept;
  const void* context;
};

void run_job(Job job, int threads, bool borrow_openmp);

// Calls body(crew) on up to `threads` threads, this one among them, in the IEEE floating-point mode.
// The body must not throw.
template <class Body>
void run_on_threads(int threads, bool borrow_openmp, const Body& body) {
  const auto run = [](const void* context, const Crew& crew) noexcept {
    (*static_cast<const Body*>(context))(crew);
  };
  run_job({run, &body}, threads, borrow_openmp);
}

}  // namespace rondel
