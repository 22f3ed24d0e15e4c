#include "plan/weight_cache.h"

#include <bit>

#include "threading/fork_safe_lock.h"

namespace rondel::plan {
namespace {

// A tensor that keeps the entry alive.
Tensor holding(const std::shared_ptr<const Tensor>& entry) {
  if (entry == nullptr) return {};
  return {Storage::adopt({entry, entry->raw_data()}, entry->nbytes()), entry->shape(), entry->dtype()};
}

}  // namespace

// Tensors are made and freed outside the lock, since a Storage takes a lock of its own across a fork.
Tensor WeightCache::find(const std::string& key) const {
  if (const auto stored = loaded.find(key); stored != loaded.end()) return stored->second;
  std::shared_ptr<const Tensor> entry;
  if (const ForkSafeLock lock; made_.contains(key)) entry = made_.at(key).lock();
  return holding(entry);
}

Tensor WeightCache::add(const std::string& key, const Tensor& tensor) {
  const auto fresh = std::make_shared<const Tensor>(tensor);
  std::shared_ptr<const Tensor> entry;
  {
    const ForkSafeLock lock;
    if (std::has_single_bit(made_.size()))
      std::erase_if(made_, [](const auto& each) { return each.second.expired(); });
    entry = made_[key].lock();
    if (entry == nullptr) made_[key] = entry = fresh;
  }
  return holding(entry);
}

NamedTensors WeightCache::packed() const {
  const auto entries = [&] {
    const ForkSafeLock lock;
    return made_;
  }();
  NamedTensors tensors;
  for (const auto& [key, entry] : entries) {
    if (const auto tensor = entry.lock(); tensor && !key.starts_with(kDerived)) tensors[key] = *tensor;
  }
  return tensors;
}

}  // namespace rondel::plan
