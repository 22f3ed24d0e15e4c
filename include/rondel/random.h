// Random numbers that can be replayed: a value is a function of the seed, the offset and its index alone,
// never of the device, the threads or the instruction set. No later release changes a released stream.
//
//   rondel::Generator generator(42);
//   const rondel::Tensor noise = generator.draw(rondel::Normal{.std = 0.1}, {32, 80});
//
// Each way of sampling is also a pure function, which takes a RandomState and returns the next. The
// distributions' default parameters are PyTorch's.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "rondel/error.h"
#include "rondel/execution.h"
#include "rondel/random_state.h"
#include "rondel/tensor.h"

namespace rondel {

// The uniform distribution on [low, high). Fills float32 or float64.
struct Uniform {
  double low = 0;
  double high = 1;  // excluded
};
// The normal distribution. Fills float32 or float64.
struct Normal {
  double mean = 0;
  double std = 1;
};
// The log-normal distribution. Fills float32 or float64.
struct LogNormal {
  double mean = 1;  // of the logarithm
  double std = 2;   // of the logarithm
};
// The Cauchy distribution. Fills float32 or float64.
struct Cauchy {
  double median = 0;
  double sigma = 1;
};
// The exponential distribution. Fills float32 or float64.
struct Exponential {
  double rate = 1;
};
// The number of trials up to and including the first success, where each succeeds with probability `p`. Fills
// float32 or float64.
struct Geometric {
  double p = 0.5;
};
// One with probability `p`, and otherwise zero. Fills float32, float64 or bool.
struct Bernoulli {
  double p = 0.5;
};
// A Bernoulli distribution with a probability for each element. Fills float32 or float64.
struct BernoulliEach {
  Tensor p;  // has the shape, dtype and device of the result
};
// The uniform distribution on the integers in [low, high). Fills int64.
struct Integers {
  int64_t low = 0;
  int64_t high = 0;  // excluded
};
// A random order of the integers from 0 to n - 1, for a result of n elements. Fills int64.
struct Permutation {};
// The raw 32-bit words of the random stream. Fills uint32.
struct RandomBits {};

// Any of the distributions that can be sampled.
using Distribution = std::variant<Uniform, Normal, LogNormal, Cauchy, Exponential, Geometric, Bernoulli,
                                  BernoulliEach, Integers, Permutation, RandomBits>;

// How random numbers are sampled.
struct DrawOptions {
  // If not 0, gives the samples that PyTorch gives on a GPU that holds this many blocks of 256 threads at
  // once. Integers, permutations and bits are not affected.
  int cuda_blocks = 0;
  RunOptions run = {};
};

// The DrawOptions::cuda_blocks of a common GPU, such as "A100" or "NVIDIA GeForce RTX 4090". Throws for a
// name that is not known.
RONDEL_API int cuda_blocks_of(std::string_view card);

// Fills `out`, which may be a strided view, with samples. Returns the state after them.
RONDEL_API RandomState fill_random(RandomState state, const Distribution& distribution, const Tensor& out,
                                   const DrawOptions& options = {});

// Applies dropout, and returns the next state: y = x / (1 - p) where the bool mask `keep` is true, and x * 0
// elsewhere.
//
// The results may be strided views, y may be x itself, and `keep` is computed only if it is given. The
// gradient is the same call on the gradient of y, from the same state, so the mask need not be kept. If p is
// 0 or 1, the state does not advance.
RONDEL_API RandomState dropout(RandomState state, const Tensor& x, double p, const Tensor& y,
                               const Tensor& keep = {}, const DrawOptions& options = {});

// Applies a randomised leaky ReLU, and returns the next state: y = x * noise, where the noise is sampled from
// `slopes` for `x <= 0`, and is 1 elsewhere.
//
// The results may be strided views, y may be x itself, and `noise` is written only if it is given.
RONDEL_API RandomState rrelu(RandomState state, const Tensor& x, const Uniform& slopes, const Tensor& y,
                             const Tensor& noise = {}, const DrawOptions& options = {});
// PyTorch's default slopes for rrelu.
inline constexpr Uniform kRreluSlopes{1.0 / 8, 1.0 / 3};

// The gradient of rrelu's input: dy * noise.
RONDEL_API Tensor rrelu_gradient(const Tensor& dy, const Tensor& noise, const RunOptions& options = {});

// Derives the start of another random stream, which differs for each state and each `data`.
RONDEL_API RandomState fold_in(RandomState state, uint64_t data);

// The results of Generator::dropout.
struct Dropped {
  Tensor y;
  Tensor keep;  // bool: true where a value was kept
};

// The results of Generator::rrelu.
struct Rectified {
  Tensor y;
  Tensor noise;  // the factor on each value of x, for rrelu_gradient
};

// A RandomState that advances as it is sampled from. Not for two threads at once: `split` gives each thread
// its own.
class RONDEL_API Generator {
 public:
  explicit Generator(uint64_t seed = 0, uint64_t offset = 0, const DrawOptions& options = {});

