// Writing a stream's state into a caller's bytes, and reading it back, with no allocation.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "base/fail.h"

namespace rondel {

struct StateWriter {
  std::span<std::byte> room;

  void put(const void* data, size_t nbytes) {
    if (nbytes > room.size()) fail("the state needs more room; state_bytes says how much");
    std::copy_n(static_cast<const std::byte*>(data), nbytes, room.data());
    room = room.subspan(nbytes);
  }
  void put(int64_t number) { put(&number, sizeof number); }
};

struct StateReader {
  std::span<const std::byte> rest;

  [[noreturn]] static void refuse() { fail("the bytes are not a state of this stream, or are cut short"); }

  // The next bytes, which need not be aligned.
  std::span<const std::byte> take(size_t nbytes) {
    if (nbytes > rest.size()) refuse();
    const std::span<const std::byte> taken = rest.first(nbytes);
    rest = rest.subspan(nbytes);
    return taken;
  }
  int64_t number(int64_t least = INT64_MIN, int64_t most = INT64_MAX) {
    int64_t value = 0;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    if (value < least || value > most) refuse();
    return value;
  }
};

}  // namespace rondel
