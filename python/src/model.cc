// Models and streams, for rondel/_model.py. A small model's step takes a few microseconds, so arrays pass
// through the buffer protocol, which is several times faster than DLPack.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <nanobind/stl/pair.h>
#include <algorithm>
#include <cstring>
#include <forward_list>

#include "bindings.h"
#include "rondel/internal/dtype_info.h"
#include "rondel/internal/onnx_header.h"
#include "rondel/stream.h"

namespace rondel::python {
namespace {

// Keeps an array's memory in place for a call.
struct Buffer : Py_buffer {
  Buffer() : Py_buffer{} {}
  Buffer(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(this); }

  bool open(nb::handle array, int flags) {
    if (PyObject_GetBuffer(array.ptr(), this, PyBUF_C_CONTIGUOUS | flags) == 0) return true;
    PyErr_Clear();
    return false;
  }

  // The buffer protocol's format codes for a kind of NumPy dtype.
  static const char* format_codes(char numpy_kind) {
    switch (numpy_kind) {
      case 'f':
        return "efd";
      case 'i':
        return "bhilq";
      case 'u':
        return "BHILQ";
      case 'b':
        return "?";
      default:
        return "";
    }
  }

  // Whether the array can be read as `dtype` where it lies.
  bool holds(DType dtype) const {
    const DTypeInfo& info = dtype_info(dtype);
    return itemsize == info.item_size && std::strlen(format) == 1 &&
           std::strchr(format_codes(info.numpy_kind), format[0]) != nullptr &&
           reinterpret_cast<uintptr_t>(buf) % itemsize == 0;
  }
};

nb::dict dict_of(const Metadata& metadata) {
  nb::dict entries;
  for (const auto& [key, value] : metadata) entries[text_of(key)] = text_of(value);
  return entries;
}

// Ports, with their names as Python strings.
struct Names {
  const std::vector<Port>& ports;
  std::vector<nb::object> keys;

  explicit Names(const std::vector<Port>& of) : ports(of) {
    for (const Port& port : ports) keys.push_back(text_of(port.name));
  }
};

// A function from rondel/_model.py, which converts or refuses inputs that are not a dict of arrays of the
// right dtypes.
auto helper(const char* name) {
  return [name](const auto&... arguments) {
    return calling_python([&] { return nb::module_::import_("rondel._model").attr(name)(arguments...); });
  };
}

// Views of a call's inputs, and the buffers and tensors that keep them valid.
class Inputs {
 public:
  void add(nb::handle given, const Names& names) {
    const nb::object feeds =
        PyDict_Check(given.ptr()) ? nb::borrow(given) : helper("as_feeds")(given, names.keys);
    Py_ssize_t found = 0;
    for (size_t i = 0; i < names.keys.size(); ++i) {
      TensorView& view = views.emplace_back();
      const nb::object value = nb::borrow(PyDict_GetItem(feeds.ptr(), names.keys[i].ptr()));
      if (!value) continue;
      ++found;
      const DType dtype = names.ports[i].dtype;
      if (Buffer& buffer = buffers_.emplace_front();
          buffer.open(value, PyBUF_FORMAT) && buffer.holds(dtype)) {
        view = {buffer.buf, dtype, {buffer.shape, static_cast<size_t>(buffer.ndim)}};
      } else {
        const Tensor tensor = nb::cast<Tensor>(helper("as_input")(value, names.keys[i], to_string(dtype)));
        view = view_of(tensors_.emplace_front(tensor, tensor.storage().hold()).first);
      }
    }
    if (found != PyDict_Size(feeds.ptr())) helper("refuse_names")(feeds, names.keys);
  }

  std::vector<TensorView> views;

 private:
  std::forward_list<Buffer> buffers_;
  std::forward_list<std::pair<Tensor, std::shared_ptr<std::byte>>> tensors_;
};

// An array of this dtype and shape, and the address of its values.
std::pair<nb::object, void*> new_array(const TensorView& like) {
  // Kept for the life of the process.
  static const nb::handle empty = nb::object(nb::module_::import_("numpy").attr("empty")).release();
  static nb::handle dtypes[static_cast<int>(DType::uint64) + 1];
  nb::handle& dtype = dtypes[static_cast<int>(like.dtype)];
  if (!dtype) dtype = helper("numpy_dtype")(to_string(like.dtype)).release();
  const nb::object shape = nb::steal(PyTuple_New(std::ssize(like.shape)));
  for (int64_t axis = 0; axis < std::ssize(like.shape); ++axis)
    PyTuple_SetItem(shape.ptr(), axis, PyLong_FromLongLong(like.shape[axis]));
  nb::object array = empty(shape, dtype);
  Buffer buffer;
  if (!buffer.open(array, PyBUF_WRITABLE)) throw Error("NumPy gave an array that cannot be written");
  return {std::move(array), buffer.buf};
}

nb::dict copies_of(std::span<const TensorView> views, const Names& names) {
  nb::dict arrays;
  for (size_t k = 0; k < views.size(); ++k) {
    const auto [array, data] = new_array(views[k]);
    std::copy_n(static_cast<const std::byte*>(views[k].data), views[k].nbytes(),
                static_cast<std::byte*>(data));
    arrays[names.keys[k]] = array;
  }
  return arrays;
}

struct BoundModel {
  Model model;
  Names inputs{model.inputs()};
  Names outputs{model.outputs()};

