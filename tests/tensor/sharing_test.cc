#include "rondel/sharing.h"

#include <sys/socket.h>

#include <csignal>
#include <thread>

#include "rondel/internal/storage_ticket.h"
#include "support/cases.h"
#include "support/children.h"
#include "support/files.h"

namespace rondel::testing {
namespace {

struct Sockets {
  int ends[2] = {};

  Sockets() { socketpair(AF_UNIX, SOCK_STREAM, 0, ends); }
  ~Sockets() {
    for (const int end : ends) close(end);
  }
};

bool is_named(const std::string& name) { return std::filesystem::exists("/dev/shm/" + name); }

TEST(Sharing, MovesInPlaceAndViewsFollow) {
  const Storage storage = storage_of("abcd");
  const Tensor view(storage.slice(2, 4), {2}, DType::uint8);
  const std::byte* const before = storage.data();
  storage.share_memory();
  EXPECT_NE(storage.data(), before);
  EXPECT_EQ(view.raw_data(), storage.data() + 2);
  EXPECT_EQ(text_of(storage), "abcd");
  EXPECT_FALSE(storage.clone().is_shared());
  EXPECT_EQ(error_of([&] { storage.resize(8); }),
            "storage: cannot resize it, as it is shared; resize a clone");
}

TEST(Sharing, HappensOnceWhenManyThreadsAsk) {
  for (int round = 0; round < 20; ++round) {
    const Storage storage = storage_of(std::string(1 << 16, 'x'));
    std::vector<const std::byte*> seen(4);
    {
      std::vector<std::jthread> threads;
      threads.reserve(seen.size());
      for (const std::byte*& address : seen) {
        threads.emplace_back([&] {
          storage.share_memory();
          address = storage.data();
        });
      }
    }
    EXPECT_EQ(seen, std::vector<const std::byte*>(4, storage.data()));
    EXPECT_EQ(storage.get(-1), std::byte{'x'});
  }
}

TEST(Sharing, SendsSlicesOfOneBlockOverASocket) {
  const Sockets sockets;
  const pid_t child = start_child([&] {
    const Storage whole = receive_storage(sockets.ends[1]);
    const Storage tail = receive_storage(sockets.ends[1]);
    tail.fill(std::byte{'!'});
    return tail.data() == whole.data() + 3 && text_of(whole) == "abc!!";
  });
  const Storage storage = storage_of("abcde");
  send_storage(sockets.ends[0], storage);
  send_storage(sockets.ends[0], storage.slice(3, 5));
  EXPECT_EQ(wait_for(child), 0);
  EXPECT_EQ(text_of(storage), "abc!!");
}

TEST(Sharing, SealedBytesCannotBeChangedByAnyone) {
  const Storage storage = storage_of("weights");
  storage.seal();
  EXPECT_EQ(error_of([&] { storage.fill(std::byte{0}); }), "storage: it is read-only; write to a clone");
  const StorageTicket ticket = export_storage(storage);
  EXPECT_EQ(pwrite(ticket.descriptor, "x", 1, 0), -1);
  EXPECT_EQ(ftruncate(ticket.descriptor, 0), -1);
  close(ticket.descriptor);
  EXPECT_EQ(wait_for(start_child([&] { return (*storage.data() = std::byte{'x'}) == std::byte{'x'}; })), 0);
  EXPECT_EQ(text_of(storage), "weights");
}

TEST(Sharing, ANameGoesWithItsLastUser) {
  Storage storage = storage_of("named");
  storage.share_memory(ShareBy::name);
  const std::string name = shared_name(storage);
  Storage opened = open_shared(name);
  EXPECT_EQ(wait_for(start_child([&] { return (opened = storage = Storage()).nbytes() == 0; })), 0);
  storage = {};
  sweep_shared_memory();
  EXPECT_TRUE(is_named(name));
  EXPECT_EQ(text_of(opened), "named");
  opened = {};
  EXPECT_FALSE(is_named(name));
  EXPECT_EQ(error_of([] { open_shared("../etc/passwd"); }),
            "storage: the name is \"../etc/passwd\", expected one from shared_name");
}

TEST(Sharing, SweepsTheNameOfAKilledOwner) {
  const Storage note(64);
  note.fill(std::byte{0});
  note.share_memory();
  const int status = wait_for(start_child([&] {
    const Storage storage(100);
    storage.share_memory(ShareBy::name);
    shared_name(storage).copy(reinterpret_cast<char*>(note.data()), 63);
    return raise(SIGKILL) == 0;
  }));
  EXPECT_TRUE(WIFSIGNALED(status));
  const std::string name = reinterpret_cast<const char*>(note.data());
  ASSERT_FALSE(name.empty());
  sweep_shared_memory();
  EXPECT_FALSE(is_named(name));
}

TEST(Sharing, RefusesWhatIsNotAStorage) {
  const Sockets sockets;
  ASSERT_EQ(write(sockets.ends[0], "hi", 2), 2);
  EXPECT_TRUE(
      error_of([&] { receive_storage(sockets.ends[1]); }).ends_with("no descriptor came with the message"));
  shutdown(sockets.ends[0], SHUT_WR);
  EXPECT_TRUE(error_of([&] { receive_storage(sockets.ends[1]); }).ends_with("it closed early"));
  EXPECT_TRUE(error_of([] {
                import_storage({0, "nonsense"});
              }).starts_with("storage: what came is not a ticket"));
}

}  // namespace
}  // namespace rondel::testing
