#include "cuda/devices.h"
#include "rondel/internal/storage_ticket.h"
#include "rondel/sharing.h"
#include "support/files.h"

namespace rondel::testing {
namespace {

RONDEL_CUDA_SUITE(CudaStorage);

TEST(Cuda, IsAClearErrorWhereItCannotBeUsed) {
  const std::string reason = cuda_unavailable_reason();
  if (reason.empty()) GTEST_SKIP() << "there is a GPU";
  EXPECT_TRUE(reason.starts_with("cuda: ")) << reason;
  EXPECT_EQ(error_of([] { Storage(4, kCuda); }), reason);
  EXPECT_EQ(error_of([] { Storage(4).pin_memory(); }), reason);
}

TEST_P(CudaStorage, DoesWhatStorageOnTheHostDoes) {
  const Storage storage = storage_of("abcdefgh").to(kCuda);
  EXPECT_EQ(storage.to(kCuda).data(), storage.data());
  const Storage clone = storage.clone();
  storage.slice(0, 2).fill(std::byte{'-'});
  storage.set(-1, std::byte{'!'});
  storage.byteswap(DType::int16);
  EXPECT_EQ(text_of(storage), "--dcfe!g");
  storage.resize(3);
  EXPECT_EQ(to_string(storage), "Storage(3 bytes on cuda:0: 45 45 100)");
  EXPECT_EQ(text_of(clone), "abcdefgh");
  EXPECT_EQ(error_of([&] { clone.slice(0, 4).copy_from(clone.slice(2, 6)); }),
            "storage: the two sides of a copy on cuda:0 overlap");
  EXPECT_TRUE(error_of([] {
                Storage(1, {DeviceType::cuda, 99});
              }).starts_with("device is cuda:99, expected cuda:0 to"));
}

TEST_P(CudaStorage, CopiesFromAndToPinnedMemoryWithoutBlocking) {
  const Storage pinned = storage_of("pinned").pin_memory();
  EXPECT_TRUE(pinned.is_pinned());
  EXPECT_EQ(pinned.pin_memory().data(), pinned.data());
  const Storage back = Storage(6).pin_memory();
  back.copy_from(pinned.to(kCuda, {.non_blocking = true}), {.non_blocking = true});
  cuda_synchronize();
  EXPECT_EQ(text_of(back), "pinned");
}

TEST_P(CudaStorage, OutlivesItsSenderWhileATicketIsOpen) {
#ifndef __linux__
  GTEST_SKIP() << "only Linux shares memory between processes";
#endif
  release_memory();
  const int64_t before = live_host_blocks();
  const StorageTicket ticket = export_storage(storage_of("on loan").to(kCuda).slice(3, 7));
  release_memory();
  EXPECT_EQ(text_of(import_storage(ticket)), "loan");
  EXPECT_EQ(live_host_blocks(), before + (on_gpu() ? 0 : 1));
  close(ticket.descriptor);
  release_memory();
  EXPECT_EQ(live_host_blocks(), before);
}

}  // namespace
}  // namespace rondel::testing
