// The gradient of any op that has a gradient rule, as an op of its own. A gradient node's inputs are the
// forward node's inputs, its outputs, and the gradients of those outputs. It has the forward node's
// attributes, and an output for each forward input.
#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_gradient(InferenceContext& context) {
  const size_t inputs = context.outputs.size();
  if (context.inputs.size() <= inputs || (context.inputs.size() - inputs) % 2 != 0)
    fail("it has ", context.inputs.size(), " inputs, expected ", inputs, " and two for each forward output");
  for (size_t i = 0; i < inputs; ++i) {
    if (context.wants(i)) context.set(i, context.dtype(i), context.shape(i));
  }
}

// Undoes broadcasting, by summing x down to `shape`.
Value summed_to(const Value& x, const Sizes& shape) {
  if (x.shape == shape) return x;
  Axes axes = first_axes(x.rank());
  const int64_t added = x.rank() - std::ssize(shape);
  std::erase_if(axes, [&](int64_t axis) { return axis >= added && x.shape[axis] == shape[axis - added]; });
  return reshaped(reduced(Function::add, x, axes), shape);
}

Values lower_gradient(LoweringContext& context) {
  const Op& op = *context.node.definition->forward;
  const auto inputs = std::ssize(context.outputs);
  const int64_t outputs = (std::ssize(context.inputs) - inputs) / 2;
  const auto given = [&](int64_t first, int64_t count) {
    return Values(context.given.begin() + first, context.given.begin() + first + count);
  };
  Node node = context.node;
  node.op = op.name;
  node.definition = &op;
  node.inputs.resize(inputs);
  node.outputs.assign(outputs, 0);
  check_signature(node);
  LoweringContext forward(node, given(0, inputs), context.builder, nullptr);
  op.infer(forward);

  const Backprop back{forward, given(inputs, outputs), given(inputs + outputs, outputs), context};
  for (int64_t k = 0; k < outputs; ++k) {
    const Spec spec{forward.outputs[k].dtype, forward.output_shape(k)};
    const bool is_needed = outputs == 1 || back.dy[k] || k == op.tape;
    if ((is_needed && !(back.y[k] && back.y[k].spec() == spec)) ||
        (back.dy[k] ? back.dy[k].spec() != spec : outputs == 1))
      fail("output ", k, " or its gradient is not ", to_string(spec.dtype), " ", example_text(spec.shape));
  }
  Values results = op.gradient(back);
  results.resize(inputs);
  for (int64_t i = 0; i < inputs; ++i) {
    if (context.wants(i) && !results[i]) fail("there is no gradient for input ", i);
    results[i] =
        context.wants(i) ? cast_to(summed_to(results[i], context[i].shape), context.dtype(i)) : Value();
  }
  return results;
}

}  // namespace

Op gradient_of(const Op& op, std::string_view name) {
  return {.name = name,
          .inputs = {1, kAnyNumber},
          .infer = infer_gradient,
          .lower = lower_gradient,
          .along = along_none,
          .attributes = op.attributes,
          .outputs = kAnyNumber,
          .is_costly = true,
          .optional = ~uint64_t{0},
          .forward = &op};
}

Value zeros_but(const Spec& spec, const std::function<Value(const Value&)>& view, const Value& part) {
  Value whole = part.builder().allocate(spec.dtype, spec.shape);
  whole.buffer->overwritten = true;
  copy_into(whole, like(part, 0));
  copy_into(view(whole), part);
  return whole;
}

}  // namespace rondel::ops
