// The pure sampling functions: they check their arguments, and pass the caller's tensors to a back end.
#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/executor.h"
#include "base/fail.h"
#include "base/float_mode.h"
#include "math/sample_layout.h"
#include "random/offsets.h"
#include "rondel/internal/arguments.h"
#include "rondel/random.h"

namespace rondel {
namespace {

using math::SampleArgs;
using math::SampleKind;

constexpr int64_t kSamplesPerThread = 1 << 15;

// Checks the arguments of one sampling call. `name` opens each message.
struct Checker {
  std::string_view name;
  DType dtype;

  void require(bool holds, std::string_view parameter, double value, std::string_view expected) const {
    if (!holds) fail(name, ": ", parameter, " is ", value, ", expected ", expected);
  }

  // The value as the kernel will see it, in the result's dtype.
  double rounded(double value) const { return dtype == DType::float64 ? value : static_cast<float>(value); }

  double finite(std::string_view parameter, double value) const {
    require(std::isfinite(rounded(value)), parameter, value, "a number that the dtype can hold");
    return value;
  }

  double scale(std::string_view parameter, double value, bool may_be_zero) const {
    require(may_be_zero ? value >= 0 : rounded(value) > 0, parameter, value,
            may_be_zero ? "0 or more" : "more than 0");
    return finite(parameter, value);
  }

  double probability(double p) const {
    require(p >= 0 && p <= 1, "p", p, "0 to 1");
    return p;
  }

  void interval(const Uniform& bounds, SampleArgs& sample, std::string_view low = "low",
                std::string_view high = "high") const {
    sample.a = finite(low, bounds.low);
    sample.b = finite(high, bounds.high);
    if (sample.b < sample.a)
      fail(name, ": ", high, " is ", sample.b, ", expected at least ", low, ", which is ", sample.a);
    finite("the range", rounded(sample.b) - rounded(sample.a));
  }

  void dtype_among(std::initializer_list<DType> allowed) const {
    if (std::ranges::find(allowed, dtype) != allowed.end()) return;
    std::string names;
    for (const DType each : allowed) names.append(names.empty() ? "" : " or ").append(to_string(each));
    fail(name, ": dtype is ", to_string(dtype), ", expected ", names);
  }
  void floating() const { dtype_among({DType::float32, DType::float64}); }

  void alike(std::string_view label, const Tensor& tensor, const Tensor& model, DType wanted) const {
    if (!tensor.defined()) fail(name, ": ", label, " is missing");
    if (tensor.shape() != model.shape()) {
      fail(name, ": ", label, " has shape ", bracketed(tensor.shape()), ", expected ",
           bracketed(model.shape()));
    }
    if (tensor.dtype() != wanted || tensor.device() != model.device()) {
      fail(name, ": ", label, " is ", to_string(tensor.dtype()), " on ", to_string(tensor.device()),
           ", expected ", to_string(wanted), " on ", to_string(model.device()));
    }
  }
};

template <class T>
void check_probabilities(const Checker& check, const Tensor& p) {
  const std::span<const T> values = p.values<const T>();
  const auto bad = std::ranges::find_if(values, [](T value) { return !(value >= 0 && value <= 1); });
  if (bad != values.end())
    check.require(false, "p[" + std::to_string(bad - values.begin()) + "]", *bad, "0 to 1");
}

// -log(1 - p), accurate even where 1 - p rounds.
double geometric_rate(double p) {
  const double rest = 1 - p;
  return rest == 1 ? p : math::log(rest) * p / (rest - 1);
}

// Visits a Distribution: checks its parameters, and writes them and its kind to `sample`.
struct Describe {
  SampleArgs& sample;
  const Tensor& out;
  const RunOptions& options;

  Checker start(SampleKind kind, std::string_view name,
                std::initializer_list<DType> dtypes = {DType::float32, DType::float64}) const {
    sample.kind = kind;
    const Checker check{name, out.dtype()};
    check.dtype_among(dtypes);
    return check;
  }

  void located(SampleKind kind, std::string_view name, double mean, double std) const {
    const Checker check = start(kind, name);
    sample.a = check.finite("mean", mean);
    sample.b = check.scale("std", std, true);
  }

  void operator()(const Uniform& bounds) const {
    start(SampleKind::uniform, "uniform").interval(bounds, sample);
  }
  void operator()(const Normal& normal) const {
    located(SampleKind::normal, "normal", normal.mean, normal.std);
  }
  void operator()(const LogNormal& normal) const {
    located(SampleKind::log_normal, "log_normal", normal.mean, normal.std);
  }

