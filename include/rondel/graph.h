// Building a graph op by op, and its gradients. Ops have ONNX's names, inputs and attributes; docs/format.md
// has Rondel's own. Each is checked as it is added.
//
//   rondel::GraphBuilder graph;
//   const rondel::Term x = graph.input({"x", rondel::DType::float32, {{"batch", 8}}});
//   const rondel::Model model = graph.model({{"x", x}}, {{"y", x * apply_op("Sigmoid", {x})}});
#pragma once

#include "rondel/model.h"

namespace rondel {

struct Attribute : std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                                std::vector<std::string>> {
  using variant::variant;
  Attribute() = default;
  // By assignment: in libstdc++ 12, a variant's copy constructor crashes if memory runs out.
  Attribute(const Attribute& other) : variant() { *this = other; }  // NOLINT(bugprone-copy-constructor-init)
  Attribute(Attribute&&) = default;
  Attribute& operator=(const Attribute&) = default;
  Attribute& operator=(Attribute&&) = default;
};
using Attributes = ByName<Attribute>;

class GraphBuilder;

// A value in a graph. A default one is an input that is left out.
class Term {
 public:
  Term() = default;

  bool defined() const { return graph_ != nullptr; }
  GraphBuilder graph() const;
  // These throw if it is not known.
  DType dtype() const;
  std::vector<SymbolicSize> shape() const;
  int64_t rank() const { return std::ssize(shape()); }
  // The axis may count from the end. Throws unless its size is a number.
  int64_t size(int64_t axis) const;

 private:
  friend struct GraphDraft;
  std::shared_ptr<struct GraphDraft> graph_;
  int64_t id_ = -1;
};

using Terms = std::vector<Term>;
using NamedTerms = std::vector<std::pair<std::string, Term>>;

// A handle: copies share the graph. Not for two threads at once.
class GraphBuilder {
 public:
  GraphBuilder();

  Term input(const Port& port) const;
  // Shares the tensor.
  Term constant(const Tensor& tensor, std::string name = {}) const;
  Term number(double value, DType dtype = DType::float32) const;
  Term integers(const std::vector<int64_t>& values) const;

  // Returns the first `outputs` outputs of a new node.
  Terms add(std::string_view op, const Terms& inputs, const Attributes& attributes = {},
            int64_t outputs = 1) const;

  // Nodes that `body` adds are in a layer of this name, or in a range. Their gradients are in the range's
  // twin.
  void in_scope(std::string_view name, const std::function<void()>& body) const;
  void in_range(std::string_view name, int forward_color, int backprop_color,
                const std::function<void()>& body) const;

  // Or have this precision, whatever the model's.
  void in_precision(Precision precision, const std::function<void()>& body) const;

  // Adds the nodes that take the gradients of `outputs` back to `sources`, and returns those.
  Terms gradients(const Terms& outputs, const Terms& upstream, const Terms& sources) const;

  // All that the outputs need. Any term may be an input, which cuts off what it was made from.
  Model model(const NamedTerms& inputs, const NamedTerms& outputs, const ModelOptions& options = {}) const;

 private:
  friend struct GraphDraft;
  friend class Term;
  explicit GraphBuilder(std::shared_ptr<struct GraphDraft> draft) : draft_(std::move(draft)) {}

  std::shared_ptr<struct GraphDraft> draft_;
};

// The first output of a new node in its inputs' graph.
Term apply_op(std::string_view op, const Terms& inputs, const Attributes& attributes = {});

// A term, or a number that takes the dtype of the term that it meets.
struct TermOrNumber {
  TermOrNumber(Term value) : term(std::move(value)) {}
  TermOrNumber(double value) : number(value) {}

  Term term;
  double number = 0;
};

Term operator+(const TermOrNumber& a, const TermOrNumber& b);
Term operator-(const TermOrNumber& a, const TermOrNumber& b);
Term operator*(const TermOrNumber& a, const TermOrNumber& b);
Term operator/(const TermOrNumber& a, const TermOrNumber& b);
Term operator-(const Term& x);

}  // namespace rondel
