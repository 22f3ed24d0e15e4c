// If. A condition that follows from sizes or settings is decided while planning, under a guard.
#include "ops/common.h"

namespace rondel::ops {
namespace {

constexpr int kMostDecided = 3;  // branches on settings in one plan; later ones are taken in each run

// The value info that holds for the outputs of both branches.
ValueInfo either(const ValueInfo& a, const ValueInfo& b) {
  if (!a.shape || !b.shape || a.dtype != b.dtype || a.shape->size() != b.shape->size()) return {};
  Dims shape = *a.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != (*b.shape)[axis]) shape[axis] = Dim::unknown();
  }
  return {
      shape,      a.dtype,
      nullptr,    {},
      a.followed, a.followed != b.followed || a.without_contents().is_mixed || b.without_contents().is_mixed};
}

void check_branches(InferenceContext& context) {
  for (const Graph& branch : context.node.graphs)
    context.same(std::ssize(branch.outputs), std::ssize(context.outputs),
                 "the numbers of outputs of a branch and of the node");
  if (context.inputs[0].shape) need_one_value(context, 0);
}

void infer_if(InferenceContext& context) {
  check_branches(context);
  const bool is_decided = context.inputs[0].constant != nullptr;
  const std::optional<ValueInfos> first =
      context.infer(context.node.graphs[is_decided && context.reals(0)[0] == 0 ? 1 : 0], {});
  const std::optional<ValueInfos> second =
      is_decided ? std::nullopt : context.infer(context.node.graphs[1], {});
  if (first || second) context.outputs = first ? *first : *second;
  for (size_t k = 0; first && second && k < context.outputs.size(); ++k)
    context.outputs[k] = either((*first)[k], (*second)[k]);
}

Values lower_if(LoweringContext& context) {
  check_branches(context);
  const auto branch = [&](bool holds) { return context.lower(context.node.graphs[holds ? 0 : 1], {}); };
  const Value condition = cast_to(context[0], DType::bool_);
  return context.control({.is_branch = true, .results = context.outputs.size()}, {condition}, [&] {
    const plan::Dependence source = condition.buffer->depends_on;
    if (source == plan::Dependence::sizes ||
        (source == plan::Dependence::settings && context.builder.decided_branches++ < kMostDecided))
      return branch(contents_of(condition)[0] != 0);
    try {
      return branched(condition, branch);
    } catch (const Error&) {
      throw NeedsRun();  // the branch that fails may never be taken
    }
  });
}

constexpr Op kIf[] = {{.name = "If",
                       .inputs = {1, 1},
                       .infer = infer_if,
                       .lower = lower_if,
                       .along = along_none,
                       .outputs = kAnyNumber,
                       .graphs = 2}};

}  // namespace

Ops if_ops() { return kIf; }

}  // namespace rondel::ops
