// The C interface to streams.
#include "capi/common.h"
#include "runtime/stream_data.h"

using namespace rondel;
using namespace rondel::capi;

// NOLINTNEXTLINE(readability-identifier-naming)
struct rondel_stream {
  Stream stream;
  Ports inputs{stream.inputs()};
  Ports outputs{stream.outputs()};
  Ports state{stream.state_ports()};
  std::atomic<bool> is_busy{false};  // guards `views`
  std::vector<TensorView> views{stream.inputs().size()};
  std::vector<rondel_tensor> results{stream.outputs().size()};
};

rondel_status rondel_stream_create_with(const rondel_model* model, const rondel_options* options,
                                        rondel_stream** stream) {
  return create(stream, [&] {
    return rondel_stream{Stream(RONDEL_PRESENT(model)->model, stream_options(read_options(options)))};
  });
}

rondel_status rondel_stream_create(const rondel_model* model, rondel_stream** stream) {
  return rondel_stream_create_with(model, nullptr, stream);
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
    const Turn turn(RONDEL_PRESENT(stream)->is_busy);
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
    const Stream& own = RONDEL_PRESENT(stream)->stream;
    give_results(own, stream->results, tensors, count);
  });
}

rondel_status rondel_stream_flush(rondel_stream* stream) {
  return guarded([&] { RONDEL_PRESENT(stream)->stream.flush(); });
}

rondel_status rondel_stream_delay(const rondel_stream* stream, int64_t* frames) {
  return guarded([&] { *RONDEL_PRESENT(frames) = RONDEL_PRESENT(stream)->stream.delay(); });
}

rondel_status rondel_stream_run_frames(rondel_stream* stream, const rondel_tensor* inputs, size_t count,
                                       rondel_results** results) {
  return create(results, [&] {
    std::vector<TensorView> views;
    to_views(inputs, count, views);
    return RONDEL_PRESENT(stream)->stream.run_frames(views);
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
    const NamedTensors all = RONDEL_PRESENT(stream)->stream.state();
    for (const Port& port : stream->stream.state_ports()) {
      if (all.contains(port.name)) tensors.push_back(all.at(port.name));
    }
    if (all.contains(kCallName)) tensors.push_back(all.at(kCallName));
    return tensors;
  });
}

rondel_status rondel_stream_set_state(rondel_stream* stream, const rondel_tensor* state, size_t count) {
  return guarded([&] {
    const std::vector<Port>& names = RONDEL_PRESENT(stream)->stream.state_ports();
    const auto given = span_of(state, count, "state");
    NamedTensors tensors;
    if (count > 0 && StreamData::of(stream->stream).call_number != nullptr)
      tensors[kCallName] = to_tensor(given[--count]);
    if (count != 0 && count != names.size())
      throw std::invalid_argument("count is not that of the stream's state");
    for (size_t k = 0; k < count; ++k) tensors[names[k].name] = to_tensor(given[k]);
    stream->stream.set_state(tensors);
  });
}

rondel_status rondel_stream_reset_row(rondel_stream* stream, int64_t row) {
  return guarded([&] { RONDEL_PRESENT(stream)->stream.reset(row); });
}

rondel_status rondel_stream_state_bytes(const rondel_stream* stream, size_t* size) {
  return guarded([&] { *RONDEL_PRESENT(size) = RONDEL_PRESENT(stream)->stream.state_bytes(); });
}

rondel_status rondel_stream_save_state(const rondel_stream* stream, void* bytes, size_t size) {
  return guarded([&] {
    RONDEL_PRESENT(stream)->stream.save_state(span_of(static_cast<std::byte*>(bytes), size, "bytes"));
  });
}

rondel_status rondel_stream_load_state(rondel_stream* stream, const void* bytes, size_t size) {
  return guarded([&] {
    RONDEL_PRESENT(stream)->stream.load_state(span_of(static_cast<const std::byte*>(bytes), size, "bytes"));
  });
}
