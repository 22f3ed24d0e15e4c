#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "plan/compile.h"
#include "plan/convolution_step.h"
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
    // Backwards, so that a value with several readers is looked at after those readers have been fused.
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      auto* const map = dynamic_cast<Map*>(step->get());
      for (size_t k = 1; map != nullptr && map->writes == 1 && k < map->operands.size(); ++k) {
        if (absorb(*map, k)) k = 0;
      }
    }
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (steps_[i] && steps_[i]->is_cast()) cast_in_producer(i);
    }
    for (const auto& step : steps_) {
      if (auto* const map = dynamic_cast<Map*>(step.get()); map != nullptr && !map->is_copy())
        absorb_casts(*map);
    }
    std::vector<std::unique_ptr<Step>> before(steps_.size());
    for (size_t i = 0; i < steps_.size(); ++i) {
      auto* const map = dynamic_cast<Map*>(steps_[i].get());
      if (map != nullptr && !map->is_copy() && map->writes == 1) before[i] = take_producer(*map);
    }
    Steps fused;
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (before[i]) fused.push_back(std::move(before[i]));
      if (steps_[i]) fused.push_back(std::move(steps_[i]));
    }
    steps_ = std::move(fused);
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (auto* const convolution = dynamic_cast<ConvolutionStep*>(steps_[i].get()))
        take_pool(*convolution, i);
    }
  }

 private:
  void count_reads(const Step& step, int change) {
    for (size_t k = step.writes; k < step.operands.size(); ++k) reads_[step.operands[k].buffer] += change;
  }

  // The step that writes all of this operand of `reader`, if nothing else reads any of it; or else null.
  std::unique_ptr<Step>* sole_producer(const Step& reader, size_t operand) {
    const Value& x = reader.operands[operand];
    const auto writer = writer_.find(x.buffer);
    if (writer == writer_.end() || x.buffer->writers.size() != 1 || reads_[x.buffer] != 1) return nullptr;
    if (x.buffer->port >= 0) return nullptr;  // a stream's ring, which a step only adds to
    std::unique_ptr<Step>& producer = steps_[writer->second];
    if (producer == nullptr || !x.covers_buffer()) return nullptr;
    return are_apart(reader, *producer) ? nullptr : &producer;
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

  // Lets the map that computes a cast's source write the cast's result instead.
  void cast_in_producer(size_t index) {
    const Step& cast = *steps_[index];
    std::unique_ptr<Step>* const producer = sole_producer(cast, 1);
    auto* const map = producer == nullptr ? nullptr : dynamic_cast<Map*>(producer->get());
    if (map == nullptr || map->is_copy() || map->writes > 1 || !casting_.insert(map).second) return;
    map->absorb_cast(0, cast.operands[0]);
    writer_[cast.operands[0].buffer] = producer - steps_.data();
    steps_[index].reset();
  }

  // Lets the map read the sources of the casts that only it reads.
  void absorb_casts(Map& map) {
    for (size_t k = map.writes; k < map.operands.size(); ++k) {
      std::unique_ptr<Step>* const producer = sole_producer(map, k);
      if (producer == nullptr || !(*producer)->is_cast()) continue;
      map.absorb_cast(k, (*producer)->operands[1]);
      producer->reset();
    }
  }

  // Makes `map` the epilogue of a step that produces one of its inputs, and takes that step out of the list.
  // Of several it picks the latest, which is delayed the least by moving to just before the map.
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
    map.is_fused = true;
    return std::move(*latest);
  }

  // Fuses the pool that comes right after a convolution and its epilogue, if nothing else reads their result.
  void take_pool(ConvolutionStep& convolution, size_t index) {
    const size_t next = index + (convolution.epilogue != nullptr ? 2 : 1);
    auto* const pool = next < steps_.size() ? dynamic_cast<ConvolutionStep*>(steps_[next].get()) : nullptr;
    if (pool == nullptr || convolution.is_fused || are_apart(convolution, *pool)) return;
    const Values& last = steps_[next - 1]->operands;
    const Value& y = convolution.operands[0];
    const Value& result = last[0];
    if (reads_[result.buffer] != 1 || result.dtype != y.dtype || !result.covers_buffer() ||
        result.buffer->writers.size() != 1 || result.buffer->port >= 0)
      return;
    if (lie_alike(result, *std::ranges::find(last, y.buffer, &Value::buffer)))
      convolution.take_pool(*pool, *result.buffer);
  }

  Steps& steps_;
  std::unordered_map<const Buffer*, size_t> writer_;
  std::unordered_map<const Buffer*, int> reads_;
  std::unordered_set<const Map*> casting_;  // the maps that cast their results
};

}  // namespace

void fuse(Steps& steps) { Fusion(steps).run(); }

}  // namespace rondel::plan
