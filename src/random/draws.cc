// The pure draws: checks, and the way from a caller's tensors to a back end.
#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/executor.h"
#include "base/fail.h"
#include "base/float_mode.h"
#include "math/draw_layout.h"
#include "random/offsets.h"
#include "rondel/random.h"

namespace rondel {
namespace {

using math::Draw;
using math::DrawKind;

constexpr int64_t kValuesPerThread = 1 << 15;

// Checks the arguments of one draw, which `name` is in messages.
struct Checker {
  std::string_view name;
  DType dtype;

  void require(bool holds, std::string_view parameter, double value, std::string_view expected) const {
    if (!holds) fail(name, ": ", parameter, " is ", value, ", expected ", expected);
  }

  // As the kernel will see it.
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

  void interval(const Uniform& bounds, Draw& draw, std::string_view low = "low",
                std::string_view high = "high") const {
    draw.a = finite(low, bounds.low);
    draw.b = finite(high, bounds.high);
    if (draw.b < draw.a)
      fail(name, ": ", high, " is ", draw.b, ", expected at least ", low, ", which is ", draw.a);
    finite("the range", rounded(draw.b) - rounded(draw.a));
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

// -log(1 - p), also where 1 - p rounds.
double geometric_rate(double p) {
  const double rest = 1 - p;
  return rest == 1 ? p : math::log(rest) * p / (rest - 1);
}

// Sets a draw's kind and parameters.
struct Describe {
  Draw& draw;
  const Tensor& out;
  const RunOptions& options;

  Checker start(DrawKind kind, std::string_view name,
                std::initializer_list<DType> dtypes = {DType::float32, DType::float64}) const {
    draw.kind = kind;
    const Checker check{name, out.dtype()};
    check.dtype_among(dtypes);
    return check;
  }

  void located(DrawKind kind, std::string_view name, double mean, double std) const {
    const Checker check = start(kind, name);
    draw.a = check.finite("mean", mean);
    draw.b = check.scale("std", std, true);
  }

  void operator()(const Uniform& bounds) const { start(DrawKind::uniform, "uniform").interval(bounds, draw); }
  void operator()(const Normal& normal) const {
    located(DrawKind::normal, "normal", normal.mean, normal.std);
  }
  void operator()(const LogNormal& normal) const {
    located(DrawKind::log_normal, "log_normal", normal.mean, normal.std);
  }

  void operator()(const Cauchy& cauchy) const {
    const Checker check = start(DrawKind::cauchy, "cauchy");
    draw.a = check.finite("median", cauchy.median);
    draw.b = check.scale("sigma", cauchy.sigma, false);
  }

  void operator()(const Exponential& exponential) const {
    draw.a = start(DrawKind::exponential, "exponential").scale("rate", exponential.rate, false);
  }

  void operator()(const Geometric& geometric) const {
    const Checker check = start(DrawKind::geometric, "geometric");
    check.require(check.rounded(geometric.p) > 0 && geometric.p < 1, "p", geometric.p,
                  "more than 0 and less than 1");
    draw.a = geometric_rate(geometric.p);
  }

  void operator()(const Bernoulli& bernoulli) const {
    draw.a = start(DrawKind::bernoulli, "bernoulli", {DType::float32, DType::float64, DType::bool_})
                 .probability(bernoulli.p);
  }

  void operator()(const BernoulliEach& bernoulli) const {
    const Checker check = start(DrawKind::bernoulli_each, "bernoulli");
    check.alike("p", bernoulli.p, out, out.dtype());
    const Tensor p = bernoulli.p.to(kCpu, {options.stream}).contiguous();
    (out.dtype() == DType::float64 ? check_probabilities<double> : check_probabilities<float>)(check, p);
  }

  void operator()(const Integers& bounds) const {
    start(DrawKind::integers, "integers", {DType::int64});
    if (bounds.high <= bounds.low)
      fail("integers: high is ", bounds.high, ", expected more than low, which is ", bounds.low);
    draw.low = bounds.low;
    draw.range = static_cast<uint64_t>(bounds.high) - static_cast<uint64_t>(bounds.low);
  }

  void operator()(const Permutation& /*permutation*/) const {
    start(DrawKind::bits, "permutation", {DType::int64});
  }
  void operator()(const RandomBits& /*bits*/) const { start(DrawKind::bits, "bits", {DType::uint32}); }
};

int64_t cuda_threads(const Draw& draw, int cuda_blocks) {
  check_cuda_blocks(cuda_blocks);
  if (cuda_blocks == 0 || draw.kind == DrawKind::bits || draw.kind == DrawKind::integers) return 0;
  // Past this, PyTorch cuts a tensor into parts and draws each by itself.
  const int64_t most = std::numeric_limits<int32_t>::max() / item_size(draw.dtype);
  if (draw.count > most) fail("cuda_blocks: the draw has ", draw.count, " values, the limit is ", most);
  return math::kCudaBlockThreads *
         std::min<int64_t>(ceil_div(draw.count, math::kCudaBlockThreads), cuda_blocks);
}

// The bytes of an input or a result in row-major order: its own if it is contiguous, and else a copy.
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

RandomState run_draw(Draw draw, const Tensor& x, const Tensor& y, const Tensor& second,
                     const DrawOptions& options) {
  draw.cuda_threads = cuda_threads(draw, options.cuda_blocks);
  const bool uses_words = draw.count > 0 && !(draw.kind == DrawKind::dropout && (draw.a == 0 || draw.a == 1));
  const RandomState next = advanced(draw.random, uses_words ? math::words_used(draw) : 0);
  if (y.device() == kMeta) return next;

  const Executor executor(y.device(), options.run, "rondel draw");
  const bool has_views = !x.is_contiguous() || !y.is_contiguous() || !second.is_contiguous();
  if (has_views) executor.wait();
  const DenseBytes input(x, false);
  const DenseBytes result(y, true, input.tensor());
  const DenseBytes second_result(second, true, input.tensor());
  draw.x = input.data();
  draw.y = result.data();
  draw.second = second_result.data();
  const auto kernel = executor.backend<float>().draw;
  executor.run(executor.threads_for(draw.count / kValuesPerThread),
               [&](const Crew& crew) { kernel(draw, crew.share(draw.count, 64)); });
  if (result.data() != y.raw_data() || second_result.data() != second.raw_data()) {
    executor.wait();
    result.write_back();
    second_result.write_back();
  }
  return next;
}

// Fisher-Yates from the inside out: element i is a 64-bit fraction until it is placed.
RandomState permute(Draw draw, const Tensor& out, const DrawOptions& options) {
  const Tensor order = Tensor::empty(out.shape(), DType::int64);
  draw.count *= 2;
  const RandomState next = run_draw(draw, {}, {order.storage(), {draw.count}, DType::uint32}, {}, options);
  const std::span<int64_t> values = order.values<int64_t>();
  for (int64_t i = 0; i < order.numel(); ++i) {
    const auto place = static_cast<size_t>(__uint128_t{static_cast<uint64_t>(values[i])} * (i + 1) >> 64U);
    values[i] = values[place];
    values[place] = i;
  }
  out.copy_from(order, {options.run.stream});
  return next;
}

Draw draw_into(const Tensor& y, DrawKind kind, RandomState state) {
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
  Draw draw = draw_into(out, {}, state);
  std::visit(Describe{draw, out, options.run}, distribution);
  if (std::holds_alternative<Permutation>(distribution)) return permute(draw, out, options);
  const auto* const each = std::get_if<BernoulliEach>(&distribution);
  return run_draw(draw, each == nullptr ? Tensor() : each->p, out, {}, options);
}

RandomState dropout(RandomState state, const Tensor& x, double p, const Tensor& y, const Tensor& keep,
                    const DrawOptions& options) {
  Draw draw = draw_into(x, DrawKind::dropout, state);
  const Checker check{"dropout", x.dtype()};
  check.floating();
  draw.a = check.probability(p);
  check.alike("y", y, x, x.dtype());
  if (keep.defined()) check.alike("keep", keep, x, DType::bool_);
  return run_draw(draw, x, y, keep, options);
}

RandomState rrelu(RandomState state, const Tensor& x, const Uniform& slopes, const Tensor& y,
                  const Tensor& noise, const DrawOptions& options) {
  Draw draw = draw_into(x, DrawKind::rrelu, state);
  const Checker check{"rrelu", x.dtype()};
  check.floating();
  check.interval(slopes, draw, "lower", "upper");
  check.alike("y", y, x, x.dtype());
  if (noise.defined()) check.alike("noise", noise, x, x.dtype());
  return run_draw(draw, x, y, noise, options);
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
