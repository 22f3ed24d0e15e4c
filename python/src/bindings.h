// The parts of the extension module rondel._core. Its interface is declared in rondel/_core.pyi.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "gil.h"
#include "rondel/model.h"

namespace rondel::python {

namespace nb = nanobind;

void bind_storage(nb::module_& module);
void bind_tensor(nb::module_& module);
void bind_random(nb::module_& module);
void bind_elements(nb::module_& module, nb::class_<Tensor>& type);
void bind_io(nb::module_& module);
void bind_model(nb::module_& module);
void bind_rnn(nb::module_& module);
void bind_rnn_step(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_training(nb::module_& module);
void bind_trace(nb::module_& module);

// The options of a call from PyTorch, whose thread count this is.
RunOptions inside_torch(int threads);

// Wraps a model as a _core.Model.
nb::object bound(const Model& model);
// Decodes bytes as a str, with escapes for any that are not UTF-8. Names and metadata come from files, and
// may hold such bytes.
nb::object text_of(const std::string& bytes);

// Parse a name, or the object that NumPy or PyTorch has for a dtype or a device.
DType dtype_from(nb::handle name);
Device device_from(nb::handle name);
// Parses the name of a precision; None gives nothing.
std::optional<Precision> precision_from(nb::handle name);

// The quantisation that the arguments `scale` and `zero_point` give; nothing without a scale.
std::optional<Quantization> quantization_from(std::optional<double> scale, int64_t zero_point);

// A NumPy array over the tensor's memory.
nb::object to_numpy(const Tensor& tensor);

// Raises an exception that is both a rondel.Error and an IndexError.
[[noreturn]] void fail_index(const std::string& message);
// Sets Python's error, without throwing, to one that is both a rondel.Error and a BufferError.
void set_buffer_error(const char* message);

template <class T = void>
T* from_address(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace rondel::python
