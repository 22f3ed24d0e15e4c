// Models, for rondel/_model.py.
#include <algorithm>

#include "arrays.h"
#include "rondel/internal/onnx_header.h"

namespace rondel::python {
namespace {

nb::dict dict_of(const Metadata& metadata) {
  nb::dict entries;
  for (const auto& [key, value] : metadata) entries[text_of(key)] = text_of(value);
  return entries;
}

struct BoundModel {
  Model model;
  Names inputs{model.inputs()};
  Names outputs{model.outputs()};

  nb::dict run(nb::handle feeds, nb::handle precision, int threads) const {
    const RunOptions options{.threads = threads, .precision = precision_from(precision)};
    Inputs given;
    given.add(feeds, inputs);
    // A planned run gives up the GIL only once, when its outputs have been made.
    struct {
      nb::dict arrays;
      Interruptible gil{Interruptible::KeepingGil()};
    } call;
    model.run(
        given.views,
        [this, &call](std::span<const TensorView> wanted, std::span<void*> addresses) {
          call.gil.lock();
          for (size_t k = 0; k < wanted.size(); ++k) {
            const auto [array, data] = new_array(wanted[k]);
            call.arrays[outputs.keys[k]] = array;
            addresses[k] = data;
          }
          call.gil.unlock();
        },
        options);
    call.gil.lock();
    return call.arrays;
  }

  // Runs on PyTorch's threads. Each input is the address and the shape of contiguous values in its port's
  // dtype. The outputs' memory is recycled, which saves a page fault for every 4 KB.
  std::vector<Tensor> run_inside_torch(const std::vector<std::pair<uintptr_t, Shape>>& given,
                                       int threads) const {
    std::vector<TensorView> views;
    views.reserve(given.size());
    for (const auto& [address, shape] : given) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      views.push_back({reinterpret_cast<const void*>(address), inputs.ports.at(views.size()).dtype, shape});
    }
    std::vector<Tensor> results;
    Interruptible unlocked;
    model.run(views, Model::into(results),
              {.threads = threads, .borrow_openmp = true, .precision = Precision::ieee});
    return results;
  }
};

using FramingFields = std::tuple<int64_t, int64_t, int64_t, int64_t, std::string>;
using StreamingFields = std::tuple<ByName<std::string>, NamedTensors, ByName<Shape>, ByName<int64_t>,
                                   std::optional<FramingFields>, bool, ByName<int64_t>, NamedTensors>;

StreamingFields fields_of(const Streaming& how) {
  const auto copied = [](NamedTensors tensors) {
    for (auto& [name, value] : tensors) value = value.clone();
    return tensors;
  };
  std::optional<FramingFields> framing;
  if (how.framing)
    framing = {how.framing->window, how.framing->hop, how.framing->context, how.framing->rate,
               how.framing->stft};
  return {how.state, copied(how.fixed), how.shapes, how.batch_axes,
          framing,   how.independent,   how.time,   copied(how.initial)};
}

Streaming streaming_from(const StreamingFields& fields) {
  const auto& [state, fixed, shapes, batch_axes, framing, independent, time, initial] = fields;
  return {state,
          fixed,
          shapes,
          batch_axes,
          framing ? std::optional(std::apply([](auto... each) { return Framing{each...}; }, *framing))
                  : std::nullopt,
          independent,
          time,
          initial};
}

BoundModel load(const std::variant<Storage, std::filesystem::path>& source, int threads, nb::handle device,
                bool verify, bool copy, std::optional<int64_t> memory_limit,
                std::optional<std::string> precision, const std::vector<std::string>& weights_as_inputs) {
  const ModelOptions options{threads,
                             precision_from(nb::cast(precision)),
                             device_from(device),
                             verify,
                             copy,
                             memory_limit.value_or(ModelOptions().memory_limit),
                             weights_as_inputs};
  return {[&] {
    const Unlocked unlocked;
    return source.index() == 0 ? Model::parse(std::get<0>(source), options)
                               : Model::load(std::get<1>(source), options);
  }()};
}

}  // namespace

