// Random ops, which are pure: each takes the seed and the offset as uint64 [2], and also returns them with
// the offset advanced. Dropout's gradient samples the mask again from the forward node's seed and offset, so
// it advances nothing.
#include "math/sample_layout.h"
#include "ops/common.h"

namespace rondel::ops {
namespace {

// Writes y and the next random state. Reads the random state and, for dropout, x.
class SampleStep : public Step {
 public:
  SampleStep(const Values& written, const Values& read, const math::SampleArgs& sample)
      : Step(written, read),
        sample_(sample),
        count_(written[0].numel()),
        backend_(read[0].builder().backend()) {
    constexpr int64_t work_per_value = 32;
    share_out(written[0].numel() * work_per_value, written[0].numel() / 16);
  }

  void run(const Frame& frame) const override {
    math::SampleArgs sample = sample_;
    sample.count = frame[count_];
    sample.random = *at<RandomState>(frame, 2);
    sample.y = at(frame, 0);
    if (addresses.size() > 3) sample.x = at(frame, 3);
    backend_.sample(sample, frame.workers.share(sample.count, 16));
    if (frame.workers.rank == 0)
      *at<RandomState>(frame, 1) = {sample.random.seed, sample.random.offset + math::words_used(sample)};
  }

 private:
  math::SampleArgs sample_;
  BoundSize count_;
  const Backend<float>& backend_;
};

void infer_random(InferenceContext& context) {
  if (context.dtype(0) != DType::float32)
    fail("the input is ", to_string(context.dtype(0)), ", expected float32");
  infer_as_input(context);
  context.set(1, DType::uint64, random_shape(context, 1));
}

Values sampled(math::SampleKind kind, double a, double b, const Value& x, const Value& random) {
  Values results{x.builder().allocate(x.dtype, x.shape), x.builder().allocate(random.dtype, random.shape)};
  Values read{dense(random)};
  if (kind == math::SampleKind::dropout) read.push_back(dense(x));
  x.builder().emit<SampleStep>(results, read, math::SampleArgs{kind, x.dtype, {}, 0, nullptr, a, b});
  return results;
}

Values dropped(const LoweringContext& context, const Value& x) {
  const double p = context.real("p", 0.5);
  if (!(p > 0 && p < 1)) fail("p is ", p, ", expected more than 0 and less than 1");
  return sampled(math::SampleKind::dropout, p, 0, x, context[1]);
}

Values dropout_gradient(const Backprop& back) {
  if (!back.dy[0]) fail("the gradient of its output is missing");
  return {dropped(back.context, back.dy[0])[0]};
}

// An op that samples noise in the shape of its input: uniform from 0 to 1, or standard normal.
template <math::SampleKind Kind>
constexpr Op noise(std::string_view name) {
  const auto lower = [](LoweringContext& context) { return sampled(Kind, 0, 1, context[0], context[1]); };
  return {
      .name = name,
      .inputs = {2, 2},
      .infer = infer_random,
      .lower = lower,
      .along = along_none,
      .outputs = 2,
      .gradient = [](const Backprop& back) -> Values { return {expanded(like(back[0], 0), back[0].shape)}; }};
}

constexpr Op kRandomOps[] = {{.name = "rondel.Dropout",
                              .inputs = {2, 2},
                              .infer = infer_random,
                              .lower = [](LoweringContext& context) { return dropped(context, context[0]); },
                              .along = along_none,
                              .attributes = "p",
                              .outputs = 2,
                              .gradient = dropout_gradient},
                             noise<math::SampleKind::uniform>("rondel.Uniform"),
                             noise<math::SampleKind::normal>("rondel.Normal")};

}  // namespace

Dims random_shape(InferenceContext& context, size_t input) {
  if (context.dtype(input) != DType::uint64)
    fail("the seed and offset are ", to_string(context.dtype(input)), ", expected uint64");
  return {context.same(context.shape(input, 1)[0], 2, "the size of the random state and 2")};
}

Ops random_ops() { return kRandomOps; }

}  // namespace rondel::ops
