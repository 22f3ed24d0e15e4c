// A stream's step is safe on an audio thread.
#include <gtest/gtest.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <new>
#include <vector>

#include "rondel/rnn_stream.h"

namespace {
int allocations = 0;
}

// Not inlined, or g++ sees malloc paired with delete.
[[gnu::noinline]] void* operator new(size_t size, std::align_val_t alignment) {
  ++allocations;
  const auto align = static_cast<size_t>(alignment);
  return std::aligned_alloc(align, (size / align + 1) * align);
}
[[gnu::noinline]] void* operator new(size_t size) { return operator new (size, std::align_val_t{16}); }
[[gnu::noinline]] void operator delete(void* data) noexcept { std::free(data); }
[[gnu::noinline]] void operator delete(void* data, size_t /*size*/) noexcept { std::free(data); }
[[gnu::noinline]] void operator delete(void* data, std::align_val_t /*alignment*/) noexcept {
  std::free(data);
}

namespace rondel {
namespace {

class RealTime : public ::testing::Test {
 protected:
  void step_once_then_many() {
    stream_.step(std::span(x_).first(8), std::span(y_).first(40));
    stream_.step(x_, y_);
    stream_.reset();
  }

 private:
  RnnStream stream_{FrozenRnn(
      Rnn({.mode = RnnMode::LSTM, .input_size = 8, .hidden_size = 200, .num_layers = 3, .proj_size = 40}))};
  std::vector<float> x_ = std::vector<float>(size_t{300} * 8, 1.0F);
  std::vector<float> y_ = std::vector<float>(size_t{300} * 40);
};

TEST_F(RealTime, AStepAllocatesNothingEvenTheFirst) {
  const int before = allocations;
  ASSERT_GT(before, 0);
  step_once_then_many();
  EXPECT_EQ(allocations, before);
}

TEST_F(RealTime, AStepMakesNoSystemCall) {
  constexpr int unsupported = 77;
  const pid_t child = fork();
  if (child == 0) {
    // From here the kernel kills the process at any call but read, write and exit.
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0) _exit(unsupported);
    step_once_then_many();
    syscall(SYS_exit, 0);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  if (WIFEXITED(status) && WEXITSTATUS(status) == unsupported)
    GTEST_SKIP() << "strict seccomp is not available";
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace rondel
