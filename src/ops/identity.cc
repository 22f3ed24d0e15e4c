// Identity; rondel.Detach, which passes no gradient; and ONNX's Dropout, which is the identity outside
// training.
#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_dropout(InferenceContext& context) {
  need_one_value(context, 1);
  need_one_value(context, 2);
  infer_as_input(context);
  context.set(1, DType::bool_, context.shape(0));
}

Values lower_dropout(LoweringContext& context) {
  if (context.has(2) && context.integers(2)[0] != 0 && (!context.has(1) || context.reals(1)[0] != 0))
    fail("it is in training mode; export the model for inference");
  return {context[0], filled(context.builder, 1, {DType::bool_, context[0].shape})};
}

constexpr Op kIdentity[] = {{.name = "Identity",
                             .inputs = {1, 1},
                             .infer = infer_as_input,
                             .lower = [](LoweringContext& context) { return context.given; },
                             .along = along_elements,
                             .moves = 1,
                             .gradient = reshape_gradient},
                            {.name = "rondel.Detach",
                             .inputs = {1, 1},
                             .infer = infer_as_input,
                             .lower = [](LoweringContext& context) { return context.given; },
                             .along = along_elements,
                             .moves = 1},
                            {.name = "Dropout",
                             .inputs = {1, 3},
                             .infer = infer_dropout,
                             .lower = lower_dropout,
                             .along = along_elements,
                             .attributes = "seed",
                             .outputs = 2}};

}  // namespace

Ops identity_ops() { return kIdentity; }

}  // namespace rondel::ops
