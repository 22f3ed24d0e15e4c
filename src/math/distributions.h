// How Philox words become the values of a random sample. The sequences of released versions depend on every
// bit of these formulas.
//
// Each distribution has a rule, which turns a group of kWords words into kValues values:
// store(i, words, lane) writes element i, which is value `lane` of that group.
#pragma once

#include "math/elementary.h"
#include "rondel/dtype.h"
#include "rondel/random_state.h"

namespace rondel::math {

enum class SampleKind : uint8_t {
  bits,
  integers,
  uniform,
  normal,
  log_normal,
  bernoulli,
  bernoulli_each,
  cauchy,
  exponential,
  geometric,
  dropout,
  rrelu,
};

// One request for `count` random values, written to `y`.
struct SampleArgs {
  SampleKind kind;
  DType dtype;  // of `y`
  RandomState random;
  int64_t count;
  void* y;
  double a = 0;  // a and b are the distribution's parameters, in its own order
  double b = 0;
  const void* x = nullptr;  // dropout's input (null for ones), rrelu's, or bernoulli_each's p; may be `y`
  void* second = nullptr;   // dropout's mask, or rrelu's noise; may be null
  int64_t low = 0;          // integers lie in [low, low + range)
  uint64_t range = 0;
  int64_t cuda_threads = 0;  // threads in PyTorch's CUDA launch; 0 for the default layout
};

// The 32-bit words in one T.
template <class T>
inline constexpr int kWordsOf = sizeof(T) / 4;

// A uniform value in [0, 1), from the top 24 bits of a word, or 53 bits of two.
template <class T>
RONDEL_INLINE T unit_below_one(const uint32_t* words) {
  const auto exact = [](uint32_t value) { return static_cast<T>(static_cast<int32_t>(value)); };
  if constexpr (kWordsOf<T> == 1) {
    return exact(words[0] >> 8U) * 0x1p-24F;
  } else {
    // words[0] ^ words[1] << 21, in two parts, as AVX2 cannot convert 64-bit integers.
    const T low = exact((words[0] ^ (words[1] << 21U)) & 0x3FFFFFFU);
    return mul_add(exact((words[0] >> 26U) ^ (words[1] >> 5U)), 0x1p26, low) * 0x1p-53;
  }
}

// A uniform value in (0, 1], by cuRAND's formula.
template <class T>
RONDEL_INLINE T unit_above_zero(const uint32_t* words) {
  if constexpr (kWordsOf<T> == 1) {
    return mul_add(static_cast<float>(words[0]), 0x1p-32F, 0x1p-33F);
  } else {
    return unit_below_one<T>(words) + 0x1p-54;
  }
}

// The base of the rules. T is the type that they compute in, and Out that of the result. With AsCuda, they
// follow PyTorch's CUDA kernels.
template <class T, bool AsCuda, class Out = T>
struct Rule {
  static constexpr int kWords = kWordsOf<T>;
  static constexpr int kValues = 1;
  static constexpr T kEpsilon = FloatFormat<T>::kEpsilon;

  Out* y;
  const T* x;
  T a;
  T b;

  RONDEL_INLINE explicit Rule(const SampleArgs& sample)
      : y(static_cast<Out*>(sample.y)),
        x(static_cast<const T*>(sample.x)),
        a(static_cast<T>(sample.a)),
        b(static_cast<T>(sample.b)) {}

  template <class U = T>
  RONDEL_INLINE static U unit(const uint32_t* words) {
    return AsCuda ? unit_above_zero<U>(words) : unit_below_one<U>(words);
  }

  // A uniform value from a to b.
  RONDEL_INLINE T between(const uint32_t* words) const { return mul_add(unit(words), b - a, a); }

