#include "plan/program.h"

#include "plan/observer.h"

namespace rondel::plan {
namespace {

const uintptr_t* bases_in(std::byte* arena) {
  auto* const bases = reinterpret_cast<uintptr_t*>(arena);
  bases[0] = 0;
  bases[1] = reinterpret_cast<uintptr_t>(arena);
  return bases;
}

}  // namespace

void Program::run_nested(std::byte* arena, Fault& fault) const {
  const Frame frame{bases_in(arena), fault, {}};
  for (const auto& step : steps) {
    step->run(frame);
    if (fault) return;
  }
}

Fault Program::run(std::byte* arena) const {
  Fault fault;
  const uintptr_t* const bases = bases_in(arena);
  const bool is_observed = ranges_are_on();
  pace->run(threads, shared_work, false, [&](const Crew& crew) {
    if (crew.size == 1 && !is_observed) return run_nested(arena, fault);
    Observer observer;
    const auto take = [&](const Step& step, const Crew& members) {
      if (is_observed) observer.begin(step);
      step.run({bases, fault, members});
      members.sync();
      if (is_observed) observer.end(step);
    };
    // The first member takes the small steps alone, while the others wait for the next large one.
    bool in_step = true;
    for (const auto& step : steps) {
      if (step->threads == 1) {
        if (crew.rank == 0 && !fault) take(*step, {});
        in_step = false;
        continue;
      }
      if (!in_step) {
        crew.sync();
        if (fault) return;
      }
      take(*step, crew);
      in_step = true;
    }
  });
  return fault;
}

}  // namespace rondel::plan
