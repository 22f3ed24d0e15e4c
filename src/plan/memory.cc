#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "base/fail.h"
#include "plan/compile.h"
#include "plan/map.h"

namespace rondel::plan {
namespace {

// In steps. An epilogue runs at the same time as the step before it.
struct Life {
  size_t first;
  size_t last;
};

// Gives out the smallest gap that fits, so that the arena stays small enough for the caches.
class Gaps {
 public:
  explicit Gaps(int64_t start) : end_(start), peak_(start) {}
  int64_t peak() const { return peak_; }

  int64_t take(int64_t size) {
    const auto fit = by_size_.lower_bound({size, 0});
    if (fit == by_size_.end()) {
      end_ = checked_add(end_, size);
      peak_ = std::max(peak_, end_);
      return end_ - size;
    }
    const auto [room, place] = *fit;
    remove(by_place_.find(place));
    if (room > size) insert(place + size, room - size);
    return place;
  }

  void give_back(int64_t place, int64_t size) {
    if (const auto after = by_place_.find(place + size); after != by_place_.end()) size += remove(after);
    if (auto before = by_place_.lower_bound(place); before != by_place_.begin()) {
      if (--before; before->first + before->second == place) {
        place = before->first;
        size += remove(before);
      }
    }
    place + size == end_ ? void(end_ = place) : insert(place, size);
  }

 private:
  void insert(int64_t place, int64_t size) {
    by_place_[place] = size;
    by_size_.insert({size, place});
  }

  int64_t remove(std::map<int64_t, int64_t>::iterator gap) {
    const int64_t size = gap->second;
    by_size_.erase({size, gap->first});
    by_place_.erase(gap);
    return size;
  }

  std::map<int64_t, int64_t> by_place_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t end_;
  int64_t peak_;
};

bool lie_alike(const Value& a, const Value& b) {
  for (int64_t axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

}  // namespace

int64_t plan_memory(Steps& steps, int scope, int64_t start) {
  const auto is_in_arena = [&](const Buffer& buffer) {
    return buffer.varies && buffer.scope == scope && buffer.port < 0 && buffer.parent == nullptr;
  };
  const auto is_epilogue = [&](size_t i) {
    return i > 0 && steps[i - 1] && steps[i - 1]->epilogue == steps[i].get();
  };
  std::unordered_map<const Buffer*, Life> lives;
  std::vector<Buffer*> buffers;
  for (size_t i = 0; i < steps.size(); ++i) {
    const size_t time = is_epilogue(i) ? i - 1 : i;
    for (const Value& x : steps[i]->operands) {
      const auto [life, is_new] = lives.emplace(x.buffer, Life{time, time});
      life->second.last = time;
      if (is_new) buffers.push_back(x.buffer);
    }
  }

  const auto lay_inside = [&](const Value& from, const Value& to) {
    if (!is_in_arena(*from.buffer) || !from.covers_buffer() || !lie_alike(from, to)) return false;
    from.buffer->parent = to.buffer;
    from.buffer->place = to.offset * item_size(to.dtype);
    Life& life = lives[to.buffer];
    life = {std::min(life.first, lives[from.buffer].first), std::max(life.last, lives[from.buffer].last)};
    return true;
  };
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto* const map = dynamic_cast<Map*>(steps[i].get());
    if (map == nullptr) continue;
    const Value& to = map->operands[0];
    if (is_epilogue(i)) {
      lay_inside(*std::ranges::find(map->operands, steps[i - 1]->operands[0].buffer, &Value::buffer), to);
    } else if (map->is_copy()) {
      const Value& from = map->operands[1];
      const bool is_safe =
          !to.buffer->overwritten || (lives[to.buffer].first == i && lives[from.buffer].last == i);
      if (is_safe && lay_inside(from, to)) steps[i].reset();
    }
  }

  std::erase_if(buffers, [&](const Buffer* buffer) { return !is_in_arena(*buffer); });
  std::ranges::stable_sort(buffers, {}, [&](const Buffer* buffer) { return lives[buffer].first; });
  const auto room = [](const Buffer* buffer) { return round_up(buffer->nbytes + 1, 64); };
  std::multimap<size_t, const Buffer*> in_use;
  Gaps gaps(start);
  for (Buffer* const buffer : buffers) {
    for (; !in_use.empty() && in_use.begin()->first < lives[buffer].first; in_use.erase(in_use.begin()))
      gaps.give_back(in_use.begin()->second->place, room(in_use.begin()->second));
    buffer->place = gaps.take(room(buffer));
    in_use.emplace(lives[buffer].last, buffer);
  }
  std::erase(steps, nullptr);
  return gaps.peak();
}

}  // namespace rondel::plan
