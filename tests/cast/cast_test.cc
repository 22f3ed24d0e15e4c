// The Python tests hold the values to PyTorch's.
#include "rondel/cast.h"

#include <numeric>

#include "rondel/internal/dtype_info.h"
#include "support/cases.h"

namespace rondel::testing {
namespace {

Results every_cast(const Tensor& bytes, int threads) {
  const auto quantization_for = [](const DTypeInfo& info) {
    return info.is_quantized() ? std::optional(Quantization{0.37, 2}) : std::nullopt;
  };
  Results results;
  for (const DTypeInfo& source : dtype_infos()) {
    Tensor tensor(bytes.storage(), {bytes.nbytes() / source.item_size}, source.dtype);
    if (source.is_quantized()) tensor = tensor.with_quantization(*quantization_for(source));
    for (const DTypeInfo& target : dtype_infos()) {
      if (threads == 1 || source.dtype == DType::float32)
        results.push_back(cast(tensor, target.dtype, quantization_for(target), {threads}));
    }
  }
  return results;
}

Tensor random_bytes(int64_t count) {
  Random random(1);
  Tensor bytes = Tensor::empty({count}, DType::uint8);
  for (uint8_t& byte : bytes.values<uint8_t>()) byte = static_cast<uint8_t>(random.between(0, 255));
  return bytes;
}

TEST(Cast, AnyBitsGiveTheSameOnEveryInstructionSet) {
  const Tensor bytes = random_bytes(int64_t{64} * 67);
  const Results expected = every_cast(bytes, 1);
  for_each_isa([&] { EXPECT_TRUE(same_bits(every_cast(bytes, 1), expected)); });
}

TEST(Cast, EveryHalfGivesTheSameOnEveryInstructionSet) {
  const Tensor codes = Tensor::empty({1 << 16}, DType::uint16);
  std::iota(codes.values<uint16_t>().begin(), codes.values<uint16_t>().end(), 0);
  const Tensor expected = cast(codes.view(DType::float16), DType::float32);
  for_each_isa([&] { EXPECT_TRUE(same_bits(cast(codes.view(DType::float16), DType::float32), expected)); });
}

TEST(Cast, GivesTheSameOnAnyNumberOfThreads) {
  const Tensor bytes = random_bytes(int64_t{64} * 25001);
  EXPECT_TRUE(same_bits(every_cast(bytes, 3), every_cast(bytes, 2)));
}

TEST(Cast, PacksTheFirstValueLowest) {
  const float values[]{0.5F, -6, 1, 3};
  const Tensor floats = Tensor::borrow(values, {4});
  EXPECT_EQ(cast(floats, DType::float4_e2m1fn_x2).storage().get(0), std::byte{0xF1});
  const Tensor packed = cast(floats, DType::quint2x4, Quantization{1, 1});
  EXPECT_EQ(packed.shape(), Shape{1});
  EXPECT_EQ(packed.storage().get(0), std::byte{0b11'10'00'01});
  EXPECT_EQ(cast(packed.clone(), DType::float32).values()[3], 2);
}

TEST(Cast, RefusesWhatHasNoMeaning) {
  const Tensor three = Tensor::zeros({3});
  EXPECT_EQ(error_of([&] { cast(three, DType::float4_e2m1fn_x2); }),
            "cast: the last axis has 3 values, float4_e2m1fn_x2 expects a multiple of 2");
  EXPECT_EQ(error_of([&] { cast(three, DType::qint8); }), "cast: qint8 needs a scale and a zero point");
  EXPECT_EQ(error_of([&] {
              cast(three, DType::qint8, Quantization{0, 0});
            }),
            "tensor: scale is 0, expected a positive float32");
  EXPECT_EQ(error_of([&] {
              cast(three, DType::qint8, Quantization{1, 128});
            }),
            "tensor: zero_point is 128, expected -128 to 127");
  EXPECT_EQ(error_of([&] { cast(three.view(DType::qint32), DType::float32); }),
            "cast: the qint32 tensor has no scale and zero point");
}

}  // namespace
}  // namespace rondel::testing
