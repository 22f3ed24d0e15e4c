// The C interface: each function checks its pointers, calls the C++ API, and turns exceptions into statuses.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <stdexcept>

#include "rondel/internal/arguments.h"
#include "rondel/rondel.h"
#include "rondel/stream.h"

namespace rondel {
namespace {

static_assert(RONDEL_BOOL == static_cast<int>(DType::bool_) &&
              RONDEL_UINT64 == static_cast<int>(DType::uint64));

thread_local char last_error[2048];

// Thread-local variables may allocate at their first use, so the callback is read only once any thread has
// one.
std::atomic<bool> has_had_callback{false};
thread_local struct {
  int (*should_stop)(void*);
  void* context;
} cancel_callback;

// Runs `body`, and turns any exception into a status and the thread's last error.
template <class Body>
rondel_status guarded(const Body& body) noexcept {
  const auto report = [](rondel_status status, const char* message) {
    std::snprintf(last_error, sizeof last_error, "%s", message);
    return status;
  };
  try {
    std::optional<CancellationScope> scope;
    if (has_had_callback.load(std::memory_order_relaxed) && cancel_callback.should_stop != nullptr)
      scope.emplace([callback = cancel_callback] { return callback.should_stop(callback.context) != 0; });
    body();
    return RONDEL_OK;
  } catch (const Cancelled& error) {
    return report(RONDEL_CANCELLED, error.what());
  } catch (const Error& error) {
    return report(RONDEL_BAD_INPUT, error.what());
  } catch (const std::invalid_argument& error) {
    return report(RONDEL_BAD_ARGUMENT, error.what());
  } catch (const std::bad_alloc&) {
    return report(RONDEL_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return report(RONDEL_INTERNAL_ERROR, error.what());
  }
}

// Returns `pointer`, or throws if it is null.
template <class T>
T* present(T* pointer, const char* name) {
  if (pointer == nullptr) throw std::invalid_argument(std::string(name) + " is null");
  return pointer;
}
#define RONDEL_PRESENT(pointer) present(pointer, #pointer)

template <class T>
std::span<T> span_of(T* items, size_t count, const char* name) {
  return {count == 0 ? items : present(items, name), count};
}

TensorView to_view(const rondel_tensor& tensor) {
  if (tensor.dtype < 0 || tensor.dtype > RONDEL_UINT64)
    throw std::invalid_argument("a tensor's dtype is not a rondel_dtype");
  if (static_cast<size_t>(tensor.rank) > kMaxRank)
    throw std::invalid_argument("a tensor's rank is not from 0 to " + std::to_string(kMaxRank));
  return {tensor.data, static_cast<DType>(tensor.dtype),
          span_of(tensor.shape, tensor.rank, "a tensor's shape")};
}

Tensor to_tensor(const rondel_tensor& tensor) {
  const TensorView view = to_view(tensor);
  span_of(static_cast<const char*>(view.data), view.numel(), "a tensor's data");
  return view.clone();
}

rondel_tensor from_view(const TensorView& view) {
  return {view.data, static_cast<int32_t>(view.dtype), std::ssize(view.shape), view.shape.data()};
}

void to_views(const rondel_tensor* tensors, size_t count, std::vector<TensorView>& views) {
  views.clear();
  for (const rondel_tensor& tensor : span_of(tensors, count, "inputs")) views.push_back(to_view(tensor));
}

// Ports in their C form, with the names and shapes that they point to.
struct Ports {
  std::vector<Port> own;
  std::vector<Shape> shapes;
  std::vector<rondel_port> ports;

  explicit Ports(std::vector<Port> from) : own(std::move(from)), shapes(own.size()) {
    for (const Port& port : own) {
      Shape& shape = shapes[ports.size()];
      for (const SymbolicSize& size : port.shape.value_or(std::vector<SymbolicSize>()))
        shape.push_back(size.index() == 0 ? std::get<0>(size) : -1);
      ports.push_back({port.name.c_str(), static_cast<int32_t>(port.dtype),
                       port.shape ? std::ssize(shape) : -1, shape.data()});
    }
  }
};

// The inputs that are state, in the order of their names, as Stream::state has them.
std::vector<Port> state_ports(const Model& model) {
  std::vector<Port> ports;
  for (const auto& [name, output] : model.streaming().state)
    ports.push_back(*std::ranges::find(model.inputs(), name, &Port::name));
  return ports;
}

// Returns a list through a C function's two output parameters.
template <class T>
void give(const std::vector<T>& list, const T** items, size_t* count) {
  *RONDEL_PRESENT(items) = list.data();
  *RONDEL_PRESENT(count) = list.size();
}

// Sets *result to what `make` returns, or to null if that throws.
template <class T, class Make>
rondel_status create(T** result, const Make& make) {
  return guarded([&] {
    *RONDEL_PRESENT(result) = nullptr;
    *result = new T(make());
  });
}

}  // namespace
}  // namespace rondel

using namespace rondel;

// NOLINTBEGIN(readability-identifier-naming)
struct rondel_model {
  Model model;
  Ports inputs{model.inputs()};
  Ports outputs{model.outputs()};
};

struct rondel_results {
  std::vector<Tensor> own;
  std::vector<rondel_tensor> tensors;

