// What an op is: a rule for its outputs' shapes, and a way to turn it into steps.
//
// The rule runs on symbolic sizes at load, and again on numbers before each lowering. It makes every check,
// so lowering can trust the shapes.
#pragma once

#include "base/fail.h"
#include "graph/dim.h"
#include "graph/graph.h"
#include "plan/operations.h"

namespace rondel::graph {

// What is known about a value without running anything.
struct Fact {
  std::optional<Dims> shape = {};  // if absent, nothing is known
  DType dtype = DType::float32;
  const Tensor* constant = nullptr;
  std::optional<Dims> sizes = {};  // the values of a few integers that come from shapes
};

using Facts = std::vector<Fact>;

// Ends a rule that needs more than is known. Its outputs are then unknown too.
struct Unknown {};

// A node, as its op's rule sees it.
class Site {
 public:
  Site(const Node& of, Facts known) : node(of), inputs(std::move(known)), outputs(of.outputs.size()) {}
  virtual ~Site() = default;

  bool has(size_t input) const { return input < node.inputs.size() && node.inputs[input] != kAbsent; }
  bool wants(size_t output) const { return output < node.outputs.size() && node.outputs[output] != kAbsent; }
  const Dims& shape(size_t input) const;
  // Throws unless it has that many axes.
  const Dims& shape(size_t input, int64_t rank) const;
  int64_t rank(size_t input) const { return std::ssize(shape(input)); }
  DType dtype(size_t input) const { return inputs[input].dtype; }

  // An input's values.
  virtual Tensor values(size_t input);
  Dims sizes(size_t input);
  std::vector<int64_t> integers(size_t input);
  std::vector<double> reals(size_t input);
  Tensor few_values(size_t input);

  // Attributes. A list that is left out is empty.
  bool has(std::string_view name) const { return node.attributes.contains(name); }
  int64_t integer(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t otherwise) const;
  double real(std::string_view name, double otherwise) const;
  std::string text(std::string_view name) const;
  // The position of its text among `choices`, of which the first is the default.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  template <class T>
  std::vector<T> list(std::string_view name) const;

  void set(size_t output, DType dtype, Dims shape);
  // The size that both must be. `what` names them for the error.
  Dim same(const Dim& a, const Dim& b, const char* what);
  void need_at_least(const Dim& size, int64_t least, const char* what);
  void need_one_dtype(std::initializer_list<size_t> among) const;
  Dims broadcast(const Dims& a, const Dims& b);
  // Throws unless `from` can be broadcast to `to`.
  void need_broadcast(const Dims& from, const Dims& to);

  // For ops with nested graphs, at load only. Empty if the graph cannot run on these.
  virtual std::optional<Facts> infer(const Graph& /*graph*/, const Facts& /*arguments*/) { return {}; }

  const Node& node;
  Facts inputs;
  Facts outputs;

 protected:
  virtual void note(const Dim& /*a*/, const char* /*relation*/, const Dim& /*b*/) {}
};

// From -rank to rank - 1, counted from the front.
int64_t checked_axis(int64_t axis, int64_t rank);
// The same for a list, in which none may repeat.
plan::Axes checked_axes(std::vector<int64_t> axes, int64_t rank);

class Lowerer;

// A node whose inputs are values of a builder.
class Lowering : public Site {
 public:
  Lowering(const Node& of, plan::Values arguments, plan::Builder& in, Lowerer* lowerer);

  // Absent if it is left out.
  const plan::Value& operator[](size_t input) const;
  Tensor values(size_t input) override { return builder.known(given[input]); }
  Shape output_shape(size_t output = 0) const;
  plan::Values lower(const Graph& graph, const plan::Values& arguments);

  // Runs the op's rule, and then its lowering.
  plan::Values run();

  plan::Builder& builder;
  plan::Values given;

 private:
  Lowerer* lowerer_;
};

// What an op's gradient is made from.
struct Backprop {
  Lowering& site;  // of the forward node, whose rule has run
  plan::Values y;  // its outputs, and their gradients. Of an op with several, some may be absent.
  plan::Values dy;
  const Site& own;  // of the gradient's node

  const plan::Value& operator[](size_t input) const { return site[input]; }
  bool wants(size_t input) const { return own.wants(input); }
};

// Returns the gradient of each input, which may still be as large as the input is broadcast. Steps that
// nobody needs are dropped, so a rule may ignore `wants`.
using GradientRule = plan::Values (*)(const Backprop& back);

inline constexpr int64_t kAnyNumber = kMaxValues;

struct WeightLayout {
  int64_t summed_axis;
  int64_t size;

  friend bool operator==(const WeightLayout&, const WeightLayout&) = default;
};

struct Op {
  std::string_view name;
  Range inputs;  // the fewest and the most
  void (*infer)(Site& site);
  // Returns the outputs. Those that nobody wants may be absent.
  plan::Values (*lower)(Lowering& site);
  std::string_view attributes = {};  // their names, with spaces between
  int64_t outputs = 1;               // the most
  int64_t graphs = 0;
  // How sizes pass through it at load: as the inputs in this mask, which it only rearranges, or by a formula.
  uint32_t moves = 0;
  Dim (*on_sizes)(const Dim& a, const Dim& b) = nullptr;
  bool is_costly = false;  // its work can far outgrow its inputs, so it never runs at load
  uint64_t optional =
      0;  // with any number of inputs, those that may be left out; the last bit is for all the rest
  GradientRule gradient = nullptr;
  int64_t tape = -1;            // an output that is only for the gradient
  const Op* forward = nullptr;  // of which this op is the gradient
  // Set if its products follow the precision. If an input of this shape is a matrix of weights, or several,
  // it returns the axis that is summed and the size of each.
  std::optional<WeightLayout> (*weights)(const Site& site, size_t input, const Shape& shape) = nullptr;

  constexpr Op with(GradientRule rule) const {
    Op op = *this;
    op.gradient = rule;
    return op;
  }
};

}  // namespace rondel::graph
