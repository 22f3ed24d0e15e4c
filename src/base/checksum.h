// A checksum that detects accidental damage. It gives no protection against forgery.
#pragma once

#include <cstdint>
#include <string>

namespace rondel {

// XXH3's 64 bits, as 16 lower-case hexadecimal digits.
std::string checksum(const void* data, int64_t nbytes);

}  // namespace rondel
