// Compiled loops against the interpreter, on seeded random formulas.
#include "plan/map_kernel.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

#include "backend/backend.h"
#include "base/build_options.h"

namespace rondel::plan {
namespace {

using math::Function;
using x86::Layout;

constexpr float kUntouched = 12345;

class RandomMap {
 public:
  explicit RandomMap(uint32_t seed) : random_(seed) {
    const size_t count = 1 + below(seed % 4 == 0 ? kMaxInstructions : 12);
    const size_t results = 1 + below(std::min<size_t>(count, 16));
    const size_t operands = results + 1 + below(seed % 4 == 0 ? kMaxOperands - results : 4);
    for (size_t i = 0; i < count; ++i) {
      Instruction& instruction = instructions_.emplace_back(Instruction{function(seed % 3 == 0)});
      for (uint8_t& slot : instruction.inputs())
        slot = i > 0 && below(3) > 0 ? kMaxOperands + below(i) : results + below(operands - results);
      instruction.alpha = value();
      instruction.beta = value();
    }
    for (size_t k = 0; k < results; ++k) stored_.push_back(count - 1 - k);
    const MapKernel kernel = made(true, operands);
    for (size_t k = 0; k < operands; ++k) {
      const Layout any = k < results ? Layout::rows : static_cast<Layout>(below(5));
      layouts_.push_back(kernel.interprets(k) || below(3) == 0 ? Layout::dense : any);
      strides_.push_back(columns_ + static_cast<int64_t>(below(3)));
      std::vector<float>& memory =
          memory_.emplace_back(place(k, rows_ - 1, columns_ - 1) + 1 + 8, kUntouched);
      if (k >= results) std::ranges::generate(memory, [&] { return value(); });
    }
  }

  void check() {
    const size_t operands = layouts_.size();
    std::vector<std::vector<float>> dense(operands);
    for (size_t k = 0; k < operands; ++k) {
      for (int64_t i = 0; i < rows_ * columns_; ++i)
        dense[k].push_back(memory_[k][place(k, i / columns_, i % columns_)]);
    }
    run(made(false, operands), dense);
    std::vector<std::vector<float>> expected = memory_;
    for (size_t k = 0; k < stored_.size(); ++k) {
      for (int64_t i = 0; i < rows_ * columns_; ++i)
        expected[k][place(k, i / columns_, i % columns_)] = dense[k][i];
    }

    MachineCode code;
    MapKernel kernel = made(true, operands);
    kernel.compile(layouts_, code);
    ASSERT_TRUE(code.install());
    run(kernel, memory_);
    const auto bits = [](float x) { return std::isnan(x) ? ~0U : std::bit_cast<uint32_t>(x); };
    for (size_t k = 0; k < operands; ++k)
      ASSERT_TRUE(std::ranges::equal(memory_[k], expected[k], {}, bits, bits)) << k;
  }

 private:
  size_t below(size_t limit) { return random_() % limit; }

  Function function(bool may_be_costly) {
    while (true) {
      const auto any = static_cast<Function>(below(static_cast<size_t>(Function::where) + 1));
      if (x86::can_compile(any) || (may_be_costly && below(4) == 0)) return any;
    }
  }

  float value() {
    constexpr float special[] = {0.0F, -0.0F, 1, -1, INFINITY, -INFINITY, NAN, 1e-42F};
    return below(8) == 0 ? special[below(std::size(special))] : static_cast<float>(below(2000)) / 333 - 3;
  }

  int64_t place(size_t operand, int64_t row, int64_t column) const {
    const int64_t start = row * strides_[operand];
    const int64_t by_layout[] = {0, row * columns_ + column, column, start, start + column};
    return by_layout[static_cast<size_t>(layouts_[operand])];
  }

  MapKernel made(bool compiles, size_t operands) const {
    return {instructions_, stored_, operands, cpu_backend().graph->floats.evaluate, compiles};
  }

  void run(const MapKernel& kernel, std::vector<std::vector<float>>& operands) const {
    std::vector<std::vector<float>> registers(kernel.registers(), std::vector<float>(rows_ * columns_));
    void* slots[MapKernel::kMaxSlots];
    void** next = slots;
    for (auto* const list : {&operands, &registers}) {
      for (std::vector<float>& each : *list) *next++ = each.data();
    }
    EXPECT_TRUE(kernel.run({slots, strides_.data(), rows_, columns_}, nullptr));
  }

  std::mt19937 random_;
  int64_t rows_ = 1 + static_cast<int64_t>(below(3));
  int64_t columns_ = 1 + static_cast<int64_t>(below(33));
  std::vector<Instruction> instructions_;
  std::vector<uint8_t> stored_;
  std::vector<Layout> layouts_;
  std::vector<int64_t> strides_;
  std::vector<std::vector<float>> memory_;
};

TEST(CompiledLoops, HaveTheInterpretersBitsAndWriteOnlyTheirResults) {
  if (!kCompilesLoops || !cpu_backend().graph->has_avx2)
    GTEST_SKIP() << "this build or CPU compiles no loops";
  for (uint32_t seed = 0; seed < 3000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomMap(seed).check();
  }
}

}  // namespace
}  // namespace rondel::plan
