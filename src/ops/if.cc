// If. A condition that follows from sizes or settings is decided while planning.
#include "ops/common.h"

namespace rondel::ops {
namespace {

// What holds for both.
Fact either(const Fact& a, const Fact& b) {
  if (!a.shape || !b.shape || a.dtype != b.dtype || a.shape->size() != b.shape->size()) return {};
  Dims shape = *a.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != (*b.shape)[axis]) shape[axis] = Dim::unknown();
  }
  return {shape, a.dtype};
}

void check_branches(Site& site) {
  for (const Graph& branch : site.node.graphs)
    site.same(std::ssize(branch.outputs), std::ssize(site.outputs),
              "the numbers of outputs of a branch and of the node");
  if (site.inputs[0].shape) need_one_value(site, 0);
}

void infer_if(Site& site) {
  check_branches(site);
  const bool is_decided = site.inputs[0].constant != nullptr;
  const std::optional<Facts> first =
      site.infer(site.node.graphs[is_decided && site.reals(0)[0] == 0 ? 1 : 0], {});
  const std::optional<Facts> second = is_decided ? std::nullopt : site.infer(site.node.graphs[1], {});
  if (first || second) site.outputs = first ? *first : *second;
  for (size_t k = 0; first && second && k < site.outputs.size(); ++k)
    site.outputs[k] = either((*first)[k], (*second)[k]);
}

Values lower_if(Lowering& site) {
  check_branches(site);
  const auto branch = [&](bool holds) { return site.lower(site.node.graphs[holds ? 0 : 1], {}); };
  const Value condition = cast_to(site[0], DType::bool_);
  if (condition.buffer->from_data) {
    try {
      return branched(condition, branch);
    } catch (const NotInvariant&) {
      // The branches give different shapes, so each needs a plan of its own.
    } catch (const Error&) {
      // The branch that fails may never be taken.
    }
  }
  return branch(site.builder.known_integers(condition)[0] != 0);
}

constexpr Op kIf[] = {{.name = "If",
                       .inputs = {1, 1},
                       .infer = infer_if,
                       .lower = lower_if,
                       .outputs = kAnyNumber,
                       .graphs = 2}};

}  // namespace

Ops if_ops() { return kIf; }

}  // namespace rondel::ops
