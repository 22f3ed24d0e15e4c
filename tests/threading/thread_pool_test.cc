#include "threading/thread_pool.h"

#include <gtest/gtest.h>

#ifdef __linux__
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <atomic>
#include <chrono>
#include <numeric>
#include <thread>
#include <vector>

namespace rondel {
namespace {

// Each member writes its slot and reads the others', round after round. Returns the mismatches.
int exchange_rounds(const WorkerContext& workers, std::vector<int>& slots, int rounds) {
  int wrong = 0;
  for (int round = 1; round <= rounds; ++round) {
    slots[workers.rank] = round;
    workers.sync();
    for (int rank = 0; rank < workers.size; ++rank) wrong += slots[rank] != round ? 1 : 0;
    workers.sync();
  }
  return wrong;
}

int members_of_a_job(int threads, bool borrow_openmp = false) {
  std::atomic<int> members = 0;
  run_on_threads(threads, borrow_openmp, [&](const WorkerContext&) { ++members; });
  return members;
}

TEST(ThreadPool, GivesEachRankToOneThread) {
  for (const int threads : {1, 2, 5, 3}) {
    std::vector<int> sizes(threads);
    run_on_threads(threads, false,
                   [&](const WorkerContext& workers) { sizes[workers.rank] += workers.size; });
    EXPECT_EQ(sizes, std::vector<int>(threads, threads));
  }
}

TEST(ThreadPool, BarriersOrderAllTheWorkersAndEachHalf) {
  std::vector<int> whole(5);
  std::vector<int> halves[2] = {std::vector<int>(3), std::vector<int>(2)};
  std::atomic<int> wrong = 0;
  run_on_threads(5, false, [&](const WorkerContext& workers) {
    wrong += exchange_rounds(workers.half(), halves[workers.side()], 100 + 50 * workers.side());
    wrong += exchange_rounds(workers, whole, 100);
  });
  EXPECT_EQ(wrong, 0);
  EXPECT_EQ(halves[1], std::vector<int>(2, 150));
}

TEST(ThreadPool, WakesThreadsThatFellAsleep) {
  for (int job = 0; job < 3; ++job) {
    int late = 0;
    std::atomic<int> saw_it = 0;
    run_on_threads(3, false, [&](const WorkerContext& workers) {
      if (workers.rank == job) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
        late = 1;
      }
      workers.sync();
      saw_it += late;
    });
    EXPECT_EQ(saw_it, 3);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

TEST(ThreadPool, ACallerThatFindsItBusyWorksAlone) {
  int inner = 0;
  run_on_threads(2, false, [&](const WorkerContext& workers) {
    if (workers.rank == 0) inner = members_of_a_job(4);
  });
  EXPECT_EQ(inner, 1);
}

TEST(ThreadPool, StandsInWhereThereIsNoOpenMp) { EXPECT_EQ(members_of_a_job(3, true), 3); }

// qemu-user cannot start threads after a fork, and nor can ThreadSanitizer.
#if defined(__x86_64__) && defined(__linux__)
TEST(Fork, TheChildGetsWorkersOfItsOwn) {
  ASSERT_EQ(members_of_a_job(3), 3);
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(members_of_a_job(3));
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  ASSERT_TRUE(WIFEXITED(status));
  EXPECT_EQ(WEXITSTATUS(status), 3);
}
#endif

TEST(Interval, PiecesTileTheWholeAtMultiplesOfTheGrain) {
  for (int64_t size = 0; size < 70; ++size) {
    for (const int64_t count : {1, 2, 3, 7}) {
      int64_t next = 5;
      for (int64_t index = 0; index < count; ++index) {
        const Interval piece = Interval{5, 5 + size}.piece(index, count, 16);
        EXPECT_EQ(piece.begin, next);
        EXPECT_TRUE(piece.empty() || (piece.begin - 5) % 16 == 0);
        next = piece.end;
      }
      EXPECT_EQ(next, 5 + size);
    }
  }
}

}  // namespace
}  // namespace rondel
