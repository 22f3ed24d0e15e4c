// The parts of the extension module rondel._core. Its interface is declared in rondel/_core.pyi.
#pragma once

#include <nanobind/nanobind.h>

namespace rondel::python {

void bind_rnn(nanobind::module_& module);

}  // namespace rondel::python
