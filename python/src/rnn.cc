// Recurrent layers over memory that Python owns. Tensors arrive as addresses and shapes, so nothing here
// links to a framework; the library checks the shapes.
#include "rondel/rnn.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings.h"
#include "rondel/internal/rnn_modes.h"
#include "rondel/rnn_stream.h"

namespace rondel::python {
namespace {

// A tensor from Python: its owner (which the caller's tuple keeps alive), address, shape and bytes per
// element.
using View = std::optional<std::tuple<nb::handle, uintptr_t, Shape, int>>;
using Views = std::vector<View>;
using Indices = std::optional<std::vector<int64_t>>;
using Sequences = std::tuple<View, View, View, View>;  // x or y, h, c, and then the resets or c_sequence
// The tensors; lengths, batch_sizes and sorted_indices; the dropout seed; and whether c_sequence is returned.
using RnnArguments = std::tuple<Sequences, Indices, Indices, Indices, uint64_t, bool>;
// Threads, the CUDA stream, and whether to use tf32.
using Options = std::tuple<int, uintptr_t, bool>;

// Makes tensors of views, all on one device.
struct Borrower {
  Device device;

  Tensor operator()(View& view) const {
    if (!view) return {};
    auto& [owner, address, shape, bytes] = *view;
    DType dtype = DType::float32;
    if (bytes == 1) dtype = DType::bool_;
    if (bytes == 8) dtype = DType::float64;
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

  RnnInput input(RnnArguments& inputs, bool training) const {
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

RunOptions run_options(const Options& options) {
  const auto [threads, stream, tf32] = options;
  RunOptions result = inside_torch(threads);
  result.stream = from_address(stream);
  if (tf32) result.precision = Precision::tf32;
  return result;
}

template <class Layer>
void forward(const Layer& layer, RnnArguments inputs, Sequences outputs, View tape, const Options& options) {
  const Borrower borrow = borrower_for(layer);
  const RnnInput input = borrow.input(inputs, std::is_same_v<Layer, Rnn>);
  RnnOutput output = borrow.as(outputs, &RnnOutput::c_sequence);
  output.tape.values = borrow(tape);
  const Unlocked unlocked;
  layer.forward_into(input, output, run_options(options));
}

void backward(const Rnn& rnn, RnnArguments inputs, View tape, Sequences upstream, Sequences d_inputs,
              Views d_weights, const Options& options) {
  const Borrower borrow = borrower_for(rnn);
  auto gradients = borrow.as<RnnGradients>(d_inputs, nullptr);
  gradients.weights = borrow(d_weights);
  const RnnInput input = borrow.input(inputs, true);
  const Unlocked unlocked;
  rnn.backward_into(input, {borrow(tape), input.training, input.random},
                    borrow.as(upstream, &RnnOutputGradients::c_sequence), gradients, run_options(options));
}

auto dropout_masks(const Rnn& rnn, RnnArguments inputs, const Options& options) {
  const RnnDropoutMasks masks =
      rnn.dropout_masks(borrower_for(rnn).input(inputs, true), run_options(options));
  return std::tuple(masks.between_layers,
                    masks.recurrent.defined() ? std::optional(masks.recurrent) : std::nullopt);
}

}  // namespace

// PyTorch's OpenMP workers spin after each of its ops, so a second thread pool would fight them for cores.
RunOptions inside_torch(int threads) {
  return {.threads = std::min(threads, kMaxThreads), .borrow_openmp = true};
}

void bind_rnn(nb::module_& module) {
  nb::list modes_with_c;
  for (const std::string_view name : rnn_mode_names()) {
    if (has_c(parse_rnn_mode(name))) modes_with_c.append(name);
  }
  module.attr("MODES_WITH_C") = nb::tuple(modes_with_c);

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
           [](const Rnn& rnn, RnnArguments inputs, const Options& options) {
             return rnn.tape_shape(borrower_for(rnn).input(inputs, true), run_options(options));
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
