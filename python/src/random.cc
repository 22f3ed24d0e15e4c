// The generator behind rondel.random.Generator.
#include "rondel/random.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "rondel/internal/arguments.h"

namespace rondel::python {
namespace {

using namespace nb::literals;

template <class Distribution, class... Parameters>
void bind_distribution(nb::module_& module, const char* name) {
  nb::class_<Distribution>(module, name).def(nb::init<Parameters...>());
}

}  // namespace

void bind_random(nb::module_& module) {
  bind_distribution<Uniform, double, double>(module, "Uniform");
  bind_distribution<Normal, double, double>(module, "Normal");
  bind_distribution<LogNormal, double, double>(module, "LogNormal");
  bind_distribution<Cauchy, double, double>(module, "Cauchy");
  bind_distribution<Exponential, double>(module, "Exponential");
  bind_distribution<Geometric, double>(module, "Geometric");
  bind_distribution<Bernoulli, double>(module, "Bernoulli");
  bind_distribution<BernoulliEach, Tensor>(module, "BernoulliEach");
  bind_distribution<Integers, int64_t, int64_t>(module, "Integers");
  bind_distribution<Permutation>(module, "Permutation");
  bind_distribution<RandomBits>(module, "RandomBits");

  module.def("cuda_blocks_of", cuda_blocks_of);
  module.def("natural_dtype",
             [](const Distribution& distribution) { return to_string(natural_dtype(distribution)); });
  module.def(
      "rrelu_gradient", [](const Tensor& dy, const Tensor& noise) { return rrelu_gradient(dy, noise); },
      WithoutGil());

  nb::class_<Generator>(module, "Generator")
      .def("__init__",
           [](Generator* self, uint64_t seed, uint64_t offset, int cuda_blocks, int threads) {
             new (self) Generator(seed, offset, {cuda_blocks, {threads}});
           })
      .def("state", [](const Generator& self) { return std::tuple(self.state().seed, self.state().offset); })
      .def("set_state",
           [](Generator& self, uint64_t seed, uint64_t offset) {
             self.set_state({seed, offset});
           })
      .def("save", [](const Generator& self) { return nb::bytes(self.save().data(), self.save().size()); })
      .def("load",
           [](Generator& self, const nb::bytes& saved) {
             self.load({static_cast<const std::byte*>(saved.data()), saved.size()});
           })
      .def("skip", &Generator::skip)
      .def("fold_in", &Generator::fold_in)
      .def("split", &Generator::split)
      .def("fill", &Generator::fill, WithoutGil())
      .def(
          "dropout",
          [](Generator& self, const Tensor& x, double p, const Tensor& y, const std::optional<Tensor>& keep) {
            self.set_state(dropout(self.state(), x, p, y, keep.value_or(Tensor()), self.options()));
          },
          "x"_a, "p"_a, "y"_a, "keep"_a.none(), WithoutGil())
      .def(
          "rrelu",
          [](Generator& self, const Tensor& x, const Uniform& slopes, const Tensor& y, const Tensor& noise) {
            self.set_state(rrelu(self.state(), x, slopes, y, noise, self.options()));
          },
          WithoutGil());

  nb::enum_<Pass>(module, "Pass").value("forward", Pass::forward).value("backward", Pass::backward);
  nb::class_<PassTracker>(module, "PassTracker")
      .def(nb::init<>())
      .def("begin", &PassTracker::begin, nb::rv_policy::reference_internal)
      .def("end", &PassTracker::end)
      .def("replay", &PassTracker::replay)
      .def("base_offset", &PassTracker::base_offset)
      .def("relative_offset", &PassTracker::relative_offset);
}

}  // namespace rondel::python
