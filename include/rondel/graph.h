// Building a graph op by op, and its gradients. Ops have ONNX's names, inputs and attributes; docs/format.md
// has Rondel's own. Each is checked as it is added.
//
//   rondel::GraphBuilder graph;
//   const rondel::Term x = graph.input({"x", rondel::DType::float32, {{"batch", 8}}});
//   const rondel::Model model = graph.model({{"x", x}}, {{"y", x * apply_op("Sigmoid", {x})}});
#pragma once

#include "rondel/model.h"

namespace rondel {

// The value of a node's attribute: an integer, a real number, a string, or a list of one of these.
struct Attribute : std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                                std::vector<std::string>> {
  using variant::variant;
  Attribute() = default;
  // Copies by assignment, because in libstdc++ 12 a variant's copy constructor crashes if memory runs out.
  Attribute(const Attribute& other) : variant() { *this = other; }  // NOLINT(bugprone-copy-constructor-init)
  Attribute(Attribute&&) = default;
  Attribute& operator=(const Attribute&) = default;
  Attribute& operator=(Attribute&&) = default;
};
// A node's attributes, by name.
using Attributes = ByName<Attribute>;

class GraphBuilder;

// A value in a graph that is being built. A default-constructed Term stands for an input that is left out.
class RONDEL_API Term {
 public:
  Term() = default;

  // False for a default-constructed Term.
  bool defined() const { return graph_ != nullptr; }
  // The builder of the graph that this term belongs to.
  GraphBuilder graph() const;
  // The element type. Throws if shape inference could not tell it.
  DType dtype() const;
  // The size of each axis. Throws if the shape depends on the data.
  std::vector<SymbolicSize> shape() const;
  // The number of axes. Throws if the shape depends on the data.
  int64_t rank() const { return std::ssize(shape()); }
  // The size of one axis; a negative axis counts from the end. Throws if the size is symbolic.
  int64_t size(int64_t axis) const;

 private:
  friend struct GraphBuilderState;
  std::shared_ptr<struct GraphBuilderState> graph_;
  int64_t id_ = -1;
};

using Terms = std::vector<Term>;
// Terms with names, in order: the inputs or the outputs of a model.
using NamedTerms = std::vector<std::pair<std::string, Term>>;

// Builds a graph node by node. It is a handle: copies share the graph. Not for two threads at once.
class RONDEL_API GraphBuilder {
 public:
  GraphBuilder();

  // Adds an input with the port's dtype and shape.
  Term input(const Port& port) const;
  // Adds a constant that holds a copy of the tensor.
  Term constant(const Tensor& tensor, std::string name = {}) const;
  // Adds a scalar constant.
  Term number(double value, DType dtype = DType::float32) const;
  // Adds an int64 constant with one axis, such as a shape or a list of axes.
  Term integers(const std::vector<int64_t>& values) const;

  // Adds a node, and returns the first `outputs` of its outputs.
  Terms add(std::string_view op, const Terms& inputs, const Attributes& attributes = {},
            int64_t outputs = 1) const;

  // One step of a scan. It takes the state and a frame of each sequence, and returns the next state and then
  // any outputs. It may use any other term of the graph, and is called once.
  using ScanStep = std::function<Terms(const Terms& state, const Terms& frames)>;
  // Adds a loop along the first axis of `sequences`, from the end if `reverse`. Returns the last state, and
  // then each output with the steps along a new first axis.
  Terms scan(const Terms& state, const Terms& sequences, const ScanStep& step, bool reverse = false) const;
  // A scan of `trips` steps, which is an int64 scalar. The one frame is the number of the step.
  Terms loop(const Terms& state, const Term& trips, const ScanStep& step) const;
  // Adds a loop that runs if `condition`, a bool scalar, is true. `step` takes the state, and returns whether
  // to go on and then the next state. Returns the last state.
  Terms loop_while(const Term& condition, const Terms& state,
                   const std::function<Terms(const Terms& state)>& step) const;
  // Adds a branch, and returns the results of the side that is taken. The nodes that a side adds run only
  // then.
  Terms branch(const Term& condition, const std::function<Terms()>& if_true,
               const std::function<Terms()>& if_false) const;

  // Calls `body`, and puts the nodes that it adds in a layer of this name. Scopes nest, as in "encoder/lstm".
  void in_scope(std::string_view name, const std::function<void()>& body) const;
  // Calls `body`, and has the nodes that it adds run in the profiling range "NAME forward". Their gradients
  // run in "NAME backprop". The colours are as for TraceRange.
  void in_range(std::string_view name, int forward_color, int backprop_color,
                const std::function<void()>& body) const;

  // Calls `body`, and gives the nodes that it adds this precision, whatever the model's is.
  void in_precision(Precision precision, const std::function<void()>& body) const;

  // Adds the nodes of a backward pass, and returns the gradient of each of `sources`. `upstream` has the
  // gradient of each of `outputs`.
  Terms gradients(const Terms& outputs, const Terms& upstream, const Terms& sources) const;

  // The values that scans store for the gradients that have been added. To run the backward pass apart, make
  // them outputs of one model and inputs of another.
  Terms tape() const;

  // Makes a model of all the nodes that `outputs` need. Any term may be one of `inputs`, which cuts off the
  // nodes that computed it.
  Model model(const NamedTerms& inputs, const NamedTerms& outputs, const ModelOptions& options = {}) const;

 private:
  friend struct GraphBuilderState;
  friend class Term;
  explicit GraphBuilder(std::shared_ptr<struct GraphBuilderState> state) : state_(std::move(state)) {}

  std::shared_ptr<struct GraphBuilderState> state_;
};

// Adds a node to the graph that `inputs` belong to, and returns its first output.
RONDEL_API Term apply_op(std::string_view op, const Terms& inputs, const Attributes& attributes = {});

// An operand of the arithmetic operators: a term, or a number that takes the dtype of the other operand.
struct TermOrNumber {
  TermOrNumber(Term value) : term(std::move(value)) {}
  TermOrNumber(double value) : number(value) {}

  Term term;
  double number = 0;
};

RONDEL_API Term operator+(const TermOrNumber& a, const TermOrNumber& b);
RONDEL_API Term operator-(const TermOrNumber& a, const TermOrNumber& b);
RONDEL_API Term operator*(const TermOrNumber& a, const TermOrNumber& b);
RONDEL_API Term operator/(const TermOrNumber& a, const TermOrNumber& b);
RONDEL_API Term operator-(const Term& x);

}  // namespace rondel