  void operator()(const Cauchy& cauchy) const {
    const Checker check = start(SampleKind::cauchy, "cauchy");
    sample.a = check.finite("median", cauchy.median);
    sample.b = check.scale("sigma", cauchy.sigma, false);
  }

  void operator()(const Exponential& exponential) const {
    sample.a = start(SampleKind::exponential, "exponential").scale("rate", exponential.rate, false);
  }

  void operator()(const Geometric& geometric) const {
    const Checker check = start(SampleKind::geometric, "geometric");
    check.require(check.rounded(geometric.p) > 0 && geometric.p < 1, "p", geometric.p,
                  "more than 0 and less than 1");
    sample.a = geometric_rate(geometric.p);
  }

  void operator()(const Bernoulli& bernoulli) const {
    sample.a = start(SampleKind::bernoulli, "bernoulli", {DType::float32, DType::float64, DType::bool_})
                   .probability(bernoulli.p);
  }

  void operator()(const BernoulliEach& bernoulli) const {
    const Checker check = start(SampleKind::bernoulli_each, "bernoulli");
    check.alike("p", bernoulli.p, out, out.dtype());
    const Tensor p = bernoulli.p.to(kCpu, {options.stream}).contiguous();
    (out.dtype() == DType::float64 ? check_probabilities<double> : check_probabilities<float>)(check, p);
  }

  void operator()(const Integers& bounds) const {
    start(SampleKind::integers, "integers", {DType::int64});
    if (bounds.high <= bounds.low)
      fail("integers: high is ", bounds.high, ", expected more than low, which is ", bounds.low);
    sample.low = bounds.low;
    sample.range = static_cast<uint64_t>(bounds.high) - static_cast<uint64_t>(bounds.low);
  }

  void operator()(const Permutation& /*permutation*/) const {
    start(SampleKind::bits, "permutation", {DType::int64});
  }
  void operator()(const RandomBits& /*bits*/) const { start(SampleKind::bits, "bits", {DType::uint32}); }
};

// The number of GPU threads whose layout of samples is imitated, or 0 for the default layout.
int64_t cuda_threads(const SampleArgs& sample, int cuda_blocks) {
  check_cuda_blocks(cuda_blocks);
  if (cuda_blocks == 0 || sample.kind == SampleKind::bits || sample.kind == SampleKind::integers) return 0;
  // Past this count, PyTorch cuts a tensor into parts and samples each by itself.
  const int64_t most = std::numeric_limits<int32_t>::max() / item_size(sample.dtype);
  if (sample.count > most) fail("cuda_blocks: the draw has ", sample.count, " values, the limit is ", most);
  return math::kCudaBlockThreads *
         std::min<int64_t>(ceil_div(sample.count, math::kCudaBlockThreads), cuda_blocks);
}

// The bytes of an input or a result in row-major order. They are the tensor's own, unless it is strided or
// partly overlaps `input`: then they are a copy.
class DenseBytes {
 public:
  DenseBytes(const Tensor& tensor, bool is_result, const Tensor& input = {})
      : callers_(tensor), dense_(tensor) {
    if (!tensor.defined()) return;
    if (is_result && tensor.storage().is_read_only()) fail("random: the result is read-only");
    if (!tensor.is_contiguous() || overlaps_in_part(tensor, input)) dense_ = tensor.clone();
    hold_ = dense_.storage().hold();
  }

  std::byte* data() const { return dense_.raw_data(); }
  const Tensor& tensor() const { return dense_; }
  void write_back() const { callers_.copy_from(dense_); }

 private:
  static bool overlaps_in_part(const Tensor& a, const Tensor& b) {
    return b.defined() && a.raw_data() != b.raw_data() && a.raw_data() < b.raw_data() + b.nbytes() &&
           b.raw_data() < a.raw_data() + a.nbytes();
  }

