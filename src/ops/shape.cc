// Shape and Size, which are constants in a plan.
#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_shape(Site& site) {
  const int64_t rank = site.rank(0);
  const auto edge = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t start = edge(site.integer("start", 0));
  const int64_t end = std::max(start, edge(site.integer("end", rank)));
  site.set(0, DType::int64, {end - start});
  site.outputs[0].sizes.emplace(site.shape(0).begin() + start, site.shape(0).begin() + end);
}

void infer_size(Site& site) {
  site.set(0, DType::int64, {});
  site.outputs[0].sizes = {product(site.shape(0))};
}

Values lower_sizes(Lowering& site) {
  Shape numbers;
  for (const Dim& size : *site.outputs[0].sizes) numbers.push_back(size.number());
  return {reshaped(site.builder.vector(numbers), site.output_shape())};
}

constexpr Op kShape[] = {{"Shape", {1, 1}, infer_shape, lower_sizes, "start end"},
                         {"Size", {1, 1}, infer_size, lower_sizes}};

}  // namespace

Ops shape_ops() { return kShape; }

}  // namespace rondel::ops
