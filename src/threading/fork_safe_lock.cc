#include "threading/fork_safe_lock.h"

#include <mutex>

#include "system/process.h"

namespace rondel {
namespace {

constinit std::mutex process_mutex;

[[maybe_unused]] const bool kIsHeldAcrossForks =
    system::around_fork([] { process_mutex.lock(); }, [] { process_mutex.unlock(); });

}  // namespace

ForkSafeLock::ForkSafeLock() { process_mutex.lock(); }
ForkSafeLock::~ForkSafeLock() { process_mutex.unlock(); }

}  // namespace rondel
