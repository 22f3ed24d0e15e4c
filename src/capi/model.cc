// The C interface to models.
#include "base/build_options.h"
#include "capi/common.h"
#include "rondel/internal/text.h"

using namespace rondel;
using namespace rondel::capi;

namespace {

ModelOptions model_options(const rondel_options* given) {
  const rondel_options options = read_options(given);
  return {.threads = options.threads,
          .precision = parse_optional_precision(options.precision),
          .verify = options.skip_checksums == 0,
          .copy = options.map_file == 0,
          .memory_limit = options.memory_limit == 0 ? ModelOptions().memory_limit : options.memory_limit};
}

rondel_options with_threads(int threads) {
  rondel_options options = RONDEL_OPTIONS_INIT;
  options.threads = threads;
  return options;
}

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
int rondel_has_same_bits() {
  bool has = false;
  guarded([&] { has = has_same_bits(); });
  return has ? 1 : 0;
}
const char* rondel_last_error() { return last_error; }

rondel_status rondel_model_load_with(const char* path, const rondel_options* options, rondel_model** model) {
  return create(model, [&] {
    return rondel_model{Model::load(path_named(RONDEL_PRESENT(path)), model_options(options))};
  });
}

rondel_status rondel_model_parse_with(const void* bytes, size_t size, const rondel_options* options,
                                      rondel_model** model) {
  return create(model, [&] {
    ModelOptions settings = model_options(options);
    settings.copy = false;  // the storage is a copy
    return rondel_model{Model::parse(
        Storage::from_buffer(span_of(static_cast<const std::byte*>(bytes), size, "bytes")), settings)};
  });
}

rondel_status rondel_model_load(const char* path, int threads, rondel_model** model) {
  const rondel_options options = with_threads(threads);
  return rondel_model_load_with(path, &options, model);
}

rondel_status rondel_model_parse(const void* bytes, size_t size, int threads, rondel_model** model) {
  const rondel_options options = with_threads(threads);
  return rondel_model_parse_with(bytes, size, &options, model);
}

rondel_status rondel_model_get_metadata(const rondel_model* model, const char* key, const char** value) {
  return guarded([&] {
    const Metadata& metadata = RONDEL_PRESENT(model)->model.metadata();
    const auto found = metadata.find(RONDEL_PRESENT(key));
    *RONDEL_PRESENT(value) = found == metadata.end() ? nullptr : found->second.c_str();
  });
}

rondel_status rondel_model_save(const rondel_model* model, const char* path) {
  return guarded([&] {
    if constexpr (kIsRuntimeOnly)
      throw Error("this is Rondel's runtime, which cannot save; link the whole library");
    RONDEL_PRESENT(model)->model.save(path_named(RONDEL_PRESENT(path)));
  });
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

rondel_status rondel_model_set_time_axis(rondel_model* model, const char* input, int64_t axis) {
  return change_streaming(
      model, input, [&](Streaming& streaming, const std::string& name) { streaming.time[name] = axis; });
}

rondel_status rondel_model_set_initial(rondel_model* model, const char* input, const rondel_tensor* value) {
  return change_streaming(model, input, [&](Streaming& streaming, const std::string& name) {
    streaming.initial[name] = to_tensor(*RONDEL_PRESENT(value));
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
