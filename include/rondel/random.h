// Random numbers that can be replayed: a value is a function of the seed, the offset and its index alone,
// never of the device, the threads or the instruction set. A released stream never changes.
//
//   rondel::Generator generator(42);
//   const rondel::Tensor noise = generator.draw(rondel::Normal{.std = 0.1}, {32, 80});
//
// Each draw is also a pure function, which takes a RandomState and returns the next.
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

// These fill float32 or float64. The defaults are PyTorch's.
struct Uniform {
  double low = 0;
  double high = 1;  // never drawn
};
struct Normal {
  double mean = 0;
  double std = 1;
};
struct LogNormal {
  double mean = 1;  // of the logarithm
  double std = 2;
};
struct Cauchy {
  double median = 0;
  double sigma = 1;
};
struct Exponential {
  double rate = 1;
};
// The trials up to and including the first success.
struct Geometric {
  double p = 0.5;
};
// Also fills bool.
struct Bernoulli {
  double p = 0.5;
};
// `p` has the shape, dtype and device of the result.
struct BernoulliEach {
  Tensor p;
};
// These fill int64.
struct Integers {
  int64_t low = 0;
  int64_t high = 0;  // never drawn
};
struct Permutation {};
// The stream's own words, as uint32.
struct RandomBits {};

using Distribution = std::variant<Uniform, Normal, LogNormal, Cauchy, Exponential, Geometric, Bernoulli,
                                  BernoulliEach, Integers, Permutation, RandomBits>;

// What a distribution fills unless told otherwise.
DType natural_dtype(const Distribution& distribution);

struct DrawOptions {
  // If not 0, draws as PyTorch does on a GPU that holds this many blocks of 256 threads at once. Integers,
  // permutations and bits are not affected.
  int cuda_blocks = 0;
  RunOptions run = {};
};

// `cuda_blocks` for a common card, such as "A100" or "NVIDIA GeForce RTX 4090".
int cuda_blocks_of(std::string_view card);

// Results may be views, and may be the input itself. Outputs that are left out are not computed.
RandomState fill_random(RandomState state, const Distribution& distribution, const Tensor& out,
                        const DrawOptions& options = {});

// y = x / (1 - p) where `keep`, which is bool, and else x * 0. The gradient is the same call on the gradient
// of y, from the same state, so the mask need not be kept. Draws nothing if p is 0 or 1.
RandomState dropout(RandomState state, const Tensor& x, double p, const Tensor& y, const Tensor& keep = {},
                    const DrawOptions& options = {});

// Randomised leaky ReLU: y = x * noise, where the noise is uniform for x <= 0, and else 1.
RandomState rrelu(RandomState state, const Tensor& x, const Uniform& slopes, const Tensor& y,
                  const Tensor& noise = {}, const DrawOptions& options = {});
inline constexpr Uniform kRreluSlopes{1.0 / 8, 1.0 / 3};

// dy * noise.
Tensor rrelu_gradient(const Tensor& dy, const Tensor& noise, const RunOptions& options = {});

// The start of another stream, which differs for each state and each `data`.
RandomState fold_in(RandomState state, uint64_t data);

struct Dropped {
  Tensor y;
  Tensor keep;
};

struct Rectified {
  Tensor y;
  Tensor noise;
};

// A RandomState that moves on with each draw. Not for two threads at once: `split` it.
class Generator {
 public:
  explicit Generator(uint64_t seed = 0, uint64_t offset = 0, const DrawOptions& options = {});

  RandomState state() const { return state_; }
  void set_state(RandomState state);
  const DrawOptions& options() const { return options_; }

  // The seed and then the offset, little-endian, as PyTorch saves a CUDA generator.
  std::array<std::byte, 16> save() const;
  void load(std::span<const std::byte> saved);

  // `words` is a multiple of 4.
  void skip(uint64_t words);
  // Does not move this generator.
  Generator fold_in(uint64_t data) const;
  // fold_in(0) to fold_in(count - 1). Then it moves on, so that the next split differs.
  std::vector<Generator> split(int64_t count);

  Tensor draw(const Distribution& distribution, Shape shape, std::optional<DType> dtype = {},
              Device device = kCpu);
  Tensor draw_like(const Distribution& distribution, const Tensor& model);
  void fill(const Distribution& distribution, const Tensor& out);

  Dropped dropout(const Tensor& x, double p);
  Rectified rrelu(const Tensor& x, const Uniform& slopes = kRreluSlopes);

 private:
  RandomState state_;
  DrawOptions options_;
};

enum class Pass : uint8_t { forward, backward };

// Keeps the draws of a forward pass and of its backward pass apart, so that either can be made again.
class PassTracker {
 public:
  // Takes the state of `live` as the pass's base. The pass draws from the result.
  Generator& begin(Pass pass, const Generator& live);
  // Moves `live`, which must not have moved meanwhile, to where the pass has got to.
  void end(Pass pass, Generator& live) const;

  uint64_t base_offset(Pass pass) const;
  uint64_t relative_offset(Pass pass) const;

  // A generator at the pass's base. Drawing from it moves neither pass.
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
