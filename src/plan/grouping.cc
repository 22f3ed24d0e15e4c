// Joins the elementwise steps of a loop's body into a few passes over the values.
//
// Each step gets a level. A step is on a higher level than those that it needs, except that a map may share
// the level of a map whose result it reads element by element. The maps of one level and one shape become
// one.
#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "plan/compile.h"
#include "plan/map.h"

namespace rondel::plan {
namespace {

Map* as_float_map(const std::unique_ptr<Step>& step) {
  return step->writes == 1 && step->operands[0].dtype == DType::float32 ? dynamic_cast<Map*>(step.get())
                                                                        : nullptr;
}

bool are_kept_alike(const Sizes& a, const Sizes& b) { return std::ranges::equal(a, b, are_kept_equal); }

class Grouping {
 public:
  explicit Grouping(Steps& steps)
      : steps_(steps), sources_(steps.size()), readers_(steps.size()), levels_(steps.size()) {
    std::unordered_map<const Buffer*, std::vector<size_t>> writers;
    for (size_t i = 0; i < steps.size(); ++i) {
      for (size_t k = 0; k < steps[i]->operands.size(); ++k) {
        const Value& x = steps[i]->operands[k];
        if (k < steps[i]->writes && !x.buffer->overwritten) continue;
        for (const size_t writer : writers[x.buffer]) {
          const int gap = k >= steps[i]->writes && reads_in_step(i, x, writer) ? 0 : 1;
          sources_[i].push_back({writer, gap});
          readers_[writer].push_back({i, gap});
        }
      }
      for (const Value& x : steps[i]->written()) writers[x.buffer].push_back(i);
    }
  }

  void run() {
    assign_levels();
    std::vector<size_t> order(steps_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t i) { return levels_[i]; });
    std::vector<std::vector<size_t>> groups;
    size_t level_start = 0;
    for (const size_t i : order) {
      if (!groups.empty() && levels_[groups.back()[0]] != levels_[i]) level_start = groups.size();
      const auto fits = [&](const std::vector<size_t>& group) {
        return may_join(i) && may_join(group[0]) && are_kept_alike(shape_of(i), shape_of(group[0]));
      };
      const auto group = std::find_if(groups.begin() + level_start, groups.end(), fits);
      group == groups.end() ? groups.push_back({i}) : group->push_back(i);
    }
    Steps joined;
    for (const std::vector<size_t>& group : groups) join(group, joined);
    steps_ = std::move(joined);
  }

 private:
  struct Edge {
    size_t step;
    int gap;  // the fewest levels between the two steps
  };

  Sizes shape_of(size_t step) const { return without_unit_axes(steps_[step]->operands[0]).shape; }

  // Whether both steps are maps, and the reader takes each element where the writer has put it.
  bool reads_in_step(size_t reader, const Value& operand, size_t writer) const {
    if (as_float_map(steps_[reader]) == nullptr || as_float_map(steps_[writer]) == nullptr ||
        operand.buffer->writers.size() != 1)
      return false;
    const Value a = without_unit_axes(operand);
    const Value b = without_unit_axes(steps_[writer]->operands[0]);
    return are_kept_alike(a.shape, b.shape) && are_kept_alike(a.strides, b.strides) &&
           are_kept_equal(a.offset, b.offset);
  }

  // A copy of what an earlier level has stored stays alone, so that the memory planner can drop it.
  bool may_join(size_t step) const {
    const Map* const map = as_float_map(steps_[step]);
    return map != nullptr && !(map->is_copy() && std::ranges::any_of(sources_[step], [&](Edge edge) {
                                 return levels_[edge.step] < levels_[step];
                               }));
  }

  // Every step first goes as late as it can, which puts it beside its first reader. It then goes as early as
  // it can, if that lets one of its inputs die there.
  void assign_levels() {
    for (size_t i = steps_.size(); i-- > 0;) {
      for (const auto [reader, gap] : readers_[i]) levels_[i] = std::min(levels_[i], levels_[reader] - gap);
    }
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (sources_[i].empty()) continue;
      int earliest = INT32_MIN;
      for (const auto [source, gap] : sources_[i]) earliest = std::max(earliest, levels_[source] + gap);
      const auto is_last_reader = [&](Edge input) {
        return levels_[input.step] == earliest && std::ranges::all_of(readers_[input.step], [&](Edge other) {
                 return other.step == i || levels_[other.step] <= earliest;
               });
      };
      if (as_float_map(steps_[i]) == nullptr || readers_[i].empty() ||
          std::ranges::any_of(sources_[i], is_last_reader))
        levels_[i] = earliest;
    }
  }

  void join(std::span<const size_t> group, Steps& joined) {
    if (group.size() == 1) return joined.push_back(std::move(steps_[group[0]]));
    std::vector<Map*> members;
    Values kept;
    for (const size_t i : group) {
      members.push_back(as_float_map(steps_[i]));
      const auto is_outside = [&](Edge edge) { return !std::ranges::binary_search(group, edge.step); };
      if (readers_[i].empty() || std::ranges::any_of(readers_[i], is_outside))
        kept.push_back(steps_[i]->operands[0]);
    }
    if (std::unique_ptr<Map> map = Map::joined(members, kept)) return joined.push_back(std::move(map));
    join(group.first(group.size() / 2), joined);
    join(group.subspan(group.size() / 2), joined);
  }

  Steps& steps_;
  std::vector<std::vector<Edge>> sources_;
  std::vector<std::vector<Edge>> readers_;
  std::vector<int> levels_;
};

}  // namespace

void group_maps(Steps& steps) { Grouping(steps).run(); }

}  // namespace rondel::plan
