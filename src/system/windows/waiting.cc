#include "system/waiting.h"

#include "system/windows/win32.h"

namespace rondel::system {

void sleep_while_equal(const std::atomic<uint32_t>& word, uint32_t value) {
  while (word.load() == value)
    WaitOnAddress(const_cast<std::atomic<uint32_t>*>(&word), &value, sizeof value, INFINITE);
}

void wake_all(std::atomic<uint32_t>& word) { WakeByAddressAll(&word); }

}  // namespace rondel::system
