// What `bench` and `profile` measure: one run of a model, or one step if it has state.
#pragma once

#include "inputs.h"
#include "text.h"

namespace rondel::cli {

struct TimedCall {
  TimedCall(const Model& model, const Flags& flags)
      : steps(!model.streaming().state.empty() ||
              (model.streaming().framing && model.streaming().framing->window > 0)),
        stream(model, {.threads = steps ? std::max(flags.threads, 1) : flags.threads}),
        given(read_inputs(flags.inputs, stream.inputs(), stream.inputs(), {})) {
    if (given.audio) fail("this takes the values of one run or step, not audio");
    shape_tables(given, stream.inputs(), model.streaming());
    make_up(stream.inputs(), model.streaming(), given.tensors);
    views = views_for(stream.inputs(), given.tensors);
    (*this)();
  }

  void operator()() { stream.step(views); }

  bool steps;
  Stream stream;
  Given given;
  std::vector<TensorView> views;
};

}  // namespace rondel::cli
