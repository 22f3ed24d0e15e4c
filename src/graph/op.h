// The definition of an op: a shape rule, which infers its outputs' dtypes and shapes; a lowering, which turns
// it into steps; an axis rule, which says which axes it mixes values along; and optionally a gradient.
// docs/extending.md shows how to add one.
//
// The shape rule runs on named sizes when a model is loaded, and again on plan::Sizes before each lowering.
// It makes every check, so the lowering can trust the shapes.
#pragma once

#include "base/build_options.h"
#include "base/fail.h"
#include "graph/axes.h"
#include "graph/dim.h"
#include "graph/graph.h"
#include "plan/operations.h"

namespace rondel::graph {

// What is known about a value without running anything.
struct ValueInfo {
  std::optional<Dims> shape = {};  // if absent, nothing is known
  DType dtype = DType::float32;
  const Tensor* constant = nullptr;  // the contents, if the value is a constant
  std::optional<Dims> sizes = {};    // the contents, if they are a few integers computed from shapes
  // Only while one axis is followed through the graph: where it lies in this value, and whether the value
  // depends on more than one position along it, or on its size.
  std::optional<AxisPlace> followed = {};
  bool is_mixed = false;

  // The same, but for the contents.
  ValueInfo without_contents() const { return {shape, dtype, nullptr, {}, followed, is_mixed || sizes}; }
};

using ValueInfos = std::vector<ValueInfo>;

// Thrown to end a shape rule that needs a shape or contents that are not known yet. This is not an error: the
// node's outputs become unknown too.
struct Unknown {};

// What a shape rule is given: a node, and what is known of its inputs. The rule calls `set` for each output.
class InferenceContext {
 public:
  InferenceContext(const Node& of, ValueInfos known)
      : node(of), inputs(std::move(known)), outputs(of.outputs.size()) {}
  virtual ~InferenceContext() = default;

  // Whether the node has an optional input, and whether it asks for an optional output.
  bool has(size_t input) const { return input < node.inputs.size() && node.inputs[input] != kAbsent; }
  bool wants(size_t output) const { return output < node.outputs.size() && node.outputs[output] != kAbsent; }
  // Throws an Error if the input is left out, and Unknown if its shape is not known.
  const Dims& shape(size_t input) const;
  // Also throws unless the input has `rank` axes.
  const Dims& shape(size_t input, int64_t rank) const;
  int64_t rank(size_t input) const { return std::ssize(shape(input)); }
  // The size of one axis. Returns Dim::unknown(), and does not throw, if the input's shape is not known or
  // lacks the axis.
  Dim size_along(size_t input, int64_t axis) const;
  DType dtype(size_t input) const { return inputs[input].dtype; }

  // The contents of an input, such as Reshape's shape. Each of these throws Unknown if they are not known.
  // A plan serves other values of `sizes` and `real_codes`, but each new value of the last two needs a new
  // plan.
  Dims sizes(size_t input);              // integers, which may be symbolic
  plan::Sizes real_codes(size_t input);  // numbers of any dtype, as plan::code_of gives them
  std::vector<int64_t> integers(size_t input);
  std::vector<double> reals(size_t input);

  // The node's attributes. One that is left out gives `otherwise`, an empty text or an empty list; `integer`
  // without a default throws.
  bool has(std::string_view name) const { return node.attributes.contains(name); }
  int64_t integer(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t otherwise) const;
  double real(std::string_view name, double otherwise) const;
  std::string text(std::string_view name) const;
  // The index of a text attribute's value among `choices`. The first choice is the default.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  template <class T>
  std::vector<T> list(std::string_view name) const;

