// What is the same on every system.
#include <cerrno>
#include <random>
#include <system_error>

#include "base/fail.h"
#include "system/files.h"
#include "system/process.h"

namespace rondel::system {

void File::fail_to(std::string_view action) const {
  fail("cannot ", action, " ", label_, ": ", std::generic_category().message(errno));
}

uint64_t unique_number() {
  std::random_device device;
  return uint64_t{device()} << 32U | device() | 1U;
}

void touch(const std::byte* data, int64_t nbytes) {
  constexpr int64_t smallest_page = 4 << 10;
  const volatile std::byte* const bytes = data;
  for (int64_t offset = 0; offset < nbytes; offset += smallest_page)
    [[maybe_unused]] const std::byte read = bytes[offset];
}

}  // namespace rondel::system
