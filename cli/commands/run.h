// Running a model on what files give: once, or as a stream.
#pragma once

#include "ports/inputs.h"
#include "ports/outputs.h"

namespace rondel::cli {

// What a caller wants of a run.
struct Delivery {
  std::function<void(const Results&)> deliver;
  std::vector<std::string> audio = {};  // the outputs that it will ask for as audio
  bool wants_tensors = true;
};
// Called with the output ports just before the work starts, so that it can fail early.
using Prepare = std::function<Delivery(const std::vector<Port>& ports, bool by_frame)>;

// Runs the model on `given`: as a stream if it has state or a time axis, or frames the audio, and otherwise
// once.
void run_on(const Flags& flags, const Model& model, Given given, const Prepare& prepare);

// Turns the output of that name into audio.
using ToAudio = std::function<Audio(const std::string& name, const Tensor& output)>;
// Runs the model on whole inputs, and delivers its outputs.
void run_once(const Model& model, Given given, const Prepare& prepare, const ToAudio& to_audio = {});

// In run_audio.cc: streams audio, or gives it to the model whole.
void run_on_audio(const Flags& flags, const Model& model, const Given& given, const Prepare& prepare);
void run_once_on_audio(const Flags& flags, const Model& model, Given given, const Prepare& prepare);

// In run_stream.cc: streams tables and arrays.
void run_on_frames(const Flags& flags, const Model& model, const Given& given, const Prepare& prepare);
void run_along_time(const Flags& flags, const Model& model, Given given, const Prepare& prepare);
// The settings of a stream, with the given inputs that are state as its first state. One that the model
// fixes, or with `fixes_all` any other, is fixed at its given value.
StreamOptions stream_options(const Flags& flags, const Model& model, const Given& given, bool fixes_all);
inline constexpr const char* kStateUse = "the state that was loaded";
// The state of --load-state, or none.
NamedTensors loaded_state(const Flags& flags);
// Puts the final state in the results.
void keep_state(const Flags& flags, const Model& model, const NamedTensors& state, Results& results);
// Tensors joined along an axis.
Tensor joined_along(const std::vector<Tensor>& pieces, int64_t axis);

}  // namespace rondel::cli
