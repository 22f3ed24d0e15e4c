#include "rondel/tensor.h"

#include <algorithm>
#include <numeric>

#include "rondel/internal/dtype_info.h"
#include "support/cases.h"

namespace rondel::testing {
namespace {

TEST(Tensor, CopiesShareValuesAndClonesDoNot) {
  const Tensor original = Tensor::zeros({2, 3});
  const Tensor clone = original.clone();
  Tensor(original).values()[5] = 7;
  EXPECT_EQ(original.values()[5], 7);
  EXPECT_EQ(clone.values()[5], 0);
  EXPECT_EQ(clone.shape(), (Shape{2, 3}));
}

TEST(Tensor, BorrowsTheCallersMemory) {
  double values[4] = {};
  const Tensor tensor = Tensor::borrow(values, {2, 2});
  tensor.data<double>()[3] = 1;
  EXPECT_EQ(values[3], 1);
  EXPECT_EQ(tensor.nbytes(), 32);
  const float constant = 2;
  EXPECT_EQ(Tensor::borrow(&constant, {}).data(), &constant);
}

TEST(Tensor, TellsEmptyFromAbsent) {
  EXPECT_TRUE(Tensor::empty({0, 3}).defined());
  EXPECT_EQ(Tensor::empty({}).numel(), 1);
  EXPECT_FALSE(Tensor().defined());
  EXPECT_EQ(Tensor().data(), nullptr);
}

TEST(Tensor, RefusesWhatCannotBe) {
  EXPECT_EQ(error_of([] { Tensor::empty({2, -1}); }), "tensor: shape [2, -1] has a negative size");
  EXPECT_EQ(error_of([] {
              Tensor::empty({1LL << 40, 0, 1LL << 40});
            }),
            "size 4398046511104 times 1099511627776 does not fit in 64 bits");
  EXPECT_EQ(error_of([] { Tensor(Storage(8), {3}, DType::float32); }),
            "tensor: float32 of shape [3] needs 12 bytes, the storage has 8");
  EXPECT_EQ(error_of([] { Tensor::zeros({1}).data<double>(); }), "tensor: dtype is float32, read as float64");
  EXPECT_EQ(error_of([] { Tensor::borrow(nullptr, {1}, DType::float32); }),
            "storage: the pointer is null, expected one to 4 bytes");
  EXPECT_EQ(error_of([] { Tensor::borrow(Storage(16).data() + 1, {1}, DType::float32); }),
            "tensor: float32 needs an address that is a multiple of 4");
  EXPECT_THROW(Tensor::empty({1LL << 58}), std::bad_alloc);
}

std::vector<float> values_of(const Tensor& tensor) {
  const Tensor dense = tensor.contiguous();
  return {dense.values().begin(), dense.values().end()};
}

TEST(Tensor, ViewsWithAnyStrides) {
  const Tensor base = Tensor::empty({6});
  std::iota(base.data(), base.data() + 6, 0.0F);
  const auto view = [&](Shape shape, Shape strides, int64_t offset) {
    return Tensor(base.storage(), std::move(shape), DType::float32, std::move(strides), offset);
  };
  EXPECT_EQ(values_of(view({3, 2}, {1, 3}, 0)), (std::vector<float>{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(values_of(view({2, 2}, {0, -2}, 5)), (std::vector<float>{5, 3, 5, 3}));
  EXPECT_TRUE(view({1, 2}, {99, 1}, 4).is_contiguous());
  EXPECT_EQ(view({1, 2}, {99, 1}, 4).values()[1], 5);

  base.copy_from(view({6}, {-1}, 5));
  EXPECT_EQ(values_of(base), (std::vector<float>{5, 4, 3, 2, 1, 0}));
  view({3}, {2}, 0).copy_from(Tensor::zeros({3}));
  EXPECT_EQ(values_of(base), (std::vector<float>{0, 4, 0, 2, 0, 0}));

  EXPECT_EQ(error_of([&] { view({3}, {-1}, 1); }),
            "tensor: strides [-1] from offset 1 reach before the storage");
  EXPECT_EQ(error_of([&] { view({3}, {3}, 0); }),
            "tensor: float32 of shape [3] needs 28 bytes, the storage has 24");
  EXPECT_EQ(error_of([&] { view({3}, {2}, 0).values(); }),
            "tensor: strides are [2], expected contiguous values");
  EXPECT_THROW(view({3}, {1LL << 62}, 0), Error);
}

TEST(Tensor, NoticesThatItsStorageHasShrunk) {
  const Tensor tensor = Tensor::zeros({4});
  tensor.storage().resize(8);
  EXPECT_EQ(error_of([&] { tensor.data(); }),
            "tensor: float32 of shape [4] needs 16 bytes, the storage has 8");
}

TEST(DType, NamesGoBothWays) {
  for (const DTypeInfo& info : dtype_infos()) EXPECT_EQ(parse_dtype(to_string(info.dtype)), info.dtype);
  EXPECT_EQ(parse_dtype("torch.bfloat16"), DType::bfloat16);
  EXPECT_TRUE(
      error_of([] { parse_dtype("float24"); }).starts_with("dtype is \"float24\", expected one of: float32"));
}

}  // namespace
}  // namespace rondel::testing