nb::object text_of(const std::string& bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace"));
}

nb::object bound(const Model& model) { return nb::cast(BoundModel{model}); }

void bind_model(nb::module_& module) {
  bind_streams(module);
  nb::class_<BoundModel>(module, "Model")
      .def("run", &BoundModel::run, nb::arg().none(), nb::arg().none(), nb::arg())
      .def("to_bytes",
           [](const BoundModel& self) {
             const Storage bytes = self.model.to_bytes();
             return nb::bytes(bytes.data(), bytes.nbytes());
           })
      .def("options",
           [](const BoundModel& self) {
             return std::tuple(self.model.options().threads, self.model.options().memory_limit);
           })
      .def("run_inside_torch", &BoundModel::run_inside_torch)
      .def("precision",
           [](const BoundModel& self) {
             return self.model.precision() ? std::optional(to_string(*self.model.precision())) : std::nullopt;
           })
      .def(
          "with_precision",
          [](const BoundModel& self, nb::handle name) {
            return BoundModel{self.model.with_precision(precision_from(name))};
          },
          nb::arg().none())
      .def("ports",
           [](const BoundModel& self) { return std::tuple(fields_of(self.inputs), fields_of(self.outputs)); })
      .def("onnx_header",
           [](const BoundModel& self) {
             const OnnxHeader& header = onnx_header_of(self.model);
             return std::tuple(
                 std::tuple(text_of(header.producer_name), text_of(header.graph_name), text_of(header.domain),
                            text_of(header.description), text_of(header.graph_description), header.version),
                 fields_of(Names(header.overridable)));
           })
      .def("constraints", [](const BoundModel& self) { return self.model.constraints(); })
      .def("metadata", [](const BoundModel& self) { return dict_of(self.model.metadata()); })
      .def("streaming", [](const BoundModel& self) { return fields_of(self.model.streaming()); })
      .def("nodes",
           [](const BoundModel& self) {
             nb::list nodes;
             for (const NodeInfo& node : self.model.nodes())
               nodes.append(std::tuple(node.path, node.op, text_of(node.name), text_of(node.scope),
                                       dict_of(node.metadata)));
             return nodes;
           })
      .def("with_streaming",
           [](const BoundModel& self, const StreamingFields& fields) {
             return BoundModel{self.model.with_streaming(streaming_from(fields))};
           })
      .def("with_metadata",
           [](const BoundModel& self, Metadata metadata, const std::vector<Metadata>& nodes) {
             return BoundModel{self.model.with_metadata(std::move(metadata), nodes)};
           })
      .def("save",
           [](const BoundModel& self, const std::filesystem::path& path,
              const std::vector<std::string>& refused_ops, bool pack) {
             // The caller has applied its filters, so that nothing here needs the GIL.
             const SaveOptions options{
                 [&](std::string_view op) { return std::ranges::count(refused_ops, op) == 0; },
                 [](std::string_view) { return true; }, pack};
             const Unlocked unlocked;
             self.model.save(path, options);
           })
      .def(
          "stream",
          [](const BoundModel& self, const StreamingFields& fields, int threads, nb::handle precision) {
            const StreamOptions options{streaming_from(fields), threads, precision_from(precision)};
            return bound([&] {
              Interruptible unlocked;
              return Stream(self.model, options);
            }());
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def(
          "audio_stream",
          [](const BoundModel& self, const StreamingFields& fields, int threads, nb::handle precision,
             int64_t max_block) {
            return bound_audio(self.model,
                               {{streaming_from(fields), threads, precision_from(precision)}, max_block});
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg());

  module.def("load_model", load);
  module.attr("SEED_INPUT") = kSeedInput;
  module.def("keeps_metadata", keeps_metadata, "False for keys that hold source paths and stacks.");
  module.def("model_ops", model_ops, "The names of the built-in ops.");
}

}  // namespace rondel::python
