// Conv and ConvTranspose, over any number of spatial axes.
#include "ops/sliding.h"

namespace rondel::ops {
namespace {

template <bool Transposed>
std::vector<SlidingAxis> filter_axes(Site& site) {
  site.need_at_least(site.rank(1), 3, "the rank of the weights");
  const Dims kernel(site.shape(1).begin() + 2, site.shape(1).end());
  const std::vector<int64_t> stated = site.list<int64_t>("kernel_shape");
  if (!stated.empty())
    site.same(std::ssize(stated), std::ssize(kernel), "the ranks of kernel_shape and of the filters");
  for (size_t a = 0; a < stated.size(); ++a)
    site.same(stated[a], kernel[a], "kernel_shape and the size of the filters");
  return sliding_axes(site, kernel, Transposed);
}

template <bool Transposed>
void infer_conv(Site& site) {
  site.need_one_dtype({0, 1, 2});
  const std::vector<SlidingAxis> axes = filter_axes<Transposed>(site);
  const Dims& weights = site.shape(1);
  const int64_t groups = site.integer("group", 1);
  site.need_at_least(groups, 1, "group");
  site.same(weights[0] / groups * groups, weights[0], "the whole groups and the first size of the weights");
  site.same(site.shape(0)[1], Transposed ? weights[0] : weights[1] * groups,
            "the channels of the input and of the weights");
  const Dim channels = Transposed ? weights[1] * groups : weights[0];
  if (site.has(2)) site.same(site.shape(2, 1)[0], channels, "the size of the bias and the output's channels");
  site.set(0, site.dtype(0), slid_shape(site, channels, axes));
}

template <bool Transposed>
Values lower_conv(Lowering& site) {
  Shape shape = site[1].shape;
  shape.insert(shape.begin(), site.integer("group", 1));
  shape[1] /= shape[0];
  const Value weights = reshaped(site[1], shape);
  return {convolved(site[0], Transposed ? moved_axis(weights, 1, 2) : weights, site[2],
                    sliding_of(filter_axes<Transposed>(site), Transposed))};
}

constexpr Op kConv[] = {
    {.name = "Conv",
     .inputs = {2, 3},
     .infer = infer_conv<false>,
     .lower = lower_conv<false>,
     .attributes = "auto_pad dilations group kernel_shape pads strides",
     .is_costly = true},
    {.name = "ConvTranspose",
     .inputs = {2, 3},
     .infer = infer_conv<true>,
     .lower = lower_conv<true>,
     .attributes = "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
     .is_costly = true}};

}  // namespace

Ops conv_ops() { return kConv; }

}  // namespace rondel::ops
