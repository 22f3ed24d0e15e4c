// Slice, which is a view.
#include "ops/common.h"

namespace rondel::ops {
namespace {

constexpr int64_t kFar = std::numeric_limits<int32_t>::max();  // how exporters say "the end"

struct Cut {
  int64_t axis;
  Dim begin;
  Dim count;
  int64_t step;
};

// An index from either end of an axis, brought into [least, size + beyond].
Dim position_in(const Dim& size, const Dim& index, int64_t least, int64_t beyond) {
  const Dim most = size + beyond;
  if (index.is_number() && !size.is_number() && (index.number() >= kFar || index.number() <= -kFar))
    return index.number() > 0 ? most : least;
  if (min(index, 0) == 0) return min(index, most);
  return max(index, 0) == 0 ? min(max(size + index, least), most) : Dim::unknown();
}

std::vector<Cut> cuts_of(Site& site) {
  const Dims starts = site.sizes(1);
  const Dims ends = site.sizes(2);
  const Axes axes =
      checked_axes(site.has(3) ? site.integers(3) : first_axes(std::ssize(starts)), site.rank(0));
  const std::vector<int64_t> steps = site.has(4) ? site.integers(4) : std::vector<int64_t>(axes.size(), 1);
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size())
    fail("starts, ends, axes and steps differ in length");
  std::vector<Cut> cuts;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& size = site.shape(0)[axes[i]];
    const int64_t step = std::clamp<int64_t>(steps[i], -(int64_t{1} << 60), int64_t{1} << 60);
    if (step == 0) fail("a step is 0");
    const int64_t back = step < 0 ? -1 : 0;
    const Dim begin = position_in(size, starts[i], 0, back);
    // To ONNX Runtime the largest integer is the end that the step leads to.
    const bool is_open = ends[i] == kFar || ends[i] == std::numeric_limits<int64_t>::max();
    const Dim end = step < 0 && is_open ? -1 : position_in(size, ends[i], back, back);
    const Dim span = max(step < 0 ? begin - end : end - begin, 0);
    cuts.push_back({axes[i], begin, (span + (std::abs(step) - 1)) / std::abs(step), step});
  }
  return cuts;
}

void infer_slice(Site& site) {
  Dims shape = site.shape(0);
  for (const Cut& cut : cuts_of(site)) shape[cut.axis] = cut.count;
  site.set(0, site.dtype(0), shape);
}

Value cut_from(Site& site, Value x) {
  for (const Cut& cut : cuts_of(site))
    x = sliced(x, cut.axis, cut.begin.number(), cut.count.number(), cut.step);
  return x;
}

Values lower_slice(Lowering& site) { return {cut_from(site, site[0])}; }

Values slice_gradient(const Backprop& back) {
  return {zeros_but(
      back[0].spec(), [&](const Value& whole) { return cut_from(back.site, whole); }, back.dy[0])};
}

constexpr Op kSlice[] = {{.name = "Slice",
                          .inputs = {3, 5},
                          .infer = infer_slice,
                          .lower = lower_slice,
                          .moves = 1,
                          .gradient = slice_gradient}};

}  // namespace

Ops slice_ops() { return kSlice; }

}  // namespace rondel::ops
