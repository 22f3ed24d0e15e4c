// Recurrent layers over memory that Python owns. Tensors arrive as addresses and shapes, so nothing here
// links to a framework; the library checks the shapes.
#include "rondel/rnn.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings.h"
#include "rondel/rnn_stream.h"

namespace nb = nanobind;

namespace rondel::python {
namespace {

// The owner (which the caller's tuple keeps alive), the address, the shape, and whether it is float64.
using View = std::optional<std::tuple<nb::handle, uintptr_t, Shape, bool>>;
using Views = std::vector<View>;
using Indices = std::optional<std::vector<int64_t>>;
using Sequences = std::tuple<View, View, View>;  // x or y, then h and c
// x, h and c; lengths, batch_sizes and sorted_indices; the dropout seed.
using Inputs = std::tuple<Sequences, Indices, Indices, Indices, uint64_t>;

Tensor borrow(View& view) {
  if (!view) return {};
  auto& [owner, address, shape, is_double] = *view;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give addresses as integers
  return Tensor::borrow(reinterpret_cast<void*>(address), std::move(shape),
                        is_double ? DType::float64 : DType::float32);
}

std::vector<Tensor> borrow(Views& views) {
  std::vector<Tensor> tensors;
  tensors.reserve(views.size());
  for (View& view : views) tensors.push_back(borrow(view));
  return tensors;
}

// RnnInput, RnnOutput and both kinds of gradients all start with these three.
template <class Struct>
Struct borrow_as(Sequences& views) {
  return {borrow(std::get<0>(views)), borrow(std::get<1>(views)), borrow(std::get<2>(views))};
}

RnnInput borrow_input(Inputs& inputs, bool training) {
  auto& [tensors, lengths, batch_sizes, sorted_indices, seed] = inputs;
  auto input = borrow_as<RnnInput>(tensors);
  input.lengths = std::move(lengths);
  if (batch_sizes) input.packing = {std::move(*batch_sizes), sorted_indices.value_or(std::vector<int64_t>{})};
  input.training = training;
  input.random.seed = seed;
  return input;
}

// PyTorch's OpenMP workers spin after each of its ops, so a second team would fight them for cores.
RunOptions inside_torch(int threads) {
  return {.threads = std::min(threads, kMaxThreads), .borrow_openmp = true};
}

template <class Layer>
void forward(const Layer& layer, Inputs inputs, Sequences outputs, View tape, int threads) {
  const RnnInput input = borrow_input(inputs, std::is_same_v<Layer, Rnn>);
  auto output = borrow_as<RnnOutput>(outputs);
  output.tape.values = borrow(tape);
  const nb::gil_scoped_release unlocked;
  layer.forward_into(input, output, inside_torch(threads));
}

void backward(const Rnn& rnn, Inputs inputs, View tape, Sequences upstream, Sequences d_inputs,
              Views d_weights, int threads) {
  auto gradients = borrow_as<RnnGradients>(d_inputs);
  gradients.weights = borrow(d_weights);
  const RnnInput input = borrow_input(inputs, true);
  const nb::gil_scoped_release unlocked;
  rnn.backward_into(input, {borrow(tape), input.training, input.random},
                    borrow_as<RnnOutputGradients>(upstream), gradients, inside_torch(threads));
}

nb::ndarray<nb::numpy> to_numpy(const Tensor& tensor) {
  const nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return {tensor.storage().data(),
          shape.size(),
          shape.data(),
          owner,
          nullptr,
          tensor.dtype() == DType::float64 ? nb::dtype<double>() : nb::dtype<float>()};
}

std::vector<nb::ndarray<nb::numpy>> dropout_masks(const Rnn& rnn, Inputs inputs) {
  std::vector<nb::ndarray<nb::numpy>> arrays;
  for (const Tensor& mask : rnn.dropout_masks(borrow_input(inputs, true))) arrays.push_back(to_numpy(mask));
  return arrays;
}

nb::ndarray<nb::numpy> recycled_matrix(int64_t rows, int64_t columns, bool is_double) {
  const DType dtype = is_double ? DType::float64 : DType::float32;
  return to_numpy({Storage::recycled(rows * columns * item_size(dtype)), {rows, columns}, dtype});
}

}  // namespace

void bind_rnn(nb::module_& module) {
  nb::class_<RnnConfig>(module, "RnnConfig")
      .def("__init__",
           [](RnnConfig* self, std::string_view mode, int64_t input_size, int64_t hidden_size,
              int64_t num_layers, bool bias, double dropout, bool bidirectional, int64_t proj_size) {
             new (self)
                 RnnConfig{parse_rnn_mode(mode), input_size, hidden_size, num_layers, bias, false, dropout,
                           bidirectional,        proj_size};
           })
      .def("tape_width", tape_width);

  module.def("recycled_matrix", recycled_matrix);

  const auto tape = nb::arg("tape").none();
  nb::class_<Rnn>(module, "Rnn")
      .def("__init__",
           [](Rnn* self, const RnnConfig& config, Views weights) { new (self) Rnn(config, borrow(weights)); })
      .def("forward", forward<Rnn>, nb::arg("inputs"), nb::arg("outputs"), tape, nb::arg("threads"))
      .def("backward", backward)
      .def("dropout_masks", dropout_masks);

  nb::class_<FrozenRnn>(module, "FrozenRnn")
      .def(nb::init<const Rnn&>(), nb::call_guard<nb::gil_scoped_release>())
      .def("forward", forward<FrozenRnn>, nb::arg("inputs"), nb::arg("outputs"), tape, nb::arg("threads"));
}

}  // namespace rondel::python
