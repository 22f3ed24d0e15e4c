// Split, whose outputs are views.
#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_split(Site& site) {
  Dims shape = site.shape(0);
  const int64_t axis = checked_axis(site.integer("axis", 0), site.rank(0));
  const auto count = std::ssize(site.outputs);
  const Dim total = shape[axis];
  Dims sizes = site.has(1) ? site.sizes(1) : Dims();
  if (sizes.empty()) {
    sizes.assign(count, (total + (count - 1)) / count);
    sizes.back() = total - sizes[0] * (count - 1);
  }
  site.same(std::ssize(sizes), site.integer("num_outputs", count), "the numbers of pieces");
  site.same(std::ssize(sizes), count, "the numbers of pieces and of outputs");
  Dim sum = 0;
  for (int64_t k = 0; k < count; ++k) {
    sum = sum + (shape[axis] = sizes[k]);
    site.set(k, site.dtype(0), shape);
  }
  site.same(sum, total, "the pieces together and the axis");
}

Values lower_split(Lowering& site) {
  const int64_t axis = checked_axis(site.integer("axis", 0), site.rank(0));
  Values pieces;
  for (int64_t begin = 0; pieces.size() < site.outputs.size(); begin += pieces.back().shape[axis])
    pieces.push_back(sliced(site[0], axis, begin, site.output_shape(pieces.size())[axis]));
  return pieces;
}

Values split_gradient(const Backprop& back) {
  Values pieces = back.dy;
  for (size_t k = 0; k < pieces.size(); ++k) {
    if (!pieces[k]) pieces[k] = expanded(like(back[0], 0), back.site.output_shape(k));
  }
  return {concatenated(pieces, checked_axis(back.site.integer("axis", 0), back[0].rank()))};
}

constexpr Op kSplit[] = {{.name = "Split",
                          .inputs = {1, 2},
                          .infer = infer_split,
                          .lower = lower_split,
                          .attributes = "axis num_outputs",
                          .outputs = kAnyNumber,
                          .moves = 1,
                          .gradient = split_gradient}};

}  // namespace

Ops split_ops() { return kSplit; }

}  // namespace rondel::ops