  nb::dict run(nb::handle feeds, nb::handle precision) const {
    const RunOptions options{.precision = precision_from(precision)};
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

struct BoundStream {
  Stream stream;
  Names inputs{stream.inputs()};
  Names outputs{stream.outputs()};
  bool is_busy = false;  // set during a call, and while its results are copied
};

// Marks the streams as busy, runs `work` without the GIL, and returns finish(its result).
template <class Work, class Finish>
auto with_streams(std::span<BoundStream* const> streams, const Work& work, const Finish& finish) {
  struct Turns {
    std::span<BoundStream* const> taken;
    ~Turns() {
      for (BoundStream* const each : taken) each->is_busy = false;
    }
  } turns;
  for (BoundStream* const each : streams) {
    if (std::exchange(each->is_busy, true))
      throw Error("the stream is listed twice, or is in another call; give each thread its own");
    turns.taken = streams.first(turns.taken.size() + 1);
  }
  return finish([&] {
    Interruptible unlocked;
    return work();
  }());
}

nb::dict step(BoundStream* self, nb::handle feeds) {
  Inputs given;
  given.add(feeds, self->inputs);
  return with_streams(
      {&self, 1}, [&] { return self->stream.step(given.views); },
      [&](auto results) { return copies_of(results, self->outputs); });
}

template <class Run>
nb::dict stacked(BoundStream* self, const Run& run) {
  return with_streams({&self, 1}, run, [&](const std::vector<Tensor>& stacks) {
    std::vector<TensorView> views(stacks.size());
    std::ranges::transform(stacks, views.begin(), view_of);
    return copies_of(views, self->outputs);
  });
}

nb::list step_all(const std::vector<BoundStream*>& streams, const std::vector<nb::handle>& frames,
                  int threads) {
  Inputs given;
  std::vector<Stream*> all;
  for (BoundStream* const each : streams) {
    given.add(frames.at(all.size()), each->inputs);
    all.push_back(&each->stream);
  }
  const auto work = [&] {
    step_many(all, given.views, {threads});
    return true;
  };
  return with_streams(streams, work, [&](bool) {
    nb::list results;
    for (const BoundStream* const each : streams)
      results.append(copies_of(each->stream.results(), each->outputs));
    return results;
  });
}

using PortFields = std::tuple<nb::object, std::string_view, decltype(Port::shape)>;
using FramingFields = std::tuple<int64_t, int64_t, int64_t, int64_t, std::string>;
using StreamingFields = std::tuple<ByName<std::string>, NamedTensors, ByName<Shape>, ByName<int64_t>,
                                   std::optional<FramingFields>, bool>;

std::vector<PortFields> fields_of(const Names& names) {
  std::vector<PortFields> fields;
  for (const Port& port : names.ports)
    fields.emplace_back(names.keys[fields.size()], to_string(port.dtype), port.shape);
  return fields;
}

StreamingFields fields_of(const Streaming& how) {
  NamedTensors fixed;
  for (const auto& [name, value] : how.fixed) fixed[name] = value.clone();
  std::optional<FramingFields> framing;
  if (how.framing)
    framing = {how.framing->window, how.framing->hop, how.framing->context, how.framing->rate,
               how.framing->stft};
  return {how.state, fixed, how.shapes, how.batch_axes, framing, how.independent};
}

Streaming streaming_from(const StreamingFields& fields) {
  const auto& [state, fixed, shapes, batch_axes, framing, independent] = fields;
  return {state,
          fixed,
          shapes,
          batch_axes,
          framing ? std::optional(std::apply([](auto... each) { return Framing{each...}; }, *framing))
                  : std::nullopt,
          independent};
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
  nb::class_<BoundStream>(module, "Stream")
      .def("step", step, nb::arg().none())
      .def(
          "run_frames",
          [](BoundStream* self, nb::handle feeds) {
            Inputs given;
            given.add(feeds, self->inputs);
            return stacked(self, [&] { return self->stream.run_frames(given.views); });
          },
          nb::arg().none())
      .def("run_clip",
           [](BoundStream* self, const Tensor& samples) {
             return stacked(self, [&] { return self->stream.run_clip(samples.values<const float>()); });
           })
      .def("reserve",
           [](BoundStream* self, const ByName<Shape>& largest) {
             with_streams(
                 {&self, 1}, [&] { return self->stream.reserve(largest), true; }, [](bool) {});
           })
      .def("reset", [](BoundStream& self) { self.stream.reset(); })
      .def("state", [](const BoundStream& self) { return self.stream.state(); })
      .def("set_state", [](BoundStream& self, const NamedTensors& state) { self.stream.set_state(state); })
      .def("ports", [](const BoundStream& self) {
        return std::tuple(fields_of(self.inputs), fields_of(self.outputs));
      });

  nb::class_<BoundModel>(module, "Model")
      .def("run", &BoundModel::run, nb::arg().none(), nb::arg().none())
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
            return BoundStream{[&] {
              Interruptible unlocked;
              return Stream(self.model, options);
            }()};
          },
          nb::arg(), nb::arg(), nb::arg().none());

  module.def("load_model", load);
  module.attr("SEED_INPUT") = kSeedInput;
  module.def("step_many", step_all);
  module.def("keeps_metadata", keeps_metadata, "False for keys that hold source paths and stacks.");
  module.def("model_ops", model_ops, "The names of the built-in ops.");
}

}  // namespace rondel::python
