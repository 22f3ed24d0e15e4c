// The parts of the extension module rondel._core. Its interface is declared in rondel/_core.pyi.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "rondel/model.h"

namespace rondel::python {

namespace nb = nanobind;

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

void bind_storage(nb::module_& module);
void bind_tensor(nb::module_& module);
void bind_random(nb::module_& module);
void bind_elements(nb::module_& module, nb::class_<Tensor>& type);
void bind_io(nb::module_& module);
void bind_model(nb::module_& module);
void bind_rnn(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_training(nb::module_& module);
void bind_trace(nb::module_& module);

// A _core.Model.
nb::object bound(const Model& model);
// Names and metadata come from files, and need not be UTF-8.
nb::object text_of(const std::string& bytes);

// From a name, or from what NumPy or PyTorch has for one.
DType dtype_from(nb::handle name);
Device device_from(nb::handle name);
// From a name, or None.
std::optional<Precision> precision_from(nb::handle name);

std::optional<Quantization> quantization_from(std::optional<double> scale, int64_t zero_point);

// A NumPy array over the tensor's memory.
nb::object to_numpy(const Tensor& tensor);

// Raises what is both a rondel.Error and an IndexError.
[[noreturn]] void fail_index(const std::string& message);
// Sets what is both a rondel.Error and a BufferError.
void set_buffer_error(const char* message);

template <class T = void>
T* from_address(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): how frameworks give them
}

}  // namespace rondel::python
