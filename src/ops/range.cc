// Range: evenly spaced numbers from a start up to a limit.
#include <cmath>

#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_range(InferenceContext& context) {
  context.need_one_dtype({0, 1, 2});
  for (size_t i = 0; i < 3; ++i) need_one_value(context, i);
  if (!is_floating(context.dtype(0))) {
    const Dim delta = context.sizes(2)[0];
    if (delta == 0) fail("delta is 0");
    return context.set(0, context.dtype(0),
                       {max(Dim(0) - (context.sizes(0)[0] - context.sizes(1)[0]) / delta, 0)});
  }
  const auto count_of = [](Numbers codes) {
    if (real_of(codes[2]) == 0) fail("delta is 0");
    const double count = std::ceil((real_of(codes[1]) - real_of(codes[0])) / real_of(codes[2]));
    if (!(count < 0x1p62)) fail("it would have ", count, " values");
    return static_cast<int64_t>(std::max(count, 0.0));
  };
  context.set(
      0, context.dtype(0),
      {computed({context.real_codes(0)[0], context.real_codes(1)[0], context.real_codes(2)[0]}, count_of)});
}

Values lower_range(LoweringContext& context) {
  const Value steps =
      cast_to(counting(context.builder, context.output_shape()[0]), working_type(context.dtype(0)));
  return {cast_to(widened(reshaped(context[0], {})) + steps * widened(reshaped(context[2], {})),
                  context.dtype(0))};
}

constexpr Op kRange[] = {{.name = "Range",
                          .inputs = {3, 3},
                          .infer = infer_range,
                          .lower = lower_range,
                          .along = along_none,
                          .attributes = "stash_type"}};

}  // namespace

Ops range_ops() { return kRange; }

}  // namespace rondel::ops