  // Sets an output's dtype and shape. Does nothing if the node has no such output.
  void set(size_t output, DType dtype, Dims shape);
  // Requires two sizes to be equal, and returns the better known of them. Unequal numbers throw, and symbolic
  // sizes are recorded as a constraint. `what` names the two sizes in the error.
  Dim same(const Dim& a, const Dim& b, const char* what);
  // Requires `size >= least`: checks a number, and records a constraint on a symbolic size.
  void need_at_least(const Dim& size, int64_t least, const char* what);
  // Throws unless the listed inputs, apart from any that are left out, have the same dtype.
  void need_one_dtype(std::initializer_list<size_t> among) const;
  // The shape that `a` and `b` broadcast to, as in NumPy. Throws if there is none.
  Dims broadcast(const Dims& a, const Dims& b);
  // Throws unless `from` can be broadcast to `to`.
  void need_broadcast(const Dims& from, const Dims& to);

  // Infers the outputs of a nested graph, at load only. Empty if the graph cannot run on these arguments.
  virtual std::optional<ValueInfos> infer(const Graph& /*graph*/, const ValueInfos& /*arguments*/) {
    return {};
  }

  const Node& node;
  ValueInfos inputs;
  ValueInfos outputs;

 protected:
  // Records a constraint between symbolic sizes.
  virtual void note(const Dim& /*a*/, const char* /*relation*/, const Dim& /*b*/) {}
  // An input's elements, each as plan::encoded gives it.
  virtual plan::Sizes contents(size_t input);

 private:
  // As `contents`, but refuses more than kMaxValues of them, and with `are_integers` any floats.
  plan::Sizes few_contents(size_t input, bool are_integers);
};

// Throws unless `axis` is from -rank to rank - 1. Returns it counted from the front.
int64_t checked_axis(int64_t axis, int64_t rank);
// Applies checked_axis to each of a list, and throws if an axis is listed twice.
plan::Axes checked_axes(std::vector<int64_t> axes, int64_t rank);
// The distinct axes of a list, each as from checked_axis, in ascending order.
plan::Axes distinct_axes(std::vector<int64_t> axes, int64_t rank);

class Lowerer;

// How a node runs its nested graphs, for when that cannot be part of one plan.
struct ControlFlow {
  bool is_branch =
      false;  // its one argument is the condition. A loop's are as in plan::Repetition, in order.
  size_t carried = 0;
  size_t sequences = 0;
  size_t results = 0;
  // If set, the body takes the iteration's number first, and the first carried value is the condition.
  bool is_conditional = false;
};

// What a lowering is given: a node, and its inputs as plan::Values.
class LoweringContext : public InferenceContext {
 public:
  LoweringContext(const Node& of, plan::Values arguments, plan::Builder& in, Lowerer* lowerer);

  // An input. One that is left out is an absent Value, which converts to false.
  const plan::Value& operator[](size_t input) const;
  // The shape that the shape rule gave an output.
  plan::Sizes output_shape(size_t output = 0) const;
  // Lowers a nested graph, and returns its outputs.
  plan::Values lower(const Graph& graph, const plan::Values& arguments);
  // The results of a branch or a loop, from `in_plan`. If that throws plan::NeedsRun, the plan ends here, and
  // the runtime runs `flow` on the arguments. The next plan lowers the node again, and gets its results from
  // here.
  plan::Values control(const ControlFlow& flow, const plan::Values& arguments,
                       const std::function<plan::Values()>& in_plan);

  // Runs the op's shape rule, unless the node has nested graphs, and then its lowering. Returns the outputs.
  plan::Values run();

  plan::Builder& builder;
  plan::Values given;  // the inputs

 private:
  plan::Sizes contents(size_t input) override { return plan::contents_of(given[input]); }

  Lowerer* lowerer_;
};

// What a gradient rule is given: the forward node's inputs and outputs, and the gradients of the outputs.
struct Backprop {
  LoweringContext& context;  // of the forward node, whose shape rule has run
  // The forward node's outputs, and their gradients. If the op has several outputs, some may be absent.
  plan::Values y;
  plan::Values dy;
  const InferenceContext& own;  // of the gradient node itself

