// What `bench` and `profile` measure: one run of a model, or one step if it has state.
#pragma once

#include "ports/inputs.h"
#include "support/text.h"

namespace rondel::cli {

// A callable that runs the model on given or made-up inputs. The constructor makes one call, to warm up.
struct TimedCall {
  TimedCall(const Model& model, const Flags& flags)
      : steps(runs_by_frame(model)),
        stream(model, {.streaming = {.independent = !steps},
                       .threads = steps ? std::max(flags.threads, 1) : flags.threads}) {
    const std::optional<NamedTensors> history = forecast_inputs(flags, model);
    given = history ? Given{*history} : read_inputs(flags.inputs, stream.inputs(), stream.inputs(), {});
    if (!given.audio.empty()) fail("this takes the values of one run or step, not audio");
    shape_tables(given, stream.inputs(), model.streaming());
    make_up(stream.inputs(), model.streaming(), given.tensors);
    views = views_for(stream.inputs(), given.tensors);
    (*this)();
  }

  void operator()() { stream.step(views); }

  bool steps;  // whether a call is one step of a stream, rather than a whole run
  Stream stream;
  Given given;
  std::vector<TensorView> views;
};

}  // namespace rondel::cli
