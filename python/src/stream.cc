// Streams, for rondel/_streams.py.
#include "arrays.h"

namespace rondel::python {
namespace {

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

// Each stream's results. Where all have one shape they are rows of one array, as those are far quicker to
// make.
nb::list results_of(const std::vector<BoundStream*>& streams) {
  nb::list results;
  const auto is_like_first = [&](const BoundStream* each) {
    return std::ranges::equal(
        each->stream.results(), streams[0]->stream.results(), [](const TensorView& a, const TensorView& b) {
          return a.dtype == b.dtype && !a.shape.empty() && std::ranges::equal(a.shape, b.shape);
        });
  };
  if (streams.empty() || !std::ranges::all_of(streams, is_like_first)) {
    for (const BoundStream* const each : streams)
      results.append(copies_of(each->stream.results(), each->outputs));
    return results;
  }
  std::vector<nb::dict> dicts(streams.size());
  for (size_t k = 0; k < streams[0]->outputs.keys.size(); ++k) {
    const TensorView& first = streams[0]->stream.results()[k];
    Shape shape{std::ssize(streams)};
    shape.insert(shape.end(), first.shape.begin(), first.shape.end());
    const auto [array, data] = new_array({nullptr, first.dtype, shape});
    const int64_t nbytes = first.nbytes();
    for (int64_t s = 0; s < std::ssize(streams); ++s) {
      std::copy_n(static_cast<const std::byte*>(streams[s]->stream.results()[k].data), nbytes,
                  static_cast<std::byte*>(data) + s * nbytes);
      const nb::object row = nb::steal(PySequence_GetItem(array.ptr(), s));
      if (!row) throw nb::python_error();
      dicts[s][streams[s]->outputs.keys[k]] = row;
    }
  }
  for (const nb::dict& each : dicts) results.append(each);
  return results;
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
  return with_streams(streams, work, [&](bool) { return results_of(streams); });
}

struct BoundAudio {
  std::unique_ptr<AudioStream> audio;
  std::vector<std::vector<Tensor>> steps;  // the model's outputs in the last call
  bool is_busy = false;

  // Runs work(outputs) without the GIL. Returns each output's samples, and the model's outputs at each step.
  template <class Work>
  auto run(int64_t room, const Work& work) {
    const Busy busy(is_busy);
    std::vector<Tensor> tensors;
    std::vector<float*> outputs;
    for (size_t k = 0; k < audio->outputs().size(); ++k)
      outputs.push_back(tensors.emplace_back(Tensor::empty({room})).data());
    Interruptible unlocked;
    steps.clear();
    const int64_t count = work(outputs);
    for (Tensor& tensor : tensors) tensor = {tensor.storage(), {count}, DType::float32};
    return std::pair(tensors, steps);
  }

  struct Busy {
    explicit Busy(bool& flag) : held(flag) {
      if (std::exchange(held, true)) throw Error("the stream is in another call; give each thread its own");
    }
    ~Busy() { held = false; }
    bool& held;
  };
};

void bind_audio(nb::module_& module) {
  nb::class_<BoundAudio>(module, "AudioStream")
      .def("process",
           [](BoundAudio& self, const std::vector<Tensor>& channels) {
             std::vector<const float*> inputs;
             for (const Tensor& channel : channels) {
               inputs.push_back(channel.values<const float>().data());
               if (channel.numel() != channels[0].numel()) throw Error("the inputs differ in length");
             }
             const int64_t count = channels.empty() ? 0 : channels[0].numel();
             return self.run(count, [&](std::span<float* const> outputs) {
               return self.audio->process(inputs, outputs, count), count;
             });
           })
      .def("finish",
           [](BoundAudio& self) {
             return self.run(self.audio->longest_tail(),
                             [&](std::span<float* const> outputs) { return self.audio->finish(outputs); });
           })
      .def("reset", [](BoundAudio& self) { BoundAudio::Busy{self.is_busy}, self.audio->reset(); })
      .def("state", [](BoundAudio& self) { return BoundAudio::Busy{self.is_busy}, self.audio->state(); })
      .def("set_state",
           [](BoundAudio& self, const NamedTensors& state) {
             BoundAudio::Busy{self.is_busy}, self.audio->set_state(state);
           })
      .def("layout", [](const BoundAudio& self) {
        return std::tuple(self.audio->inputs(), self.audio->outputs(),
                          fields_of(Names(self.audio->stream().outputs())), self.audio->latency());
      });
}

}  // namespace

nb::object bound(Stream stream) { return nb::cast(BoundStream{std::move(stream)}); }

nb::object bound_audio(const Model& model, AudioOptions options) {
  nb::object object = nb::cast(BoundAudio());
  BoundAudio& bound = nb::cast<BoundAudio&>(object);
  options.on_step = [&bound](std::span<const TensorView> results) {
    bound.steps.emplace_back();
    for (const TensorView& result : results) bound.steps.back().push_back(result.clone());
  };
  {
    Interruptible unlocked;
    bound.audio = std::make_unique<AudioStream>(model, options);
  }
  return object;
}

void bind_streams(nb::module_& module) {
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
      .def("reset_row", [](BoundStream& self, int64_t row) { self.stream.reset(row); })
      .def("flush",
           [](BoundStream* self) {
             return with_streams(
                 {&self, 1}, [&] { return self->stream.flush(); },
                 [&](auto results) { return copies_of(results, self->outputs); });
           })
      .def("delay", [](const BoundStream& self) { return self.stream.delay(); })
      .def("time_axes", [](const BoundStream& self) { return self.stream.time_axes(); })
      .def("state", [](const BoundStream& self) { return self.stream.state(); })
      .def("set_state", [](BoundStream& self, const NamedTensors& state) { self.stream.set_state(state); })
      .def("ports", [](const BoundStream& self) {
        return std::tuple(fields_of(self.inputs), fields_of(self.outputs));
      });

  module.def("step_many", step_all);
  bind_audio(module);
}

}  // namespace rondel::python
