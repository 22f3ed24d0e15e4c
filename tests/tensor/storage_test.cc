#include "rondel/storage.h"

#include <algorithm>

#include "support/cases.h"
#include "support/files.h"
#include "tensor/recycling.h"

namespace rondel::testing {
namespace {

TEST(Storage, SlicesAreViewsThatFollowAResize) {
  const Storage storage = storage_of("abcdef");
  const Storage middle = storage.slice(1, 5).slice(1, 3);
  middle.set(-1, std::byte{'X'});
  EXPECT_EQ(text_of(storage), "abcXef");
  storage.resize(1 << 22);
  EXPECT_EQ(text_of(middle), "cX");
  storage.resize(3);
  EXPECT_EQ(text_of(storage), "abc");
  EXPECT_EQ(error_of([&] { middle.data(); }),
            "storage: the slice ends at byte 4, but its base was resized to 3");
  storage.resize(0);
  EXPECT_EQ(storage.data(), nullptr);
}

TEST(Storage, DoesNotMoveWhileItIsHeld) {
  const Storage storage(8);
  std::shared_ptr<std::byte> held = storage.slice(2, 4).hold();
  EXPECT_EQ(held.get(), storage.data() + 2);
  EXPECT_EQ(error_of([&] { storage.resize(9); }),
            "storage: cannot resize it while an export (NumPy, DLPack, a buffer or a hold) is alive, or "
            "another thread works on it");
  EXPECT_THROW(storage.share_memory(), Error);
  held.reset();
  storage.resize(9);
  EXPECT_EQ(storage.nbytes(), 9);
}

TEST(Storage, SwapsEachNumberAndEachComplexHalf) {
  const auto swapped = [](DType dtype) {
    const Storage storage = storage_of("01234567");
    storage.byteswap(dtype);
    return text_of(storage);
  };
  EXPECT_EQ(swapped(DType::float8_e5m2), "01234567");
  EXPECT_EQ(swapped(DType::complex32), "10325476");
  EXPECT_EQ(swapped(DType::complex64), "32107654");
  EXPECT_EQ(swapped(DType::int64), "76543210");
  EXPECT_EQ(error_of([&] { swapped(DType::complex128); }),
            "storage: 8 bytes are not a whole number of complex128 elements");
}

TEST(Storage, OnMetaHasASizeAndNoData) {
  const Storage storage(1LL << 50, kMeta);
  storage.resize(1LL << 51);
  EXPECT_EQ(to_string(storage.clone()), "Storage(2251799813685248 bytes on meta)");
  EXPECT_EQ(error_of([&] { storage.get(0); }), "storage: it is on meta, which has no data");
  EXPECT_THROW(storage.slice(0, 4).to(kCpu), Error);
  EXPECT_THROW(storage.share_memory(), Error);
}

TEST(Storage, MapsAFilePrivatelyOrShared) {
  const TemporaryFolder folder;
  const auto path = folder.write("bytes", "hello");
  const Storage copy_on_write = Storage::from_file(path);
  copy_on_write.set(0, std::byte{'j'});
  EXPECT_EQ(text_of(copy_on_write), "jello");
  EXPECT_EQ(read_file(path), "hello");
  EXPECT_FALSE(copy_on_write.is_shared());

  const Storage shared = Storage::from_file(path, true, 6);
  shared.set(5, std::byte{'!'});
  EXPECT_EQ(read_file(path), "hello!");
  EXPECT_EQ(shared.filename(), path);
  EXPECT_EQ(Storage::from_file(path, true, 2).nbytes(), 2);
  EXPECT_EQ(error_of([&] { shared.resize(1); }),
            "storage: cannot resize it, as it is mapped; resize a clone");
  EXPECT_EQ(error_of([&] { Storage::from_file(path, false, 7); }),
            path.string() + " has 6 bytes, expected at least 7");
  EXPECT_EQ(error_of([&] { Storage::from_file(folder.path); }),
            "cannot open " + folder.path.string() + ": it is not a regular file");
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
