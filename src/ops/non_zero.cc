// NonZero, which gives the positions of the values that are not zero.
#include "ops/common.h"

namespace rondel::ops {
namespace {

// Writes the coordinates [rank, count] of the elements of a dense bool value that are true.
class NonZeroStep : public Step {
 public:
  NonZeroStep(const Value& coordinates, const Value& mask)
      : Step({coordinates}, {mask}),
        shape_(mask.shape.begin(), mask.shape.end()),
        numel_(mask.numel()),
        count_(coordinates.shape[1]) {}

  void run(const Frame& frame) const override {
    const int64_t count = frame[count_];
    auto* const coordinates = at<int64_t>(frame, 0);
    const auto* const mask = at<uint8_t>(frame, 1);
    int64_t found = 0;
    for (int64_t i = 0, numel = frame[numel_]; i < numel && found < count; ++i) {
      coordinates[found] = i;
      found += mask[i] != 0 ? 1 : 0;
    }
    if (found < count) return void(frame.fault.step = this);
    // The first row holds the flat positions, until the later axes have been divided out of it.
    for (int64_t axis = std::ssize(shape_) - 1; axis > 0; --axis) {
      const int64_t size = frame[shape_[axis]];
      for (int64_t k = 0; k < count; ++k) {
        coordinates[axis * count + k] = coordinates[k] % size;
        coordinates[k] /= size;
      }
    }
  }

  std::string explain(const Fault& /*fault*/) const override {
    return "fewer values than its count are not zero";
  }

 private:
  std::vector<BoundSize> shape_;
  BoundSize numel_;
  BoundSize count_;
};

void infer_non_zero(InferenceContext& context) {
  need_one_value(context, 1);
  Dim count = Dim::unknown();
  try {
    count = context.sizes(1)[0];
  } catch (const Unknown&) {
    // The rank and the dtype are known all the same.
  }
  context.set(0, DType::int64, {std::max<int64_t>(context.rank(0), 1), count});
}

Values lower_non_zero(LoweringContext& context) {
  const Value coordinates = context.builder.allocate(DType::int64, context.output_shape());
  context.builder.emit<NonZeroStep>(coordinates, dense(cast_to(context[0], DType::bool_)));
  return {coordinates};
}

constexpr Op kNonZero[] = {{.name = "NonZero",
                            .inputs = {2, 2},
                            .infer = infer_non_zero,
                            .lower = lower_non_zero,
                            .along = along_none}};

}  // namespace

Ops non_zero_ops() { return kNonZero; }

}  // namespace rondel::ops
