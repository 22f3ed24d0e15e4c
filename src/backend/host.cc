// The kernels that only move memory, and so need no build for each instruction set.
#include <algorithm>

#include "backend/backend.h"

namespace rondel {

void gather_on_host(const Gather& args) {
  const auto* const from = static_cast<const std::byte*>(args.from);
  auto* const to = static_cast<std::byte*>(args.to);
  const int64_t size = args.row_bytes;
  const int64_t run = args.index == nullptr ? args.rows.size() : 1;
  for (int64_t row = args.rows.begin; row < args.rows.end; row += run) {
    const int64_t source = args.index == nullptr ? row : args.index[row];
    if (from == nullptr || source < 0) {
      std::fill_n(to + row * size, run * size, std::byte{0});
    } else {
      std::copy_n(from + source * size, run * size, to + row * size);
    }
  }
}

template <class T>
void add_on_host(const T* from, T* to, Interval elements) {
  for (int64_t i = elements.begin; i < elements.end; ++i) to[i] += from[i];
}

template void add_on_host(const float*, float*, Interval);
template void add_on_host(const double*, double*, Interval);

}  // namespace rondel
