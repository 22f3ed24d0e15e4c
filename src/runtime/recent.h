// Recent, a small cache that any thread may use. It keeps the values that were made last.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "threading/fork_safe_lock.h"

namespace rondel {

template <class Value>
class Recent {
 public:
  using Shared = std::shared_ptr<const Value>;

  // The value for which fits(value) holds, or else the result of make(), which is kept.
  template <class Fits, class Make>
  Shared find(const Fits& fits, const Make& make) {
    const std::shared_ptr<const List> before = list();
    for (const Shared& value : *before) {
      if (fits(*value)) return value;
    }
    List after{make()};
    after.insert(after.end(), before->begin(), before->begin() + std::min(before->size(), kMost - 1));
    auto replacement = std::make_shared<const List>(after);
    const ForkSafeLock lock;
    list_.swap(replacement);  // the old list is freed after the lock
    return after[0];
  }

 private:
  using List = std::vector<Shared>;
  static constexpr size_t kMost = 8;

  std::shared_ptr<const List> list() const {
    const ForkSafeLock lock;
    return list_;
  }

  std::shared_ptr<const List> list_ = std::make_shared<List>();
};

}  // namespace rondel
