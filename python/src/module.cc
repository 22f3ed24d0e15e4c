// The extension module rondel._core: its exceptions, its process-wide functions, and the calls that bind the
// rest.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "bindings.h"
#include "rondel/error.h"
#include "rondel/execution.h"
#include "rondel/internal/arguments.h"

namespace rondel::python {
namespace {

PyObject* index_error = nullptr;
PyObject* buffer_error = nullptr;

// Raises an Error as rondel.Error. Its message may quote a path or a file's bytes, which need not be UTF-8.
void translate(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Cancelled&) {
    // A signal handler has raised, and its exception is still set.
  } catch (const Error& error) {
    const auto size = static_cast<Py_ssize_t>(std::strlen(error.what()));
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(error.what(), size, "backslashreplace"));
    PyErr_SetObject(static_cast<PyObject*>(type), message.ptr());
  }
}

void bind_errors(nb::module_& module) {
  PyObject* const error = PyErr_NewExceptionWithDoc(
      "rondel.Error", "The base of every error of Rondel's own.", PyExc_RuntimeError, nullptr);
  module.attr("Error") = nb::handle(error);
  const auto also = [&](nb::handle builtin, const std::string& name) {
    PyObject* const both = PyErr_NewException(("rondel._core." + name).c_str(),
                                              nb::make_tuple(nb::handle(error), builtin).ptr(), nullptr);
    module.attr(name.c_str()) = nb::handle(both);
    return both;
  };
  index_error = also(PyExc_IndexError, "IndexError");
  buffer_error = also(PyExc_BufferError, "BufferError");
  nb::register_exception_translator(translate, error);
}

}  // namespace

void fail_index(const std::string& message) {
  PyErr_SetString(index_error, message.c_str());
  throw nb::python_error();
}

void set_buffer_error(const char* message) { PyErr_SetString(buffer_error, message); }

DType dtype_from(nb::handle name) {
  const bool is_class = PyType_Check(name.ptr());  // as numpy.float32 is
  return parse_dtype(nb::str(is_class ? nb::object(name.attr("__name__")) : nb::borrow(name)).c_str());
}

std::optional<Precision> precision_from(nb::handle name) {
  return parse_optional_precision(name.is_none() ? nullptr : nb::str(name).c_str());
}

Device device_from(nb::handle name) { return parse_device(nb::str(name).c_str()); }

}  // namespace rondel::python

NB_MODULE(_core, module) {
  using namespace rondel;
  // Objects that are still alive when Python exits, as a daemon thread's are, would be reported as leaks.
  nanobind::set_leak_warnings(false);
  python::bind_errors(module);
  module.def("version", version);
  module.def(
      "default_precision", [] { return to_string(default_precision()); },
      "What models and frozen layers inherit; at first ieee.");
  module.def(
      "set_default_precision",
      [](nanobind::handle name) {
        set_default_precision(python::precision_from(name).value_or(Precision::ieee));
      },
      nanobind::arg("precision").none(),
      "For models and frozen layers that have none of their own. Training is always in float32.");
  module.def("precision_name", [](std::string_view name) { return to_string(parse_precision(name)); });
  module.def("isa", isa, "The instruction set in use: portable, avx2, avx512 or neon.");
  module.def("available_isas", available_isas, "The values of RONDEL_ISA that this CPU can run.");
  module.def("release_memory", release_memory,
             "Frees the working memory that is kept between calls, and returns its size in bytes.");
  module.def("cuda_unavailable_reason", cuda_unavailable_reason);
  module.def("cuda_device_count", cuda_device_count);
  module.def("cuda_device_info", [](nanobind::handle device) {
    const CudaDeviceInfo info = cuda_device_info(python::device_from(device));
    return std::tuple(info.name, info.cuda_blocks);
  });
  module.def("cuda_synchronize", [](nanobind::handle name, uintptr_t stream) {
    const Device device = python::device_from(name);
    const python::Unlocked unlocked;
    cuda_synchronize(device, python::from_address(stream));
  });
  python::bind_storage(module);
  python::bind_tensor(module);
  python::bind_random(module);
  python::bind_io(module);
  python::bind_model(module);
  python::bind_rnn(module);
  python::bind_rnn_step(module);
  python::bind_graph(module);
  python::bind_training(module);
  python::bind_trace(module);
}
