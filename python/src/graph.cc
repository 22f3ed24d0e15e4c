// Terms and their builder, for rondel/graph.py.
#include "rondel/graph.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "attributes.h"
#include "bindings.h"

namespace rondel::python {

void bind_graph(nb::module_& module) {
  nb::class_<Term> term(module, "Term",
                        "A value in a graph. Arithmetic with terms and numbers adds nodes to it.");
  term.def(nb::init<>())
      .def("__bool__", &Term::defined)
      .def("__neg__", [](const Term& self) { return -self; })
      .def_prop_ro("_graph", &Term::graph)
      .def_prop_ro("dtype", [](const Term& self) { return to_string(self.dtype()); })
      .def_prop_ro("shape", [](const Term& self) { return nb::tuple(nb::cast(self.shape())); });
  using Operator = Term (*)(const TermOrNumber&, const TermOrNumber&);
  const std::pair<std::string, Operator> operators[] = {
      {"add__", operator+ }, {"sub__", operator- }, {"mul__", operator* }, {"truediv__", operator/ } };
  for (const auto& [name, function] : operators) {
    term.def(("__" + name).c_str(), [call = function](const Term& a, const Term& b) { return call(a, b); },
             nb::is_operator())
        .def(("__" + name).c_str(), [call = function](const Term& a, double b) { return call(a, b); },
             nb::is_operator())
        .def(("__r" + name).c_str(), [call = function](const Term& a, double b) { return call(b, a); },
             nb::is_operator());
  }

  nb::class_<GraphBuilder>(module, "GraphBuilder")
      .def(nb::init<>())
      .def("input",
           [](const GraphBuilder& self, std::string name, nb::handle dtype, std::vector<SymbolicSize> shape) {
             return self.input({std::move(name), dtype_from(dtype), std::move(shape)});
           })
      .def("constant", &GraphBuilder::constant)
      .def("add", [](const GraphBuilder& self, std::string_view op, const Terms& inputs,
                     const PlainAttributes& attributes,
                     int64_t outputs) { return self.add(op, inputs, attributes_from(attributes), outputs); })
      .def("in_scope", &GraphBuilder::in_scope)
      .def("in_range", &GraphBuilder::in_range)
      .def("in_precision",
           [](const GraphBuilder& self, std::string_view name, const std::function<void()>& body) {
             self.in_precision(parse_precision(name), body);
           })
      .def("scan", &GraphBuilder::scan)
      .def("loop", &GraphBuilder::loop)
      .def("loop_while", &GraphBuilder::loop_while)
      .def("branch", &GraphBuilder::branch)
      .def("gradients", &GraphBuilder::gradients)
      .def("tape", &GraphBuilder::tape)
      .def("model", [](const GraphBuilder& self, const NamedTerms& inputs, const NamedTerms& outputs,
                       int threads) { return bound(self.model(inputs, outputs, {threads})); });
}

}  // namespace rondel::python
