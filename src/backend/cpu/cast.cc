// Casts between the dtypes that are native C++ types.
#include <limits>
#include <type_traits>

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

// Stands in for bool, since a bool tensor read from a file may hold any byte.
enum class Bool : uint8_t {};

template <class Visitor>
RONDEL_INLINE void visit_native(DType dtype, const Visitor& visitor) {
  const auto visit_if = [&]<class T>(T) RONDEL_LAMBDA {
    if (dtype == dtype_of<T>) visitor(T{});
  };
  [&]<class... T>(T...)
      RONDEL_LAMBDA { (visit_if(T{}), ...); }(float{}, double{}, int8_t{}, int16_t{}, int32_t{}, int64_t{},
                                              uint8_t{}, uint16_t{}, uint32_t{}, uint64_t{});
  if (dtype == DType::bool_) visitor(Bool{});
}

// NaN and values that `Integer` cannot hold give the least `Integer`, as on x86.
template <class Integer, class Float>
RONDEL_INLINE Integer truncate(Float x) {
  constexpr auto least = static_cast<Float>(std::numeric_limits<Integer>::min());
  return static_cast<Integer>(math::magnitude(x) < -least ? x : least);
}

template <class To, class From>
RONDEL_INLINE To convert(From x) {
  if constexpr (std::is_same_v<From, Bool>) {
    return convert<To>(static_cast<uint8_t>(x != Bool{} ? 1 : 0));
  } else if constexpr (std::is_same_v<To, Bool>) {
    return static_cast<Bool>(x != 0 ? 1 : 0);
  } else if constexpr (std::is_integral_v<From> || std::is_floating_point_v<To>) {
    return static_cast<To>(x);
  } else if constexpr (std::is_same_v<To, uint64_t>) {
    return x >= From(0x1p63) ? truncate<int64_t>(x - From(0x1p63)) ^ uint64_t { 1 } << 63U
                             : truncate<int64_t>(x);
  } else {
    // Smaller types wrap around, after truncating to the same intermediate type as PyTorch does.
    // For uint8 that is int64, but a float32 past the range of int32 has a low byte of 0 either way.
    constexpr bool is_wide =
        sizeof(To) == 8 || std::is_same_v<To, uint32_t> || (std::is_same_v<To, uint8_t> && sizeof(From) == 8);
    return static_cast<To>(truncate<std::conditional_t<is_wide, int64_t, int32_t>>(x));
  }
}

template <class From, class To>
__attribute__((noinline)) void convert_all(const From* from, int64_t count, To* to) {
  RONDEL_INDEPENDENT_ITERATIONS
#pragma GCC unroll 2
  for (int64_t i = 0; i < count; ++i) to[i] = convert<To>(from[i]);
}

}  // namespace

void cast_native(DType source, const void* from, int64_t count, DType target, void* to) {
  visit_native(source, [&]<class From>(From) RONDEL_LAMBDA {
    visit_native(target, [&]<class To>(To) RONDEL_LAMBDA {
      convert_all(static_cast<const From*>(from), count, static_cast<To*>(to));
    });
  });
}

}  // namespace rondel::cpu::RONDEL_ISA
