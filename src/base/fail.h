// Throwing rondel::Error, and size arithmetic that throws instead of overflowing.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "rondel/error.h"

namespace rondel {

// A piece of an error message: a number, or a view of text that outlives it. The pieces are formatted out of
// line, so that each of the many calls of `fail` costs little code and little time to compile.
struct MessagePart {
  enum class Kind : uint8_t { text, letter, integer, unsigned_integer, real };

  MessagePart(std::string_view value) : text(value) {}
  MessagePart(const char* value) : text(value) {}
  MessagePart(const std::string& value) : text(value) {}
  MessagePart(char value) : kind(Kind::letter), integer(static_cast<unsigned char>(value)) {}
  MessagePart(double value) : kind(Kind::real), real(value) {}
  template <std::integral T>
  MessagePart(T value)
      : kind(std::signed_integral<T> ? Kind::integer : Kind::unsigned_integer),
        integer(static_cast<int64_t>(value)) {}

  Kind kind = Kind::text;
  std::string_view text = {};
  int64_t integer = 0;
  double real = 0;
};

[[noreturn]] void throw_error(std::initializer_list<MessagePart> parts);

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail_out_of_line(Parts... parts) {
  throw_error({MessagePart(parts)...});
}

// Throws an Error whose message is the parts, one after another: fail("x has ", rank, " axes").
template <class... Parts>
[[noreturn, gnu::always_inline]] inline void fail(const Parts&... parts) {
  // Text of every length is passed as one type, so that calls share a function.
  fail_out_of_line<std::conditional_t<std::is_array_v<Parts>, const char*, const Parts&>...>(parts...);
}

// Sizes as they appear in messages: [3, 4].
std::string bracketed(const std::vector<int64_t>& sizes);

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
