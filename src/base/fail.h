// Throwing rondel::Error, and the size arithmetic that throws it in place of overflowing.
#pragma once

#include <cstdint>
#include <sstream>
#include <string>
#include <vector>

#include "rondel/error.h"

namespace rondel {

// The message is the parts, printed one after another.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(message.str());
}

// Sizes as they appear in messages: [3, 4].
inline std::string bracketed(const std::vector<int64_t>& sizes) {
  std::string text;
  for (const int64_t size : sizes) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

// Text from a file, cut to a length that suits a message, in quotes.
std::string excerpt(std::string_view text);

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("size ", a, " plus ", b, " does not fit in 64 bits");
  return sum;
}

inline int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("size ", a, " times ", b, " does not fit in 64 bits");
  return product;
}

}  // namespace rondel