  // An input of the forward node.
  const plan::Value& operator[](size_t input) const { return context[input]; }
  // Whether the gradient of that input is asked for.
  bool wants(size_t input) const { return own.wants(input); }
};

// Returns the gradient of each input. For an input that was broadcast, the gradient may keep the broadcast
// shape; the caller sums it down. Unused steps are dropped, so a rule may ignore `wants`.
using GradientFunction = plan::Values (*)(const Backprop& back);

// A GradientFunction, or null. The runtime forgets it when compiling, so that the linker drops its code.
struct GradientRule {
  template <std::convertible_to<GradientFunction> Function>
  constexpr GradientRule(Function given) : function(kIsRuntimeOnly ? nullptr : GradientFunction{given}) {}
  constexpr operator GradientFunction() const { return function; }

  GradientFunction function;
};

// For Op::inputs and Op::outputs: no upper limit.
inline constexpr int64_t kAnyNumber = kMaxValues;

// How a matmul reads an input of weights, which decides whether they can be stored in low precision.
struct WeightLayout {
  int64_t summed_axis;
  int64_t size;  // the fewest weights that one of the op's matmuls takes from it

  friend bool operator==(const WeightLayout&, const WeightLayout&) = default;
};

// How a node carries state along a sequence.
struct Recurrence {
  Dim steps;  // the length of the sequence
  // Groups of indices into the node's inputs, which hold the initial state. A stream must carry at least one
  // input of each group for the node to go on where it left off.
  std::vector<std::vector<size_t>> states;
  size_t final_state;                  // the index of the output that holds the last state
  bool looks_ahead = false;            // it also runs backwards, which no carried state can make up for
  std::optional<size_t> lengths = {};  // the index of the input that may give each sequence's length
};

// One entry in the table of ops. Fill it by field name; only the first five fields are required.
struct Op {
  std::string_view name;
  Interval inputs;                           // the fewest and the most that a node may have
  void (*infer)(InferenceContext& context);  // the shape rule
  // The lowering, which returns the outputs. An output that the node does not want may be absent.
  plan::Values (*lower)(LoweringContext& context);
  AxisRule along;
  std::string_view attributes = {};  // the names that are allowed, separated by spaces
  int64_t outputs = 1;               // the most that a node may have
  int64_t graphs = 0;                // the number of nested graphs
  // These two let symbolic sizes (ValueInfo::sizes) pass through the op at load. `moves` is a bit mask of the
  // inputs whose elements the op only rearranges, as Concat does. `on_sizes` is a binary op's formula.
  uint32_t moves = 0;
  Dim (*on_sizes)(const Dim& a, const Dim& b) = nullptr;
  // A bit mask of the inputs that only give the sizes of the outputs, as Reshape's shape does.
  uint32_t size_inputs = 0;
  // Set if the op's work can far outgrow its inputs, so that it is never constant-folded at load.
  bool is_costly = false;
  // Set if the lowering wants float16 and bfloat16 inputs as they are stored. Other ops that compute get
  // float32.
  bool reads_half = false;
  // For an op with up to kAnyNumber inputs, a bit mask of the inputs that may be left out; the last bit also
  // covers all later inputs. In any other op, the inputs past the fewest may be left out.
  uint64_t optional = 0;
  GradientRule gradient = nullptr;  // null if the op has no gradient
  int64_t tape = -1;                // the index of an output that only the gradient reads, or -1
  const Op* forward = nullptr;      // in a gradient op, the op that it differentiates
  // Set for ops whose matmuls may run in fp16, bf16 or int8. Returns the layout of an input of this shape if
  // the lowering packs all of it in low precision. The context knows only the inputs that are constants.
  std::optional<WeightLayout> (*weights)(const InferenceContext& context, size_t input,
                                         const Shape& shape) = nullptr;
  // Set for ops that can carry state along a sequence. It must cope with inputs whose shapes are unknown.
  std::optional<Recurrence> (*recurrence)(InferenceContext& context) = nullptr;
  bool is_always_kept = false;  // set if a node must stay even when nothing reads its outputs

  constexpr Op with_gradient(GradientRule rule) const {
    Op op = *this;
    op.gradient = rule;
    return op;
  }
};

}  // namespace rondel::graph