  rondel_results(std::vector<Tensor> from) : own(std::move(from)) {
    for (const Tensor& tensor : own) tensors.push_back(from_view(view_of(tensor)));
  }
};

struct rondel_stream {
  Model model;
  Stream stream{model};
  Ports inputs{stream.inputs()};
  Ports outputs{stream.outputs()};
  Ports state{state_ports(model)};
  std::atomic<bool> is_busy{false};  // guards `views`
  std::vector<TensorView> views{stream.inputs().size()};
  std::vector<rondel_tensor> results{stream.outputs().size()};
};
// NOLINTEND(readability-identifier-naming)

namespace {

template <class Change>
rondel_status change_streaming(rondel_model* model, const char* input, const Change& change) {
  return guarded([&] {
    Streaming streaming = RONDEL_PRESENT(model)->model.streaming();
    change(streaming, std::string(RONDEL_PRESENT(input)));
    model->model = model->model.with_streaming(std::move(streaming));
  });
}

}  // namespace

const char* rondel_version() { return version().data(); }
const char* rondel_last_error() { return last_error; }

rondel_status rondel_model_load(const char* path, int threads, rondel_model** model) {
  return create(model, [&] { return rondel_model{Model::load(RONDEL_PRESENT(path), {threads})}; });
}

rondel_status rondel_model_parse(const void* bytes, size_t size, int threads, rondel_model** model) {
  return create(model, [&] {
    return rondel_model{
        Model::parse(Storage::from_buffer(span_of(static_cast<const std::byte*>(bytes), size, "bytes")),
                     {.threads = threads, .copy = false})};
  });
}

rondel_status rondel_model_save(const rondel_model* model, const char* path) {
  return guarded([&] { RONDEL_PRESENT(model)->model.save(RONDEL_PRESENT(path)); });
}

void rondel_model_free(rondel_model* model) { delete model; }

rondel_status rondel_model_inputs(const rondel_model* model, const rondel_port** ports, size_t* count) {
  return guarded([&] { give(RONDEL_PRESENT(model)->inputs.ports, ports, count); });
}

rondel_status rondel_model_outputs(const rondel_model* model, const rondel_port** ports, size_t* count) {
  return guarded([&] { give(RONDEL_PRESENT(model)->outputs.ports, ports, count); });
}

rondel_status rondel_model_add_state(rondel_model* model, const char* input, const char* output) {
  return change_streaming(model, input, [&](Streaming& streaming, const std::string& name) {
    streaming.state[name] = RONDEL_PRESENT(output);
  });
}

rondel_status rondel_model_set_fixed(rondel_model* model, const char* input, const rondel_tensor* value) {
  return change_streaming(model, input, [&](Streaming& streaming, const std::string& name) {
    streaming.fixed[name] = to_tensor(*RONDEL_PRESENT(value));
  });
}

rondel_status rondel_model_set_shape(rondel_model* model, const char* input, const int64_t* shape,
                                     int64_t rank) {
  return change_streaming(model, input, [&](Streaming& streaming, const std::string& name) {
    const std::span<const int64_t> sizes = to_view({nullptr, RONDEL_FLOAT32, rank, shape}).shape;
    streaming.shapes[name].assign(sizes.begin(), sizes.end());
  });
}

rondel_status rondel_model_set_precision(rondel_model* model, const char* precision) {
  return guarded([&] {
    const Model& before = RONDEL_PRESENT(model)->model;
    model->model = before.with_precision(parse_optional_precision(precision));
  });
}

rondel_status rondel_model_set_framing(rondel_model* model, const rondel_framing* framing) {
  return change_streaming(model, "", [&](Streaming& streaming, const std::string&) {
    streaming.framing = {RONDEL_PRESENT(framing)->window, framing->hop, framing->context, framing->rate,
                         framing->stft == nullptr ? "" : framing->stft};
  });
}

rondel_status rondel_model_set_independent(rondel_model* model, int independent) {
  return change_streaming(
      model, "", [&](Streaming& streaming, const std::string&) { streaming.independent = independent != 0; });
}

rondel_status rondel_model_get_framing(const rondel_model* model, rondel_framing* framing) {
  return guarded([&] {
    *RONDEL_PRESENT(framing) = {};
    if (const std::optional<Framing>& own = RONDEL_PRESENT(model)->model.streaming().framing)
      *framing = {own->window, own->hop, own->context, own->rate,
                  own->stft.empty() ? nullptr : own->stft.c_str()};
  });
}

rondel_status rondel_model_run(const rondel_model* model, const rondel_tensor* inputs, size_t count,
                               rondel_results** results) {
  return create(results, [&] {
    std::vector<TensorView> views;
    to_views(inputs, count, views);
    std::vector<Tensor> tensors;
    RONDEL_PRESENT(model)->model.run(views, Model::into(tensors));
    return tensors;
  });
}

rondel_status rondel_results_get(const rondel_results* results, const rondel_tensor** tensors,
                                 size_t* count) {
  return guarded([&] { give(RONDEL_PRESENT(results)->tensors, tensors, count); });
}

void rondel_set_cancel_callback(int (*should_stop)(void*), void* context) {
  cancel_callback = {should_stop, context};
  has_had_callback = true;
}

void rondel_results_free(rondel_results* results) { delete results; }

rondel_status rondel_stream_create(const rondel_model* model, rondel_stream** stream) {
  return create(stream, [&] { return rondel_stream{RONDEL_PRESENT(model)->model}; });
}

void rondel_stream_free(rondel_stream* stream) { delete stream; }

rondel_status rondel_stream_inputs(const rondel_stream* stream, const rondel_port** ports, size_t* count) {
  return guarded([&] { give(RONDEL_PRESENT(stream)->inputs.ports, ports, count); });
}

rondel_status rondel_stream_outputs(const rondel_stream* stream, const rondel_port** ports, size_t* count) {
  return guarded([&] { give(RONDEL_PRESENT(stream)->outputs.ports, ports, count); });
}

rondel_status rondel_stream_state_ports(const rondel_stream* stream, const rondel_port** ports,
                                        size_t* count) {
  return guarded([&] { give(RONDEL_PRESENT(stream)->state.ports, ports, count); });
}

rondel_status rondel_stream_reserve(rondel_stream* stream, const rondel_tensor* largest, size_t count) {
  return guarded([&] {
    const std::vector<Port>& ports = RONDEL_PRESENT(stream)->stream.inputs();
    if (count != ports.size()) throw std::invalid_argument("count is not that of the stream's inputs");
    ByName<Shape> shapes;
    for (const rondel_tensor& tensor : span_of(largest, count, "largest")) {
      const TensorView view = to_view(tensor);
      shapes.emplace(ports[shapes.size()].name, Shape(view.shape.begin(), view.shape.end()));
    }
    stream->stream.reserve(shapes);
  });
}

rondel_status rondel_stream_step(rondel_stream* stream, const rondel_tensor* inputs, size_t count) {
  return guarded([&] {
    if (RONDEL_PRESENT(stream)->is_busy.exchange(true))
      throw Error("the stream is in another call; give each thread its own");
    const auto release = [](rondel_stream* held) { held->is_busy = false; };
    const std::unique_ptr<rondel_stream, decltype(release)> turn(stream);
    to_views(inputs, count, stream->views);
    stream->stream.step(stream->views);
  });
}

rondel_status rondel_step_many(rondel_stream* const* streams, size_t stream_count,
                               const rondel_tensor* inputs, size_t count) {
  return guarded([&] {
    std::vector<Stream*> all;
    for (rondel_stream* const stream : span_of(streams, stream_count, "streams"))
      all.push_back(&RONDEL_PRESENT(stream)->stream);
    std::vector<TensorView> views;
    to_views(inputs, count * stream_count, views);
    step_many(all, views);
  });
}

rondel_status rondel_stream_results(rondel_stream* stream, const rondel_tensor** tensors, size_t* count) {
  return guarded([&] {
    for (size_t k = 0; k < RONDEL_PRESENT(stream)->results.size(); ++k)
      stream->results[k] = from_view(stream->stream.results()[k]);
    give(stream->results, tensors, count);
  });
}

rondel_status rondel_stream_run_clip(rondel_stream* stream, const float* samples, size_t count,
                                     rondel_results** results) {
  return create(results,
                [&] { return RONDEL_PRESENT(stream)->stream.run_clip(span_of(samples, count, "samples")); });
}

rondel_status rondel_stream_reset(rondel_stream* stream) {
  return guarded([&] { RONDEL_PRESENT(stream)->stream.reset(); });
}

rondel_status rondel_stream_get_state(const rondel_stream* stream, rondel_results** state) {
  return create(state, [&] {
    std::vector<Tensor> tensors;
    for (const auto& [name, tensor] : RONDEL_PRESENT(stream)->stream.state()) tensors.push_back(tensor);
    return tensors;
  });
}

rondel_status rondel_stream_set_state(rondel_stream* stream, const rondel_tensor* state, size_t count) {
  return guarded([&] {
    const ByName<std::string>& names = RONDEL_PRESENT(stream)->model.streaming().state;
    if (count != 0 && count != names.size())
      throw std::invalid_argument("count is not that of the stream's state");
    NamedTensors tensors;
    auto name = names.begin();
    for (const rondel_tensor& tensor : span_of(state, count, "state"))
      tensors[(name++)->first] = to_tensor(tensor);
    stream->stream.set_state(tensors);
  });
}
