// Recurrent layers over memory that Python owns. Tensors arrive as addresses and shapes, so nothing here
// links to a framework; the library checks the shapes.
#include "rondel/rnn.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings.h"
#include "rondel/rnn_stream.h"

namespace rondel::python {
namespace {

// The owner (which the caller's tuple keeps alive), the address, the shape, and the bytes of an element.
using View = std::optional<std::tuple<nb::handle, uintptr_t, Shape, int>>;
using Views = std::vector<View>;
using Indices = std::optional<std::vector<int64_t>>;
using Sequences = std::tuple<View, View, View, View>;  // x or y, h, c, and then the resets or c_sequence
// Then lengths, batch_sizes and sorted_indices; the dropout seed; and whether c_sequence is returned.
using Inputs = std::tuple<Sequences, Indices, Indices, Indices, uint64_t, bool>;
// Threads, the CUDA stream, and whether to use tf32.
using Options = std::tuple<int, uintptr_t, bool>;

// Makes tensors of views, all on one device.
struct Borrower {
  Device device;

  Tensor operator()(View& view) const {
    if (!view) return {};
    auto& [owner, address, shape, bytes] = *view;
    const DType dtype = bytes == 1 ? DType::bool_ : bytes == 8 ? DType::float64 : DType::float32;
    return Tensor::borrow(from_address(address), std::move(shape), dtype, device);
  }

  std::vector<Tensor> operator()(Views& views) const {
    std::vector<Tensor> tensors;
    tensors.reserve(views.size());
    for (View& view : views) tensors.push_back((*this)(view));
    return tensors;
  }

  // RnnInput, RnnOutput and both kinds of gradients all start with three tensors.
  template <class Struct>
  Struct as(Sequences& views, Tensor Struct::*fourth) const {
    Struct result{(*this)(std::get<0>(views)), (*this)(std::get<1>(views)), (*this)(std::get<2>(views))};
    if (fourth != nullptr) result.*fourth = (*this)(std::get<3>(views));
    return result;
  }

  RnnInput input(Inputs& inputs, bool training) const {
    auto& [tensors, lengths, batch_sizes, sorted_indices, seed, return_c_sequence] = inputs;
    RnnInput result = as(tensors, &RnnInput::resets);
    result.lengths = std::move(lengths);
    if (batch_sizes)
      result.packing = {std::move(*batch_sizes), sorted_indices.value_or(std::vector<int64_t>{})};
    result.training = training;
    result.random.seed = seed;
    result.return_c_sequence = return_c_sequence;
    return result;
  }
};

Borrower borrower_for(const Rnn& rnn) { return {rnn.device()}; }
Borrower borrower_for(const FrozenRnn& /*rnn*/) { return {kCpu}; }

// PyTorch's OpenMP workers spin after each of its ops, so a second team would fight them for cores.
RunOptions inside_torch(const Options& options) {
  const auto [threads, stream, tf32] = options;
  return {.threads = std::min(threads, kMaxThreads),
          .borrow_openmp = true,
          .stream = from_address(stream),
          .precision = tf32 ? std::optional(Precision::tf32) : std::nullopt};
}

template <class Layer>
void forward(const Layer& layer, Inputs inputs, Sequences outputs, View tape, const Options& options) {
  const Borrower borrow = borrower_for(layer);
  const RnnInput input = borrow.input(inputs, std::is_same_v<Layer, Rnn>);
  RnnOutput output = borrow.as(outputs, &RnnOutput::c_sequence);
  output.tape.values = borrow(tape);
  const nb::gil_scoped_release unlocked;
  layer.forward_into(input, output, inside_torch(options));
}

void backward(const Rnn& rnn, Inputs inputs, View tape, Sequences upstream, Sequences d_inputs,
              Views d_weights, const Options& options) {
  const Borrower borrow = borrower_for(rnn);
  auto gradients = borrow.as<RnnGradients>(d_inputs, nullptr);
  gradients.weights = borrow(d_weights);
  const RnnInput input = borrow.input(inputs, true);
  const nb::gil_scoped_release unlocked;
  rnn.backward_into(input, {borrow(tape), input.training, input.random},
                    borrow.as(upstream, &RnnOutputGradients::c_sequence), gradients, inside_torch(options));
}

auto dropout_masks(const Rnn& rnn, Inputs inputs, const Options& options) {
  const RnnDropoutMasks masks =
      rnn.dropout_masks(borrower_for(rnn).input(inputs, true), inside_torch(options));
  return std::tuple(masks.between_layers,
                    masks.recurrent.defined() ? std::optional(masks.recurrent) : std::nullopt);
}

}  // namespace

void bind_rnn(nb::module_& module) {
  nb::class_<RnnConfig>(module, "RnnConfig")
      .def("__init__",
           [](RnnConfig* self, std::string_view mode, int64_t input_size, int64_t hidden_size,
              int64_t num_layers, bool bias, double dropout, bool bidirectional, int64_t proj_size,
              bool layer_norm, double recurrent_dropout) {
             new (self) RnnConfig{
                 parse_rnn_mode(mode), input_size, hidden_size, num_layers,       bias, false, dropout,
                 bidirectional,        proj_size,  layer_norm,  recurrent_dropout};
           })
      .def("tape_width", tape_width)
      .def("weight_shapes", [](const RnnConfig& config) {
        nb::dict shapes;
        for (const RnnWeightInfo& info : weight_infos(config)) shapes[info.name.c_str()] = info.shape;
        return shapes;
      });

  const auto tape = nb::arg("tape").none();
  nb::class_<Rnn>(module, "Rnn")
      .def("__init__",
           [](Rnn* self, const RnnConfig& config, Views weights, int gpu) {
             new (self) Rnn(config, Borrower{gpu < 0 ? kCpu : Device{DeviceType::cuda, gpu}}(weights));
           })
      .def("tape_shape",
           [](const Rnn& rnn, Inputs inputs, const Options& options) {
             return rnn.tape_shape(borrower_for(rnn).input(inputs, true), inside_torch(options));
           })
      .def("forward", forward<Rnn>, nb::arg("inputs"), nb::arg("outputs"), tape, nb::arg("options"))
      .def("backward", backward)
      .def("dropout_masks", dropout_masks);

  nb::class_<FrozenRnn>(module, "FrozenRnn")
      .def(
          "__init__",
          [](FrozenRnn* self, const Rnn& rnn, std::string_view precision) {
            new (self) FrozenRnn(rnn, parse_precision(precision));
          },
          WithoutGil())
      .def("forward", forward<FrozenRnn>, nb::arg("inputs"), nb::arg("outputs"), tape, nb::arg("options"));
}

}  // namespace rondel::python
