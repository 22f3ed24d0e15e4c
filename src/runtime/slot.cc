#include "runtime/slot.h"

#include "plan/size.h"

namespace rondel {

void Slot::reserve(int64_t nbytes) {
  const int64_t held = data == nullptr ? 0 : bytes.nbytes();
  if (data != nullptr && nbytes <= held) return;
  // At least a quarter more, so that a value which keeps growing is seldom moved.
  Storage larger(std::max<int64_t>({nbytes, held + held / 4, 1}));
  std::byte* const to = larger.data();
  // The zeros touch the pages, so that no step takes a page fault.
  std::fill(std::copy_n(data, held, to), to + larger.nbytes(), std::byte{0});
  bytes = std::move(larger);
  data = to;
}

void Slot::fit(DType new_dtype, std::span<const int64_t> new_shape) {
  if (holds({nullptr, new_dtype, new_shape})) return;
  reserve(checked_multiply(plan::product_of(new_shape), item_size(new_dtype)));
  shape.assign(new_shape.begin(), new_shape.end());
  dtype = new_dtype;
}

void Slot::assign(const TensorView& value) {
  fit(value.dtype, value.shape);
  std::copy_n(static_cast<const std::byte*>(value.data), value.nbytes(), data);
}

}  // namespace rondel
