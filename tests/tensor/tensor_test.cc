#include "rondel/tensor.h"

#include <algorithm>

#include "support/cases.h"
#include "tensor/recycling.h"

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

TEST(Storage, IsAlignedAndWholeAtEverySize) {
  for (const int64_t nbytes : {1, 100, 1 << 21, (5 << 20) + 1}) {
    const Storage storage(nbytes);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(storage.data()) % 64, 0U);
    std::fill_n(storage.data(), nbytes, std::byte{1});
  }
}

TEST(Recycling, ReusesABlockOnlyOnceItIsFree) {
  release_memory();
  Storage first = Storage::recycled(1 << 20);
  const std::byte* const address = first.data();
  const Storage second = Storage::recycled(1 << 20);
  EXPECT_NE(second.data(), address);
  first = {};
  EXPECT_EQ(Storage::recycled(1 << 19).data(), address);
  EXPECT_EQ(release_memory(), 1 << 20);
  EXPECT_EQ(release_memory(), 0);
}

TEST(Recycling, DropsBlocksThatWereOutgrown) {
  release_memory();
  for (int64_t nbytes = 1 << 18; nbytes <= 1 << 23; nbytes *= 2) Storage::recycled(nbytes);
  EXPECT_EQ(release_memory(), 1 << 23);
}

TEST(Recycling, DoesNotSpendALargeBlockOnASmallNeed) {
  release_memory();
  const std::byte* const large = Storage::recycled(1 << 24).data();
  const Storage small = Storage::recycled(1 << 18);
  EXPECT_NE(small.data(), large);
  EXPECT_EQ(Storage::recycled(1 << 24).data(), large);
}

TEST(Recycling, KeepsScratchFromBlocksThatLast) {
  release_memory();
  const std::byte* const scratch = scratch_storage(1 << 21).data();
  EXPECT_NE(Storage::recycled(1 << 21).data(), scratch);
}

}  // namespace
}  // namespace rondel::testing
