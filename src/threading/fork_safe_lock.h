// One lock for the whole process, for brief changes to what threads share. A fork waits for it, so a child
// never finds it held, or finds what it guards half changed.
#pragma once

namespace rondel {

// Holds the lock for a scope, in which nothing slow may happen and no other lock may be taken.
class ForkSafeLock {
 public:
  ForkSafeLock();
  ForkSafeLock(const ForkSafeLock&) = delete;
  ForkSafeLock& operator=(const ForkSafeLock&) = delete;
  ~ForkSafeLock();
};

}  // namespace rondel
