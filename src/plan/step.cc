#include "plan/step.h"

#include <algorithm>

#include "base/fail.h"
#include "plan/builder.h"

namespace rondel::plan {

std::shared_ptr<const RangeLabel> make_label(std::string name, int color,
                                             std::shared_ptr<const RangeLabel> outer) {
  constexpr int deepest = 48;  // which leaves room for a caller's own, and the node's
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

void Step::share_out(double multiply_adds, int64_t pieces) {
  work = multiply_adds;
  constexpr double work_per_thread = 1 << 19;  // about 12 microseconds
  const int64_t most = std::min<int64_t>(pieces, operands.front().builder().threads());
  threads = static_cast<int>(std::max(1.0, std::min(work / work_per_thread, static_cast<double>(most))));
}

}  // namespace rondel::plan