  // Exponential with rate 1, and never zero.
  RONDEL_INLINE static T waiting_time(const uint32_t* words) {
    const T time = -log(unit_above_zero<T>(words));
    return time < kEpsilon / 2 ? kEpsilon / 2 : time;
  }
};

template <class T, bool AsCuda>
struct UniformRule : Rule<T, AsCuda> {
  RONDEL_INLINE void store(int64_t i, const uint32_t* words, int /*lane*/) const {
    const T value = this->between(words);
    this->y[i] = value < this->b ? value : this->a;
  }
};

// Box-Muller, with the sine first.
template <class T, bool Exponentiate>
struct NormalRule : Rule<T, false> {
  static constexpr int kWords = 2 * kWordsOf<T>;
  static constexpr int kValues = 2;

  RONDEL_INLINE void store(int64_t i, const uint32_t* words, int lane) const {
    const T radius = square_root(magnitude(2 * log(unit_above_zero<T>(words))));
    const SinCos<T> angle = sincos_of_turns(unit_above_zero<T>(words + kWordsOf<T>));
    const T value = mul_add(radius * (lane == 0 ? angle.sin : angle.cos), this->b, this->a);
    this->y[i] = Exponentiate ? exp(value) : value;
  }
};

template <class T, bool AsCuda, class Out = T>
struct BernoulliRule : Rule<T, AsCuda, Out> {
  RONDEL_INLINE void store(int64_t i, const uint32_t* words, int /*lane*/) const {
    this->y[i] = this->unit(words) < this->a ? Out(1) : Out(0);
  }
};

template <class T, bool AsCuda>
struct BernoulliEachRule : Rule<T, AsCuda> {
  static constexpr int kWords = AsCuda ? 1 : kWordsOf<T>;

  RONDEL_INLINE void store(int64_t i, const uint32_t* words, int /*lane*/) const {
    const bool hit = AsCuda ? unit_above_zero<float>(words) <= this->x[i] : this->unit(words) < this->x[i];
    this->y[i] = hit ? T(1) : T(0);
  }
};

template <class T>
struct CauchyRule : Rule<T, false> {
  RONDEL_INLINE void store(int64_t i, const uint32_t* words, int /*lane*/) const {
    constexpr T least = FloatFormat<T>::kEpsilon;
    const T u = unit_above_zero<T>(words);
    // tan(pi (u - 1/2)) = -cot(pi u)
    const SinCos<T> angle = sincos_of_turns(T(0.5) * (u < least ? least : u > 1 - least ? 1 - least : u));
    this->y[i] = mul_add(-angle.cos / angle.sin, this->b, this->a);
  }
};

// `a` is the rate. Rounded up, this is the geometric distribution with a rate of -log(1 - p).
template <class T, bool RoundUp>
struct ExponentialRule : Rule<T, false> {
  RONDEL_INLINE void store(int64_t i, const uint32_t* words, int /*lane*/) const {
    const T value = this->waiting_time(words) / this->a;
    this->y[i] = RoundUp ? ceiling(value) : value;
  }
};

// Takes one word for each element in both float32 and float64, so that the two get the same mask.
template <class T, bool AsCuda>
struct DropoutRule : Rule<T, AsCuda> {
  static constexpr int kWords = 1;

  bool* mask;
  std::conditional_t<AsCuda, T, float> keep;
  T scale;

  RONDEL_INLINE explicit DropoutRule(const SampleArgs& sample)
      : Rule<T, AsCuda>(sample),
        mask(static_cast<bool*>(sample.second)),
        // With p = 0 the threshold is 2, so that a uniform value of exactly 1 is kept too.
        keep(static_cast<decltype(keep)>(sample.a == 0.0 ? 2.0 : 1.0 - sample.a)),
        scale(static_cast<T>(sample.a < 1.0 ? 1.0 / (1.0 - sample.a) : 0.0)) {}

  RONDEL_INLINE void store(int64_t i, const uint32_t* words, int /*lane*/) const {
    const bool kept = this->template unit<float>(words) < keep;
    // Multiplies instead of selecting, so that a dropped NaN stays NaN, as in PyTorch.
    const T factor = kept ? scale : T(0);
    this->y[i] = this->x == nullptr ? factor : this->x[i] * factor;
    if (mask != nullptr) mask[i] = kept;
  }
};

template <class T, bool AsCuda>
struct RreluRule : Rule<T, AsCuda> {
  T* noise;