  RandomState state() const { return state_; }
  void set_state(RandomState state);
  const DrawOptions& options() const { return options_; }

  // The state as bytes: the seed and then the offset, little-endian, as PyTorch saves a CUDA generator.
  std::array<std::byte, 16> save() const;
  // Restores the state from the 16 bytes that `save` gave.
  void load(std::span<const std::byte> saved);

  // Advances the state by this many 32-bit words, which must be a multiple of 4.
  void skip(uint64_t words);
  // Derives a generator of another stream, which differs for each `data`. This generator does not advance.
  Generator fold_in(uint64_t data) const;
  // Returns the generators fold_in(0) to fold_in(count - 1). This generator then advances, so that the next
  // split differs.
  std::vector<Generator> split(int64_t count);

  // Returns a new tensor of samples. The default dtype is int64 for Integers and Permutation, uint32 for
  // RandomBits, that of `p` for BernoulliEach, and otherwise float32.
  Tensor draw(const Distribution& distribution, Shape shape, std::optional<DType> dtype = {},
              Device device = kCpu);
  // Returns a new tensor of samples with the shape, dtype and device of `model`.
  Tensor draw_like(const Distribution& distribution, const Tensor& model);
  // Fills `out`, which may be a strided view, with samples.
  void fill(const Distribution& distribution, const Tensor& out);

  // Applies rondel::dropout, and returns the output and the mask in new tensors.
  Dropped dropout(const Tensor& x, double p);
  // Applies rondel::rrelu, and returns the output and the noise in new tensors.
  Rectified rrelu(const Tensor& x, const Uniform& slopes = kRreluSlopes);

 private:
  RandomState state_;
  DrawOptions options_;
};

// The two passes of a training step, for PassTracker.
enum class Pass : uint8_t { forward, backward };

// Records where the random numbers of a forward pass and of its backward pass begin, so that either pass can
// be replayed.
class RONDEL_API PassTracker {
 public:
  // Starts a pass, with the state of `live` as its base. Returns the generator that the pass must sample
  // from.
  Generator& begin(Pass pass, const Generator& live);
  // Ends a pass, and advances `live` past the pass's samples. Throws if `live` has moved since `begin`.
  void end(Pass pass, Generator& live) const;

  // The offset at which the pass began.
  uint64_t base_offset(Pass pass) const;
  // The number of 32-bit words that the pass has used since it began.
  uint64_t relative_offset(Pass pass) const;

  // Returns a generator at the pass's base, which repeats the pass's samples. Using it advances neither pass.
  Generator replay(Pass pass = Pass::forward) const;

 private:
  struct Record {
    Generator base;
    Generator current;
  };
  const Record& record(Pass pass) const;

  std::array<std::optional<Record>, 2> records_;
};

}  // namespace rondel
