#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <unordered_map>

#include "base/fail.h"
#include "plan/compile.h"
#include "plan/map.h"

namespace rondel::plan {
namespace {

// A buffer's lifetime: the first and last steps that use it. A fused step counts as the one that runs it.
struct Life {
  size_t first;
  size_t last;
};

// Allocates the smallest gap that fits, so that the arena stays small enough for the caches.
class Gaps {
 public:
  int64_t take(int64_t size) {
    const auto fit = by_size_.lower_bound({size, 0});
    if (fit == by_size_.end()) {
      end_ = checked_add(end_, size);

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
  int64_t end_ = 0;
};

// Places the buffers, which are in the order of their births, from the byte `start` on. Returns their end.
//
// The buffers are first packed at the example's sizes, which fixes their order in memory. Each offset is then
// the largest end among the live buffers below it, as an expression of the open sizes. So buffers that live
// at the same time never overlap, whatever the sizes.
Size place_buffers(const std::vector<Buffer*>& buffers, std::unordered_map<const Buffer*, Life>& lives,
                   Size start) {
  struct Fitted {
    Buffer* buffer;
    Size room;
    int64_t place;
    std::vector<const Fitted*> beneath = {};
  };
  std::deque<Fitted> all;
  std::map<int64_t, Fitted*> by_place;  // those that are live
  std::multimap<size_t, const Fitted*> by_death;
  Gaps gaps;
  for (Buffer* const buffer : buffers) {
    for (; !by_death.empty() && by_death.begin()->first < lives[buffer].first;
         by_death.erase(by_death.begin())) {
      const Fitted& dead = *by_death.begin()->second;
      gaps.give_back(dead.place, dead.room.example());
      by_place.erase(dead.place);
    }
    const Size room = (buffer->nbytes / 64 + 1) * 64;
    Fitted& fitted = all.emplace_back(Fitted{buffer, room, gaps.take(room.example())});
    const auto own = by_place.emplace(fitted.place, &fitted).first;
    if (own != by_place.begin()) fitted.beneath.push_back(std::prev(own)->second);
    if (std::next(own) != by_place.end()) std::next(own)->second->beneath.push_back(&fitted);
    by_death.emplace(lives[buffer].last, &fitted);
  }

  std::vector<Fitted*> upwards;
  upwards.reserve(all.size());
  for (Fitted& fitted : all) upwards.push_back(&fitted);
  std::ranges::stable_sort(upwards, {}, &Fitted::place);
  Size end = start;
  for (const Fitted* const fitted : upwards) {
    Size& place = fitted->buffer->place = start;
    for (const Fitted* const lower : fitted->beneath) {
      const Size top = lower->buffer->place + lower->room;
      place = lower == fitted->beneath[0] ? top : max(place, top);
    }
    end = max(end, place + fitted->room);
  }
  return end;
}

}  // namespace

Size plan_memory(Steps& steps, int scope, int64_t start) {
  const auto is_in_arena = [&](const Buffer& buffer) {
    return buffer.varies && buffer.scope == scope && buffer.port < 0 && buffer.parent == nullptr;
  };
  std::unordered_map<const Buffer*, Life> lives;
  std::vector<Buffer*> buffers;
  for (size_t i = 0, time = 0; i < steps.size(); ++i) {
    if (!steps[i]->is_fused) time = i;
    for (const Value& x : steps[i]->operands) {
      const auto [life, is_new] = lives.emplace(x.buffer, Life{time, time});
      life->second.last = time;
      if (is_new) buffers.push_back(x.buffer);
    }
  }

  const auto lay_inside = [&](const Value& from, const Value& to) {
    if (item_size(from.dtype) != item_size(to.dtype) || !is_in_arena(*from.buffer) || !from.covers_buffer() ||
        !lie_alike(from, to))
      return false;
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
    if (map->is_fused) {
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
  // Buffers of open size go above the others, so that the fit does not depend on how large the example is.
  const auto open = std::stable_partition(buffers.begin(), buffers.end(),
                                          [](const Buffer* each) { return each->nbytes.is_number(); });
  std::erase(steps, nullptr);
  return place_buffers({open, buffers.end()}, lives, place_buffers({buffers.begin(), open}, lives, start));
}

}  // namespace rondel::plan
