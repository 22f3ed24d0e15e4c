#include "rondel/profile.h"

#include <algorithm>
#include <map>

#include "plan/observer.h"

namespace rondel {
namespace {

class Profiler : public plan::StepTimer {
 public:
  void add(const plan::Step& step, const int64_t* sizes, double seconds) noexcept override {
    try {
      const plan::Origin* const origin = step.origin;
      std::string layer;
      if (origin != nullptr) layer = origin->scope.empty() ? origin->name : origin->scope;
      ProfileRow& row = rows[{layer, std::string(origin == nullptr ? "Copy" : origin->op)}];
      // A node may have several steps, which count as one call.
      row.calls += origin != last_origin_ || step.sequence <= last_sequence_ ? 1 : 0;
      last_origin_ = origin;
      last_sequence_ = step.sequence;
      row.seconds += seconds;
      row.flops += static_cast<double>(step.cost.flops.in(sizes));
      row.nbytes += static_cast<double>(step.cost.nbytes.in(sizes));
      row.working_set = std::max(row.working_set, step.cost.working_set.in(sizes));
      row.threads = std::max(row.threads, static_cast<int>(step.threads.in(sizes)));
    } catch (const std::bad_alloc&) {
      is_short = true;
    }
  }

  std::map<std::pair<std::string, std::string>, ProfileRow> rows;
  bool is_short = false;  // set if a row was lost for lack of memory

 private:
  const plan::Origin* last_origin_ = nullptr;
  size_t last_sequence_ = SIZE_MAX;
};

}  // namespace

std::vector<ProfileRow> profile(const std::function<void()>& work) {
  Profiler profiler;
  work();
  if (profiler.is_short) throw std::bad_alloc();
  std::vector<ProfileRow> rows;
  for (auto& [key, row] : profiler.rows) {
    std::tie(row.layer, row.op) = key;
    rows.push_back(std::move(row));
  }
  std::ranges::stable_sort(rows, std::greater(), &ProfileRow::seconds);
  return rows;
}

}  // namespace rondel
