#include "threading/fork_safe_lock.h"

#include <mutex>

#include "system/process.h"

namespace rondel {
namespace {

std::mutex& process_mutex() {
  static std::mutex mutex;
  return mutex;
}

[[maybe_unused]] const bool kIsHeldAcrossForks =
    system::around_fork([] { process_mutex().lock(); }, [] { process_mutex().unlock(); });

}  // namespace

ForkSafeLock::ForkSafeLock() { process_mutex().lock(); }
ForkSafeLock::~ForkSafeLock() { process_mutex().unlock(); }

}  // namespace rondel
