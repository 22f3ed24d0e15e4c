// Putting a thread to sleep until a word changes.
#pragma once

#include <atomic>
#include <cstdint>

namespace rondel::system {

#ifdef _WIN32
// With no futex to use, libstdc++ 12's std::atomic::wait can miss a wake-up and sleep for ever.
void sleep_while_equal(const std::atomic<uint32_t>& word, uint32_t value);
void wake_all(std::atomic<uint32_t>& word);
#else
inline void sleep_while_equal(const std::atomic<uint32_t>& word, uint32_t value) { word.wait(value); }
inline void wake_all(std::atomic<uint32_t>& word) { word.notify_all(); }
#endif

}  // namespace rondel::system
