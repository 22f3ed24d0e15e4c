// Layers and training, for rondel/layers.py and rondel/train.py.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "attributes.h"
#include "bindings.h"
#include "rondel/train.h"

namespace rondel::python {
namespace {

using namespace layers;
using namespace train;

using MaybeTensor = std::optional<Tensor>;

void bind_context(nb::module_& module) {
  nb::class_<Context>(module, "Context")
      .def("graph", [](const Context& self) { return self.graph(); })
      .def("training", &Context::training)
      .def("lengths", [](const Context& self) { return self.lengths(); })
      .def("resets", [](const Context& self) { return self.resets(); })
      .def("call",
           [](Context& self, const Layer& child, const Term& x, std::optional<int64_t> size) {
             return size ? self.call(child, x, *size) : self.call(child, x);
           })
      .def("parameter",
           [](Context& self, const std::string& name, const std::function<Tensor(uint64_t)>& make) {
             return self.parameter(
                 name, [&](Generator& generator) { return make(generator.split(1)[0].state().seed); });
           })
      .def("output_size", &Context::output_size)
      .def("input_classes", &Context::input_classes)
      .def("random", [](Context& self) { return self.random(); })
      .def("set_random", [](Context& self, const Term& next) { self.random() = next; })
      .def("state", &Context::state)
      .def("set_next_state", &Context::set_next_state)
      .def("without_padding", &Context::without_padding);
}

void bind_layers(nb::module_& module) {
  nb::class_<Batch>(module, "Batch")
      .def("__init__", [](Batch* self, const std::vector<MaybeTensor>& tensors) {
        const auto at = [&](size_t i) { return tensors.at(i).value_or(Tensor()); };
        new (self) Batch{at(0), at(1), at(2), at(3), at(4)};
      });
  nb::class_<Forward>(module, "Forward")
      .def_ro("y", &Forward::y, nb::rv_policy::copy)
      .def(
          "backprop",
          [](const Forward& self, const Tensor& dy) {
            const Gradients gradients = self.backprop(dy);
            return std::pair(gradients.x.defined() ? MaybeTensor(gradients.x) : std::nullopt,
                             gradients.parameters);
          },
          Interruptibly());
  nb::class_<Layer>(module, "Layer")
      .def("__init__",
           [](Layer* self, std::string name, std::function<Term(Context*, Term)> build) {
             new (self) Layer(std::move(name), [build = std::move(build)](Context& context, const Term& x) {
               return calling_python([&] { return build(&context, x); });
             });
           })
      .def("name", &Layer::name)
      .def("initialize", [](const Layer& self, const Batch& batch,
                            uint64_t seed) { self.initialize(batch.x, batch.y, seed); })
      .def("parameters", &Layer::parameters)
      .def(
          "forward",
          [](const Layer& self, const Batch& batch, bool training, int threads) {
            return self.forward(batch, training, {threads});
          },
          Interruptibly())
      .def(
          "predict",
          [](const Layer& self, const Batch& batch, int threads) { return self.predict(batch, {threads}); },
          Interruptibly())
      .def("to_model", [](const Layer& self, bool lengths, bool resets, bool state, int threads) {
        return bound(self.to_model({lengths, resets, state, {threads}}));
      });

  module.def("embedding", embedding)
      .def("linear", linear)
      .def("conv1d",
           [](int64_t size, int64_t kernel, int64_t dilation, bool causal, bool bias) {
             return conv1d(size, kernel, {dilation, causal, bias});
           })
      .def("layer_norm", layer_norm)
      .def("dropout_layer", layers::dropout)
      .def("activation",
           [](std::string_view op, const PlainAttributes& attributes) {
             return activation(op, attributes_from(attributes));
           })
      .def("recurrent", recurrent)
      .def("scan",
           [](std::vector<int64_t> sizes, std::function<Terms(Context*, Terms, Term)> step, bool reverse) {
             return scan(
                 std::move(sizes),
                 [step = std::move(step)](Context& context, const Terms& state, const Term& frame) {
                   return calling_python([&] { return step(&context, state, frame); });
                 },
                 reverse);
           })
      .def("last_step", last_step)
      .def("mean_pool", mean_pool)
      .def("chain", chain)
      .def("concatenate", concatenate)
      .def("residual", residual)
      .def("with_range", with_range);
}

void bind_loop(nb::module_& module) {
  using Progress = std::function<bool(int64_t, int64_t, int64_t, double)>;
  nb::class_<Dataset>(module, "Dataset")
      .def("__init__",
           [](Dataset* self, int64_t size, std::function<Batch(std::vector<int64_t>)> take, bool is_serial) {
             new (self) Dataset{size,
                                [take = std::move(take)](std::span<const int64_t> places) {
                                  return calling_python([&] { return take({places.begin(), places.end()}); });
                                },
                                is_serial};
           })
      .def_ro("size", &Dataset::size);
  module.def("rows_of", rows_of)
      .def("ragged", ragged)
      .def("pieces_of", pieces_of)
      .def("evaluate", evaluate, Interruptibly());
  module.def(
      "fit",
      [](Trainer& trainer, const Dataset& data, int64_t epochs, int64_t batch_size, bool shuffle,
         std::optional<Dataset> validation, int64_t patience,
         const std::optional<std::filesystem::path>& checkpoint, double seconds, bool resume,
         Metadata settings, const Progress& on_progress) {
        const FitResult result =
            fit(trainer, data,
                {epochs, batch_size, shuffle, std::move(validation), patience, checkpoint.value_or(""),
                 seconds, resume, std::move(settings), [&](const FitProgress& now) {
                   return calling_python(
                       [&] { return on_progress(now.epoch, now.batch, now.batches, now.loss); });
                 }});
        std::vector<std::pair<double, double>> history(result.history.size());
        std::ranges::transform(result.history, history.begin(), [](const EpochLosses& each) {
          return std::pair(each.training, each.validation);
        });
        return std::tuple(history, result.best_epoch, result.was_stopped);
      },
      Interruptibly());
}

}  // namespace

void bind_training(nb::module_& module) {
  bind_context(module);
  bind_layers(module);
  module.def("squared_error", squared_error, "The loss (prediction - target) ** 2 at each position.")
      .def("absolute_error", absolute_error, "The loss abs(prediction - target) at each position.")
      .def("binary_cross_entropy", binary_cross_entropy,
           "The loss at each position, from logits and targets of 0 to 1.")
      .def("cross_entropy", cross_entropy,
           "The loss over the last axis, from logits and class numbers or probabilities.");
  module.def("cosine_schedule", cosine_schedule);
  nb::class_<Sgd>(module, "Sgd").def(nb::init<double, double, double>());
  nb::class_<AdamW>(module, "AdamW").def(nb::init<double, double, double, double, double>());
  nb::class_<UpdateOptions>(module, "UpdateOptions")
      .def("__init__", [](UpdateOptions* self, std::variant<AdamW, Sgd> rule, double clip_norm,
                          std::optional<LearningSchedule> schedule) {
        new (self) UpdateOptions{rule, clip_norm, std::move(schedule).value_or(nullptr)};
      });
  nb::class_<Optimizer>(module, "Optimizer")
      .def("__init__", [](Optimizer* self, const NamedTensors& parameters, const UpdateOptions& options,
                          int threads) { new (self) Optimizer(parameters, options, {threads}); })
      .def("update", &Optimizer::update)
      .def("tensors", [](const Optimizer& self) { return self.tensors(); });
  nb::class_<Trainer>(module, "Trainer")
      .def("__init__",
           [](Trainer* self, const Layer& layer, const std::function<Term(Term, Term)>& loss,
              const UpdateOptions& update, bool carry_state, uint64_t seed, int threads) {
             new (self) Trainer(layer, {loss, update, carry_state, seed, threads});
           })
      .def(
          "step", [](Trainer& self, const Batch& batch) { return self.step(batch).loss; }, Interruptibly())
      .def(
          "evaluate", [](Trainer& self, const Batch& batch) { return self.evaluate(batch).loss; },
          Interruptibly())
      .def("reset_state", &Trainer::reset_state)
      .def("steps", &Trainer::steps)
      .def("state", &Trainer::state)
      .def("set_state", &Trainer::set_state)
      .def("to_model", [](const Trainer& self, const Batch& batch) { return bound(self.to_model(batch)); });
  bind_loop(module);
}

}  // namespace rondel::python
