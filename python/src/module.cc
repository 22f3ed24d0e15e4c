#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "rondel/error.h"
#include "rondel/execution.h"
#include "rondel/storage.h"

namespace nb = nanobind;

NB_MODULE(_core, module) {
  const nb::exception<rondel::Error> error(module, "Error", PyExc_RuntimeError);
  error.attr("__module__") = "rondel";
  error.attr("__doc__") = "The base of every error of Rondel's own.";

  module.def("version", rondel::version);
  module.def("isa", rondel::isa, "The instruction set in use: portable, avx2, avx512 or neon.");
  module.def("available_isas", rondel::available_isas, "The values of RONDEL_ISA that this CPU can run.");
  module.def("release_memory", rondel::release_memory,
             "Frees the working memory that is kept between calls, and returns its size in bytes.");
  rondel::python::bind_rnn(module);
}