  RONDEL_INLINE explicit RreluRule(const SampleArgs& sample)
      : Rule<T, AsCuda>(sample), noise(static_cast<T*>(sample.second)) {}

  RONDEL_INLINE void store(int64_t i, const uint32_t* words, int /*lane*/) const {
    const T drawn = this->between(words);
    const T input = this->x[i];
    const T slope = input <= 0 ? drawn : T(1);
    this->y[i] = input * slope;
    if (noise != nullptr) noise[i] = slope;
  }
};

struct BitsRule : Rule<float, false, uint32_t> {
  RONDEL_INLINE void store(int64_t i, const uint32_t* words, int /*lane*/) const { y[i] = words[0]; }
};

RONDEL_INLINE uint64_t join_words(const uint32_t* words) { return uint64_t{words[1]} << 32U | words[0]; }

// low + floor(range * u), for a fraction u of `Words` words. Two words serve a range up to 2^32: no value is
// then likelier than another by more than a part in 2^32.
template <int Words>
struct IntegersRule {
  static constexpr int kWords = Words;
  static constexpr int kValues = 1;
  using Wide = __uint128_t;

  int64_t* y;
  int64_t low;
  uint64_t range;

  RONDEL_INLINE explicit IntegersRule(const SampleArgs& sample)
      : y(static_cast<int64_t*>(sample.y)), low(sample.low), range(sample.range) {}

  RONDEL_INLINE void store(int64_t i, const uint32_t* words, int /*lane*/) const {
    const Wide carry = Words == 4 ? Wide{join_words(words + 2)} * range >> 64U : 0;
    const auto index = static_cast<uint64_t>((Wide{join_words(words)} * range + carry) >> 64U);
    y[i] = static_cast<int64_t>(static_cast<uint64_t>(low) + index);
  }
};

// Returns visitor(rule) for the sample's distribution and dtype. AsCuda says whether
// sample.cuda_threads is set.
template <bool AsCuda, class Visitor>
RONDEL_INLINE auto visit_rule(const SampleArgs& sample, const Visitor& visitor) {
  const auto in_type = [&]<class T>(T) RONDEL_LAMBDA {
    const Rule<T, AsCuda> base(sample);
    const Rule<T, false> plain(sample);
    switch (sample.kind) {
      case SampleKind::uniform:
        return visitor(UniformRule<T, AsCuda>{base});
      case SampleKind::normal:
        return visitor(NormalRule<T, false>{plain});
      case SampleKind::log_normal:
        return visitor(NormalRule<T, true>{plain});
      case SampleKind::bernoulli:
        return visitor(BernoulliRule<T, AsCuda>{base});
      case SampleKind::bernoulli_each:
        return visitor(BernoulliEachRule<T, AsCuda>{base});
      case SampleKind::cauchy:
        return visitor(CauchyRule<T>{plain});
      case SampleKind::exponential:
        return visitor(ExponentialRule<T, false>{plain});
      case SampleKind::geometric:
        return visitor(ExponentialRule<T, true>{plain});
      case SampleKind::rrelu:
        return visitor(RreluRule<T, AsCuda>(sample));
      default:
        return visitor(DropoutRule<T, AsCuda>(sample));
    }
  };
  if (sample.kind == SampleKind::bits) return visitor(BitsRule{Rule<float, false, uint32_t>(sample)});
  if (sample.kind == SampleKind::integers) {
    return sample.range <= uint64_t{1} << 32U ? visitor(IntegersRule<2>{sample})
                                              : visitor(IntegersRule<4>{sample});
  }
  if (sample.dtype == DType::bool_)
    return visitor(BernoulliRule<float, AsCuda, bool>{Rule<float, AsCuda, bool>(sample)});
  return sample.dtype == DType::float64 ? in_type(0.0) : in_type(0.0F);
}

}  // namespace rondel::math
