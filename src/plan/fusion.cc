#include <algorithm>
#include <unordered_map>

#include "plan/compile.h"
#include "plan/map.h"

namespace rondel::plan {
namespace {

class Fusion {
 public:
  explicit Fusion(Steps& steps) : steps_(steps) {
    for (size_t i = 0; i < steps.size(); ++i) {
      for (size_t k = 0; k < steps[i]->writes; ++k) writer_[steps[i]->operands[k].buffer] = i;
      count_reads(*steps[i], 1);
    }
  }

  void run() {
    // From the last, so that a value with several readers is looked at after they have become one.
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      auto* const map = dynamic_cast<Map*>(step->get());
      for (size_t k = 1; map != nullptr && k < map->operands.size(); ++k) {
        if (absorb(*map, k)) k = 0;
      }
    }
    std::vector<std::unique_ptr<Step>> before(steps_.size());
    for (size_t i = 0; i < steps_.size(); ++i) {
      auto* const map = dynamic_cast<Map*>(steps_[i].get());
      if (map != nullptr && !map->is_copy()) before[i] = take_producer(*map);
    }
    Steps fused;
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (before[i]) fused.push_back(std::move(before[i]));
      if (steps_[i]) fused.push_back(std::move(steps_[i]));
    }
    steps_ = std::move(fused);
  }

 private:
  void count_reads(const Step& step, int change) {
    for (size_t k = step.writes; k < step.operands.size(); ++k) reads_[step.operands[k].buffer] += change;
  }

  // The step that makes all of x, if nothing else reads any of it.
  std::unique_ptr<Step>* sole_producer(const Step& reader, size_t operand) {
    const Value& x = reader.operands[operand];
    const auto writer = writer_.find(x.buffer);
    if (writer == writer_.end() || x.buffer->writers.size() != 1 || reads_[x.buffer] != 1) return nullptr;
    std::unique_ptr<Step>& producer = steps_[writer->second];
    if (producer == nullptr || !x.covers_buffer()) return nullptr;
    // Work stays in the range that a user has put around it.
    const bool is_apart = reader.origin != nullptr && producer->origin != nullptr &&
                          reader.origin->range != producer->origin->range;
    return is_apart ? nullptr : &producer;
  }

  bool absorb(Map& map, size_t operand) {
    std::unique_ptr<Step>* const producer = sole_producer(map, operand);
    auto* const inner = producer == nullptr ? nullptr : dynamic_cast<Map*>(producer->get());
    if (inner == nullptr) return false;
    count_reads(map, -1);
    const bool absorbed = map.absorb(operand, *inner);
    count_reads(map, 1);
    if (!absorbed) return false;
    count_reads(*inner, -1);
    producer->reset();
    return true;
  }

  // The latest, which then waits the least.
  std::unique_ptr<Step> take_producer(Map& map) {
    std::unique_ptr<Step>* latest = nullptr;
    size_t operand = 0;
    for (size_t k = 1; k < map.operands.size(); ++k) {
      std::unique_ptr<Step>* const producer = sole_producer(map, k);
      if (producer == nullptr || !(*producer)->takes_epilogue()) continue;
      if (latest != nullptr && producer < latest) continue;
      latest = producer;
      operand = k;
    }
    if (latest == nullptr) return nullptr;
    map.follow(operand);
    (*latest)->epilogue = &map;
    return std::move(*latest);
  }

  Steps& steps_;
  std::unordered_map<const Buffer*, size_t> writer_;
  std::unordered_map<const Buffer*, int> reads_;
};

}  // namespace

void fuse(Steps& steps) { Fusion(steps).run(); }

}  // namespace rondel::plan
