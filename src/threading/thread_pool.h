// Running one job on several threads.
//
// The process has one thread pool, whose workers start on first need. A job may get fewer threads than
// it asked for: only one, if another caller is using the pool. That is safe because no result depends on
// the thread count.
#pragma once

#include "rondel/execution.h"
#include "threading/worker_context.h"

namespace rondel {

// The thread count that `options` asks for. Throws if it is out of range.
int requested_threads(const RunOptions& options);

// A type-erased body for `run_job`.
struct Job {
  void (*run)(const void* context, const WorkerContext& workers) noexcept;
  const void* context;
};

// With `borrow_openmp`, runs on the threads of the process's OpenMP runtime if it has one,
// and not on the pool.
void run_job(Job job, int threads, bool borrow_openmp);

// Calls body(workers) on up to `threads` threads, this one among them, in the IEEE floating-point mode. The
// body must not throw.
template <class Body>
void run_on_threads(int threads, bool borrow_openmp, const Body& body) {
  const auto run = [](const void* context, const WorkerContext& workers) noexcept {
    (*static_cast<const Body*>(context))(workers);
  };
  run_job({run, &body}, threads, borrow_openmp);
}

}  // namespace rondel
