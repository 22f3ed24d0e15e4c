// ONNX's random ops, on Rondel's own. A model that has any gets one more input, kSeedInput: a seed, and the
// number of the call. Each node samples from a Philox key of its own, which is made from those two, the node
// and the counters of the loops around it.
#include <bit>

#include "io/onnx/rewriter.h"
#include "rondel/random.h"

namespace rondel::onnx {
namespace {

ValueId words(Rewriter& make, const std::vector<uint64_t>& values) {
  return make.constant(Tensor::borrow(values.data(), {std::ssize(values)}).clone());
}

// The state [key, 0] for this node. Philox's streams are independent for any two keys, so the parts only have
// to be mixed enough to keep the keys apart.
ValueId random_state(Rewriter& make) {
  constexpr uint64_t odd_mixer = 0x9E3779B97F4A7C15;
  RewriteState& state = make.state;
  if (state.seed == graph::kAbsent) state.seed = graph::add_value(state.network);
  const auto own_seed = std::bit_cast<uint64_t>(make.attributes.real("seed", 0));
  ValueId key = words(make, {fold_in({own_seed}, state.network.values).seed});
  ValueIds parts = make.add("Split", {state.seed}, {}, 2).outputs;
  for (const ValueId counter : state.counters) {
    if (counter == graph::kAbsent) fail("random ops are not supported inside a Scan; a Loop may have them");
    parts.push_back(make.cast(make("Reshape", {counter, make.constant(Shape{1})}), DType::uint64));
  }
  for (const ValueId part : parts) key = make("Mul", {make("Add", {key, part}), words(make, {odd_mixer})});
  return make("Concat", {key, words(make, {0})}, {{"axis", 0}});
}

// float32 samples of one of Rondel's random ops, in this shape.
ValueId samples(Rewriter& make, std::string_view op, ValueId shape) {
  return make(op, {make("ConstantOfShape", {shape}), random_state(make)});
}

// In the dtype that the node names, or else in that of its input, or else float32.
ValueId in_result_type(Rewriter& make, ValueId x) {
  if (make.attributes.has("dtype")) return make.cast(x, parse_dtype(make.attributes.text("dtype")));
  return make[0] == graph::kAbsent ? x : make("CastLike", {x, make[0]});
}

// offset + scale * samples, in the shape of the input or of the attribute.
ValueIds scaled_samples(Rewriter& make, std::string_view op, double offset, double scale) {
  const ValueId shape = make.node.op.ends_with("Like")
                            ? make("Shape", {make.needed(0)})
                            : make.constant(make.attributes.list<int64_t>("shape"));
  return {in_result_type(make, make("Add", {make("Mul", {samples(make, op, shape), make.constant(scale)}),
                                            make.constant(offset)}))};
}

ValueIds normal_noise(Rewriter& make) {
  return scaled_samples(make, "rondel.Normal", make.attributes.real("mean", 0),
                        make.attributes.real("scale", 1));
}

ValueIds uniform_noise(Rewriter& make) {
  const double low = make.attributes.real("low", 0);
  return scaled_samples(make, "rondel.Uniform", low, make.attributes.real("high", 1) - low);
}

ValueIds bernoulli(Rewriter& make) {
  const ValueId uniform = samples(make, "rondel.Uniform", make("Shape", {make.needed(0)}));
  return {in_result_type(make, make("Less", {uniform, make.cast(make[0], DType::float32)}))};
}

// The class with the largest logit once Gumbel noise is added, which has the softmax's distribution.
ValueIds multinomial(Rewriter& make) {
  const ValueId logits =
      make("Unsqueeze", {make.cast(make.needed(0), DType::float32), make.constant(Shape{1})});
  const ValueId shape = make("Mul", {make("Shape", {logits}),
                                     make.constant(Shape{1, make.attributes.integer("sample_size", 1), 1})});
  const ValueId waits = make("Neg", {make("Log", {samples(make, "rondel.Uniform", shape)})});
  const ValueId classes =
      make("ArgMax", {make("Sub", {logits, make("Log", {waits})})}, {{"axis", 2}, {"keepdims", 0}});
  return {make.attributes.has("dtype") ? in_result_type(make, classes) : make.cast(classes, DType::int32)};
}

constexpr Rewrite kRandom[] = {{"Bernoulli", bernoulli, "dtype seed"},
                               {"Multinomial", multinomial, "dtype sample_size seed"},
                               {"RandomNormal", normal_noise, "dtype mean scale seed shape"},
                               {"RandomNormalLike", normal_noise, "dtype mean scale seed"},
                               {"RandomUniform", uniform_noise, "dtype high low seed shape"},
                               {"RandomUniformLike", uniform_noise, "dtype high low seed"}};

}  // namespace

std::span<const Rewrite> random_rewrites() { return kRandom; }

}  // namespace rondel::onnx