  const Tensor& callers_;
  Tensor dense_;
  std::shared_ptr<std::byte> hold_;
};

RandomState run_sampler(SampleArgs sample, const Tensor& x, const Tensor& y, const Tensor& second,
                        const DrawOptions& options) {
  sample.cuda_threads = cuda_threads(sample, options.cuda_blocks);
  const bool uses_words =
      sample.count > 0 && !(sample.kind == SampleKind::dropout && (sample.a == 0 || sample.a == 1));
  const RandomState next = advanced(sample.random, uses_words ? math::words_used(sample) : 0);
  if (y.device() == kMeta) return next;

  const Executor executor(y.device(), options.run, "rondel draw");
  const bool has_views = !x.is_contiguous() || !y.is_contiguous() || !second.is_contiguous();
  if (has_views) executor.wait();
  const DenseBytes input(x, false);
  const DenseBytes result(y, true, input.tensor());
  const DenseBytes second_result(second, true, input.tensor());
  sample.x = input.data();
  sample.y = result.data();
  sample.second = second_result.data();
  const auto kernel = executor.backend<float>().sample;
  executor.run(executor.threads_for(sample.count / kSamplesPerThread),
               [&](const WorkerContext& workers) { kernel(sample, workers.share(sample.count, 64)); });
  if (result.data() != y.raw_data() || second_result.data() != second.raw_data()) {
    executor.wait();
    result.write_back();
    second_result.write_back();
  }
  return next;
}

// An inside-out Fisher-Yates shuffle. Until step i, element i holds random bits, which that step reads as a
// 64-bit fraction to pick its place.
RandomState permute(SampleArgs sample, const Tensor& out, const DrawOptions& options) {
  const Tensor order = Tensor::empty(out.shape(), DType::int64);
  sample.count *= 2;
  const RandomState next =
      run_sampler(sample, {}, {order.storage(), {sample.count}, DType::uint32}, {}, options);
  const std::span<int64_t> values = order.values<int64_t>();
  for (int64_t i = 0; i < order.numel(); ++i) {
    const auto place = static_cast<size_t>(__uint128_t{static_cast<uint64_t>(values[i])} * (i + 1) >> 64U);
    values[i] = values[place];
    values[place] = i;
  }
  out.copy_from(order, {options.run.stream});
  return next;
}

SampleArgs sample_args(const Tensor& y, SampleKind kind, RandomState state) {
  if (!y.defined()) fail("random: the tensor to fill is missing");
  return {kind, y.dtype(), state, y.numel(), nullptr};
}

}  // namespace

DType natural_dtype(const Distribution& distribution) {
  if (const auto* each = std::get_if<BernoulliEach>(&distribution)) return each->p.dtype();
  if (std::holds_alternative<RandomBits>(distribution)) return DType::uint32;
  const bool counts =
      std::holds_alternative<Integers>(distribution) || std::holds_alternative<Permutation>(distribution);
  return counts ? DType::int64 : DType::float32;
}

RandomState fill_random(RandomState state, const Distribution& distribution, const Tensor& out,
                        const DrawOptions& options) {
  const IeeeFloatMode mode;
  SampleArgs sample = sample_args(out, {}, state);
  std::visit(Describe{sample, out, options.run}, distribution);
  if (std::holds_alternative<Permutation>(distribution)) return permute(sample, out, options);
  const auto* const each = std::get_if<BernoulliEach>(&distribution);
  return run_sampler(sample, each == nullptr ? Tensor() : each->p, out, {}, options);
}

RandomState dropout(RandomState state, const Tensor& x, double p, const Tensor& y, const Tensor& keep,
                    const DrawOptions& options) {
  SampleArgs sample = sample_args(x, SampleKind::dropout, state);
  const Checker check{"dropout", x.dtype()};
  check.floating();
  sample.a = check.probability(p);
  check.alike("y", y, x, x.dtype());
  if (keep.defined()) check.alike("keep", keep, x, DType::bool_);
  return run_sampler(sample, x, y, keep, options);
}

RandomState rrelu(RandomState state, const Tensor& x, const Uniform& slopes, const Tensor& y,
                  const Tensor& noise, const DrawOptions& options) {
  SampleArgs sample = sample_args(x, SampleKind::rrelu, state);
  const Checker check{"rrelu", x.dtype()};
  check.floating();
  check.interval(slopes, sample, "lower", "upper");
  check.alike("y", y, x, x.dtype());
  if (noise.defined()) check.alike("noise", noise, x, x.dtype());
  return run_sampler(sample, x, y, noise, options);
}

Tensor rrelu_gradient(const Tensor& dy, const Tensor& noise, const RunOptions& options) {
  const Checker check{"rrelu", dy.dtype()};
  check.floating();
  check.alike("dy", dy, dy, dy.dtype());
  check.alike("noise", noise, dy, dy.dtype());
  const Tensor dx = dy.to(kCpu, {options.stream}).clone();
  const Tensor factors = noise.to(kCpu, {options.stream}).contiguous();
  const auto multiply = [&]<class T>(T) {
    std::ranges::transform(dx.values<T>(), factors.values<T>(), dx.data<T>(), std::multiplies());
  };
  const IeeeFloatMode mode;
  dy.dtype() == DType::float64 ? multiply(0.0) : multiply(0.0F);
  return dx.to(dy.device());
}

}  // namespace rondel
