// The ops that ONNX's sequences need beyond those of tensors. A graph holds a sequence as one tensor, with
// its items along a new first axis, so they must all have the same shape. io/onnx/sequences.cc makes these
// nodes.
#include <numeric>

#include "ops/common.h"

namespace rondel::ops {
namespace {

// The axis of an item, or with `new_axis` the place of a new one.
int64_t joined_axis(InferenceContext& context) {
  if (context.shape(0) == Dims{0}) fail("the sequence is empty");
  return checked_axis(context.integer("axis"),
                      context.rank(0) - (context.integer("new_axis", 0) != 0 ? 0 : 1));
}

void infer_join(InferenceContext& context) {
  const int64_t axis = joined_axis(context);
  Dims shape(context.shape(0).begin() + 1, context.shape(0).end());
  if (context.integer("new_axis", 0) != 0) shape.insert(shape.begin() + axis, 1);
  shape[axis] = shape[axis] * context.shape(0)[0];
  context.set(0, context.dtype(0), shape);
}

Values lower_join(LoweringContext& context) {
  return {reshaped(moved_axis(context[0], 0, joined_axis(context)), context.output_shape())};
}

AxisEffect join_along(InferenceContext& context, size_t /*input*/, const AxisPlace& place) {
  const int64_t axis = joined_axis(context);
  const bool is_shifted = context.integer("new_axis", 0) != 0 && place.axis > axis;
  return apart_if(place.axis > 0, place.moved_to(place.axis - (is_shifted ? 0 : 1)));
}

// How SplitToSequence cuts an axis: into pieces of the listed sizes, or of one size and then the rest.
struct Pieces {
  int64_t axis;
  Dims sizes;
  bool is_listed;
  bool drops_axis;  // as in ONNX Runtime also for a given size of 1, which is how PyTorch exports unbind
  Dim total;
  Dim count;

  explicit Pieces(InferenceContext& context)
      : axis(checked_axis(context.integer("axis", 0), context.rank(0))),
        sizes(context.has(1) ? context.sizes(1) : Dims{1}),
        is_listed(context.has(1) && context.rank(1) > 0),
        drops_axis(!is_listed && sizes == Dims{1} && context.integer("keepdims", 1) == 0),
        total(context.shape(0)[axis]) {
    Dim sum = 0;
    for (const Dim& size : sizes) {
      context.need_at_least(size, is_listed ? 0 : 1, "the size of a piece");
      sum = sum + size;
    }
    if (is_listed) context.same(sum, total, "the pieces together and the axis");
    count = is_listed ? Dim(std::ssize(sizes)) : (total + sizes[0] - 1) / sizes[0];
  }

  // Where the piece at the index in input 2 begins, and its size.
  std::pair<Dim, Dim> picked(InferenceContext& context) const {
    need_one_value(context, 2);
    Dim index = context.sizes(2)[0];
    if (!index.is_number()) throw Unknown();
    if (index.number() < 0) index = index + count;
    context.need_at_least(min(index, count - 1 - index), 0,
                          "the distance of the position from the ends of the sequence");
    if (!is_listed) return {index * sizes[0], min(sizes[0], total - index * sizes[0])};
    const int64_t k = index.number().fixed();
    return {std::accumulate(sizes.begin(), sizes.begin() + k, Dim(0)), sizes[k]};
  }
};

// With a position in input 2 the result is that piece, and otherwise all of them.
void infer_pieces(InferenceContext& context) {
  const Pieces pieces(context);
  Dims shape = context.shape(0);
  if (context.has(2)) {
    shape[pieces.axis] = pieces.picked(context).second;
  } else {
    shape[pieces.axis] = pieces.sizes.empty() ? 0 : pieces.sizes[0];
    const char* const what = "sizes of the items of a sequence";
    for (const Dim& size : pieces.sizes) context.same(size, shape[pieces.axis], what);
    context.same(shape[pieces.axis] * pieces.count, pieces.total, what);
  }
  if (pieces.drops_axis) shape.erase(shape.begin() + pieces.axis);
  if (!context.has(2)) shape.insert(shape.begin(), pieces.count);
  context.set(0, context.dtype(0), shape);
}

Values lower_pieces(LoweringContext& context) {
  const Pieces pieces(context);
  if (context.has(2)) {
    const auto [begin, size] = pieces.picked(context);
    return {reshaped(sliced(context[0], pieces.axis, begin.number(), size.number()), context.output_shape())};
  }
  Sizes shape = context[0].shape;
  shape[pieces.axis] = pieces.sizes.empty() ? 0 : pieces.sizes[0].number();
  shape.insert(shape.begin() + pieces.axis, pieces.count.number());
  return {reshaped(moved_axis(reshaped(context[0], shape), pieces.axis, 0), context.output_shape())};
}

AxisEffect pieces_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  const Pieces pieces(context);
  const int64_t shift = (context.has(2) ? 0 : 1) - (pieces.drops_axis && place.axis > pieces.axis ? 1 : 0);
  return apart_if(input == 0 && place.axis != pieces.axis, place.moved_to(place.axis + shift));
}

constexpr Op kSequenceOps[] = {{.name = "rondel.Join",
                                .inputs = {1, 1},
                                .infer = infer_join,
                                .lower = lower_join,
                                .along = join_along,
                                .attributes = "axis new_axis"},
                               {.name = "rondel.Pieces",
                                .inputs = {1, 3},
                                .infer = infer_pieces,
                                .lower = lower_pieces,
                                .along = pieces_along,
                                .attributes = "axis keepdims"}};

}  // namespace

Ops sequence_ops() { return kSequenceOps; }

}  // namespace rondel::ops
