#include "plan/step.h"

#include <algorithm>
#include <unordered_set>

#include "base/fail.h"
#include "plan/builder.h"

namespace rondel::plan {

std::shared_ptr<const RangeLabel> make_label(std::string name, int color,
                                             std::shared_ptr<const RangeLabel> outer) {
  constexpr int deepest = 48;  // leaves room for a caller's own scopes, and the node's
  int depth = 1;
  for (const RangeLabel* label = outer.get(); label != nullptr; label = label->outer.get()) ++depth;
  if (depth > deepest) fail("ranges are nested deeper than the limit of ", deepest);
  return std::make_shared<const RangeLabel>(
      RangeLabel{std::move(name), color < 0 ? -1 : color % 10, std::move(outer)});
}

std::string describe(const Origin& origin) {
  return std::string(origin.op) + (origin.name.empty() ? "" : " " + excerpt(origin.name));
}

void Fault::raise() const {
  fail(step->origin == nullptr ? "" : describe(*step->origin) + ": ", step->explain(*this));
}

Step::Step(Values written, const Values& read)
    : operands(std::move(written)),
      writes(operands.size()),
      kernels_(*(writes > 0 ? operands : read).front().builder().backend().graph) {
  operands.insert(operands.end(), read.begin(), read.end());
}

void Step::share_out(Size multiply_adds, Size pieces) {
  // About 12 microseconds, or less in a loop, where the workers are awake and waiting.
  const Builder& builder = operands.front().builder();
  const int64_t work_per_thread = builder.depth() == 0 ? 1 << 19 : 1 << 15;
  const int most = builder.threads();
  estimate.work = multiply_adds;
  if (most > 1) estimate.threads = max(1, min(multiply_adds / work_per_thread, min(pieces, most)));
}

std::vector<Step*> steps_towards(Buffer& buffer, const std::function<bool(Buffer&)>& is_known) {
  std::vector<Step*> needed;
  std::unordered_set<const Buffer*> seen;
  for (std::vector<Buffer*> pending{&buffer}; !pending.empty();) {
    Buffer& next = *pending.back();
    pending.pop_back();
    if (!seen.insert(&next).second || is_known(next)) continue;
    for (Step* const writer : next.writers) {
      needed.push_back(writer);
      for (const Value& x : writer->operands) pending.push_back(x.buffer);
    }
  }
  std::ranges::sort(needed, {}, &Step::sequence);
  needed.erase(std::unique(needed.begin(), needed.end()), needed.end());
  return needed;
}

const NumberKernels& number_kernels(const GraphKernels& kernels, DType dtype) {
  switch (dtype) {
    case DType::float32:
      return kernels.floats;
    case DType::float64:
      return kernels.wide->float64;
    case DType::uint64:
      return kernels.wide->uint64;
    default:
      return kernels.wide->int64;
  }
}

}  // namespace rondel::plan
