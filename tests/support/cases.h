// Seeded layers and inputs for the tests, and ways to run and compare them.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "rondel/rnn.h"

namespace rondel::testing {

// Only the engine's raw output is used: the standard's distributions differ between libraries.
class Random {
 public:
  explicit Random(uint32_t seed) : engine_(seed) {}

  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(engine_() % (most - least + 1));
  }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  // Uniform in [-1, 1).
  Tensor tensor(Shape shape);

 private:
  std::mt19937 engine_;
};

struct Case {
  Rnn rnn;
  RnnInput input;
  RnnOutputGradients upstream;
};

// A padded training batch with an initial state and every upstream gradient.
Case make_case(const RnnConfig& config, int64_t steps, int64_t batch, bool ragged = false, uint32_t seed = 1);

// Any mode and options, with small and mostly odd sizes.
Case random_case(uint32_t seed);

// Cases large enough for threads, which between them divide work in each way that the kernels can.
std::vector<Case> threaded_cases();

// The case with some of layer norm, recurrent dropout, resets and c_sequence: one for each bit of `choice`.
Case with_variants(const Case& test, uint32_t choice);

// random_case and threaded_cases, each with a few variants.
Case random_variant_case(uint32_t seed);
std::vector<Case> threaded_variant_cases();

std::string describe(const Case& test);

Tensor to_float64(const Tensor& tensor);
Case to_float64(const Case& test);
Case to_device(const Case& test, Device device);

// y, h, c, then the gradients of x, h, c and each weight, then c_sequence if it is asked for; all on
// the CPU. Those that the mode lacks are not defined.
using Results = std::vector<Tensor>;
Results run(const Case& test, int threads = 1);
Results run(const Case& test, const RunOptions& options);

// Expects each of `ours` to be within `tolerance` of the float64 reference.
void expect_agreement(const Case& test, const Results& ours, double tolerance = 1e-5);

// Calls `body` with each CPU back end in use in turn.
void for_each_isa(const std::function<void()>& body);

::testing::AssertionResult same_bits(const Tensor& a, const Tensor& b);
::testing::AssertionResult same_bits(const Results& a, const Results& b);

// The distance between float32 `ours` and float64 `exact`, over the norm of `exact`.
double relative_error(const Tensor& ours, const Tensor& exact);

// A copy of indices [begin, end) along the first or the second of three axes.
Tensor slice(const Tensor& tensor, int axis, int64_t begin, int64_t end);

// The message of the rondel::Error that `body` throws.
std::string error_of(const std::function<void()>& body);

inline constexpr RnnMode kModes[] = {RnnMode::RNN_RELU, RnnMode::RNN_TANH, RnnMode::LSTM, RnnMode::GRU};

}  // namespace rondel::testing
