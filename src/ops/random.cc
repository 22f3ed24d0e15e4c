// Random ops, which are pure: each takes the seed and the offset as uint64 [2], and also returns them moved
// on. A gradient draws its mask again from the forward node's, so it moves nothing.
#include "math/draw_layout.h"
#include "ops/common.h"

namespace rondel::ops {
namespace {

// Writes y and the next state. Reads the state, and for dropout x.
class DrawStep : public Step {
 public:
  DrawStep(const Values& written, const Values& read, const math::Draw& draw)
      : Step(written, read), draw_(draw), backend_(read[0].builder().backend()) {
    constexpr double work_per_value = 32;
    share_out(work_per_value * static_cast<double>(draw.count), draw.count / 16);
  }

  void run(const Frame& frame) const override {
    math::Draw draw = draw_;
    draw.random = *at<RandomState>(frame, 2);
    draw.y = at(frame, 0);
    if (addresses.size() > 3) draw.x = at(frame, 3);
    backend_.draw(draw, frame.crew.share(draw.count, 16));
    if (frame.crew.rank == 0)
      *at<RandomState>(frame, 1) = {draw.random.seed, draw.random.offset + math::words_used(draw)};
  }

 private:
  math::Draw draw_;
  const Backend<float>& backend_;
};

void infer_random(Site& site) {
  if (site.dtype(0) != DType::float32) fail("the input is ", to_string(site.dtype(0)), ", expected float32");
  infer_as_input(site);
  site.set(1, DType::uint64, random_shape(site, 1));
}

Values drawn(math::DrawKind kind, double a, double b, const Value& x, const Value& random) {
  Values results{x.builder().allocate(x.dtype, x.shape), x.builder().allocate(random.dtype, random.shape)};
  Values read{dense(random)};
  if (kind == math::DrawKind::dropout) read.push_back(dense(x));
  x.builder().emit<DrawStep>(results, read, math::Draw{kind, x.dtype, {}, x.numel(), nullptr, a, b});
  return results;
}

Values dropped(const Lowering& site, const Value& x) {
  const double p = site.real("p", 0.5);
  if (!(p > 0 && p < 1)) fail("p is ", p, ", expected more than 0 and less than 1");
  return drawn(math::DrawKind::dropout, p, 0, x, site[1]);
}

Values dropout_gradient(const Backprop& back) {
  if (!back.dy[0]) fail("the gradient of its output is missing");
  return {dropped(back.site, back.dy[0])[0]};
}

// Shaped as its input: uniform from 0 to 1, or normal with a deviation of 1.
template <math::DrawKind Kind>
constexpr Op noise(std::string_view name) {
  const auto lower = [](Lowering& site) { return drawn(Kind, 0, 1, site[0], site[1]); };
  return Op{name, {2, 2}, infer_random, lower, "", 2}.with(
      [](const Backprop& back) -> Values { return {expanded(like(back[0], 0), back[0].shape)}; });
}

constexpr Op kRandomOps[] = {
    Op{"rondel.Dropout", {2, 2}, infer_random, [](Lowering& site) { return dropped(site, site[0]); }, "p", 2}
        .with(dropout_gradient),
    noise<math::DrawKind::uniform>("rondel.Uniform"), noise<math::DrawKind::normal>("rondel.Normal")};

}  // namespace

Dims random_shape(Site& site, size_t input) {
  if (site.dtype(input) != DType::uint64)
    fail("the seed and offset are ", to_string(site.dtype(input)), ", expected uint64");
  return {site.same(site.shape(input, 1)[0], 2, "the size of the random state and 2")};
}

Ops random_ops() { return kRandomOps; }

}  // namespace rondel::ops
