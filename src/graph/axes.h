// Axis rules: what each op does along an axis of an input. Following an axis from a graph's inputs through
// these rules shows whether its positions stay apart, as the rows of a batch must.
#pragma once

#include <optional>

#include "graph/dim.h"

namespace rondel::graph {

class InferenceContext;

// Where a followed axis of `size` positions lies in a value. Index i along `axis` belongs to the position
// (i / factor) % size. So the batch of a value [batch * time, bins] lies along axis 0 with the factor `time`.
struct AxisPlace {
  int64_t axis;
  Dim size;
  Dim factor = 1;

  AxisPlace moved_to(int64_t other_axis) const { return {other_axis, size, factor}; }
  friend bool operator==(const AxisPlace&, const AxisPlace&) = default;
};

// Which positions of the input one position of an output depends on.
enum class Reach : uint8_t {
  own,      // only its own, as in an elementwise function
  window,   // a few nearby, as in a convolution or a slice
  earlier,  // all before it, through a state, as in an LSTM
  all,      // any, as in a sum; or it depends on where it is
};

// How the window of a convolution, a pool or an STFT slides along an axis.
struct SlidingWindow {
  Dim size;  // from its first position to its last
  int64_t stride;
  Dim before;  // the padding in front
  bool is_transposed = false;
  // The op's rounding may depend on where an output is, modulo this number.
  int64_t period = 1;
};

struct AxisEffect {
  Reach reach;
  // Where the axis lies in each output; the last entry also stands for all later outputs. Empty if the
  // outputs do not depend on the input's values.
  std::vector<AxisPlace> outputs = {};
  // Set by an op that can compute any interval of its outputs along the axis: see Node::sliding_axis.
  std::optional<SlidingWindow> window = {};
};

// Called after the shape rule. If the input is one of Op::size_inputs, `place` is the element that holds the
// axis's size.
using AxisRule = AxisEffect (*)(InferenceContext& context, size_t input, const AxisPlace& place);

// Sets ValueInfo::followed and is_mixed for a node's outputs, once its shape rule has run. The size of the
// followed axis must be the only named size.
void follow_axis(InferenceContext& context, const Dim& size);

}  // namespace rondel::graph
