#include "plan/program.h"

#include "plan/observer.h"
#include "threading/cancellation.h"

namespace rondel::plan {
namespace {

constexpr WorkerContext kAlone{.is_cancellable = true};

const uintptr_t* bases_in(std::byte* arena) {
  auto* const bases = reinterpret_cast<uintptr_t*>(arena);
  bases[0] = 0;
  bases[1] = reinterpret_cast<uintptr_t>(arena);
  return bases;
}

}  // namespace

void Program::run_nested(std::byte* arena, const int64_t* sizes, Fault& fault) const {
  const Frame frame{bases_in(arena), sizes, fault, kAlone};
  for (const auto& step : steps) {
    step->run(frame);
    if (fault) return;
  }
}

void Program::run(std::byte* arena, const int64_t* sizes, bool borrow_openmp) const {
  Fault fault;
  const uintptr_t* const bases = bases_in(arena);
  const bool is_observed = profiler_is_on();
  const bool is_brief = total_work.in(sizes) < kWorkPerPoll;
  const auto work = static_cast<double>(shared_work.in(sizes));
  adaptive->run(static_cast<int>(threads.in(sizes)), work, borrow_openmp, [&](WorkerContext workers) {
    if (workers.size == 1 && !is_observed && is_brief) return run_nested(arena, sizes, fault);
    workers.is_cancellable = true;
    Observer observer;
    const auto take = [&](const Step& step, const WorkerContext& step_workers) {
      if (is_observed) observer.begin(step);
      step.run({bases, sizes, fault, step_workers});
      step_workers.sync();
      if (is_observed) observer.end(step, sizes);
    };
    // The first worker runs the single-threaded steps alone, while the others wait for the next shared step.
    bool in_step = true;
    PollTimer poll;
    for (const auto& step : steps) {
      const bool is_shared = step->threads.in(sizes) > 1;
      if (is_shared && !in_step) {
        workers.sync();
        if (fault) return;
      }
      in_step = is_shared;
      if (is_shared || (workers.rank == 0 && !fault)) take(*step, is_shared ? workers : kAlone);
      const int64_t done =
          step->is_unbounded ? kWorkPerPoll : step->cost.flops.in(sizes) + step->cost.nbytes.in(sizes);
      if (poll.is_due(done) && workers.agree_to_stop()) return;
    }
  });
  throw_if_cancelled();
  if (fault) fault.raise();
}

}  // namespace rondel::plan
