#include "plan/compile.h"

#include <algorithm>
#include <unordered_map>

#include "plan/map.h"

namespace rondel::plan {

Address constant_address(const Value& x) {
  return {0, reinterpret_cast<intptr_t>(x.buffer->data) + x.offset * item_size(x.dtype)};
}

void compile(Steps steps, int scope, int ports, Routine& routine) {
  fuse(steps);
  std::unordered_map<const Buffer*, int> captured;
  for (const auto& step : steps) {
    for (const Value& x : step->operands) {
      if (x.is_constant() || x.buffer->scope == scope || !captured.emplace(x.buffer, ports).second) continue;
      routine.captures.push_back({x.buffer, x.dtype, {x.buffer->size}, {1}});
      ++ports;
    }
  }
  Program& program = routine.program;
  program.arena_bytes =
      plan_memory(steps, scope, round_up((Program::kFirstPort + ports) * int64_t{sizeof(uintptr_t)}, 64));

  const auto address_of = [&](const Value& x) -> Address {
    if (x.is_constant()) {
      program.constants.push_back(x.buffer->storage);
      return constant_address(x);
    }
    int64_t offset = x.offset * item_size(x.dtype);
    if (x.buffer->scope != scope) return {Program::kFirstPort + captured.at(x.buffer), offset};
    const Buffer* root = x.buffer;
    for (; root->parent != nullptr; root = root->parent) offset += root->place;
    return root->port >= 0 ? Address{Program::kFirstPort + root->port, offset}
                           : Address{1, offset + root->place};
  };
  for (auto& step : steps) {
    step->prepare();
    step->addresses.clear();
    for (const Value& x : step->operands) step->addresses.push_back(address_of(x));
    for (const Value& x : step->operands) {
      if (!x.buffer->is_scratch)
        step->cost.nbytes += static_cast<double>(std::min(x.numel(), x.buffer->size) * item_size(x.dtype));
    }
    step->operands = Values();
    const bool is_epilogue = !program.steps.empty() && program.steps.back()->epilogue == step.get();
    if (!is_epilogue && step->threads > 1) {
      program.threads = std::max(program.threads, step->threads);
      program.shared_work += step->work;
    }
    (is_epilogue ? program.epilogues : program.steps).push_back(std::move(step));
  }
  auto nbytes = static_cast<double>(program.arena_bytes);
  for (const Storage& constant : program.constants) nbytes += static_cast<double>(constant.nbytes());
  for (const auto& step : program.steps) step->cost.program_bytes = nbytes;
}

}  // namespace rondel::plan
