#include "plan/compile.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "plan/map.h"
#include "threading/cancellation.h"

namespace rondel::plan {
namespace {

void prepare_all(const Steps& steps, MachineCode* machine_code) {
  for (const auto& step : steps) {
    auto* const map = dynamic_cast<Map*>(step.get());
    map != nullptr ? map->prepare_with(machine_code) : step->prepare();
  }
}

}  // namespace

Address constant_address(const Value& x) {
  return {0, Size(reinterpret_cast<intptr_t>(x.buffer->data)) + x.offset * item_size(x.dtype)};
}

void compile(Steps steps, int scope, int ports, Routine& routine) {
  fuse_narrow_convolutions(steps);
  if (scope > 0) group_maps(steps);
  fuse(steps);
  std::unordered_map<const Buffer*, int> captured;
  for (const auto& step : steps) {
    for (const Value& x : step->operands) {
      if (!x.buffer->varies || x.buffer->scope == scope || !captured.emplace(x.buffer, ports).second)
        continue;
      routine.captures.push_back({x.buffer, x.dtype, {x.buffer->size}, {1}});
      ++ports;
    }
  }
  routine.arena_bytes =
      plan_memory(steps, scope, round_up((Program::kFirstPort + ports) * int64_t{sizeof(uintptr_t)}, 64));

  std::unordered_set<const Buffer*> constants;
  Size program_bytes = 0;
  const auto address_of = [&](const Value& x) -> Address {
    if (!x.buffer->varies) {
      if (constants.insert(x.buffer).second) program_bytes += x.buffer->nbytes;
      return constant_address(x);
    }
    Size offset = x.offset * item_size(x.dtype);
    if (x.buffer->scope != scope) return {Program::kFirstPort + captured.at(x.buffer), offset};
    const Buffer* root = x.buffer;
    for (; root->parent != nullptr; root = root->parent) offset += root->place;
    return root->port >= 0 ? Address{Program::kFirstPort + root->port, offset}
                           : Address{1, offset + root->place, root->is_band ? -1 : 0};
  };
  prepare_all(steps, routine.program.machine_code.get());
  if (!routine.program.machine_code->install()) prepare_all(steps, nullptr);
  for (const auto& step : steps) {
    step->addresses.clear();
    for (const Value& x : step->operands) step->addresses.push_back(address_of(x));
  }
  program_bytes += routine.arena_bytes;

  Program& program = routine.program;
  Size threads = 1;
  Sizes shared_work;
  Sizes total_work;
  for (auto& step : steps) {
    const Step::Estimate estimate = std::exchange(step->estimate, {});
    Sizes nbytes{estimate.cost.nbytes};
    for (const Value& x : std::exchange(step->operands, {})) {
      // A view that repeats elements reads no more than its buffer.
      const Size count = x.numel().example() < x.buffer->size.example() ? x.numel() : x.buffer->size;
      if (!x.buffer->is_scratch && !x.buffer->is_band) nbytes.push_back(count * item_size(x.dtype));
    }
    if (step->is_fused) {
      program.epilogues.push_back(std::move(step));
      continue;
    }
    total_work.insert(total_work.end(), nbytes.begin(), nbytes.end());
    total_work.push_back(step->is_unbounded ? kWorkPerPoll : estimate.cost.flops);
    shared_work.push_back(estimate.work * min(estimate.threads - 1, 1));
    threads = max(threads, estimate.threads);
    step->threads = estimate.threads;
    step->cost = {estimate.cost.flops, sum_of(nbytes),
                  estimate.cost.working_set.example() > 0 ? estimate.cost.working_set : program_bytes};
    program.steps.push_back(std::move(step));
  }
  program.arena_bytes = routine.arena_bytes;
  program.threads = routine.threads = threads;
  program.shared_work = routine.shared_work = sum_of(shared_work);
  program.total_work = sum_of(total_work);
}

}  // namespace rondel::plan
