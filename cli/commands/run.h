// Running a model on what files give: once, or frame by frame.
#pragma once

#include "ports/inputs.h"
#include "ports/outputs.h"

namespace rondel::cli {

// Receives the results of a run.
using Deliver = std::function<void(const Results&)>;
// Called with the output ports just before the work starts, so that it can fail early. Returns the function
// that is to receive the results.
using Prepare = std::function<Deliver(const std::vector<Port>& ports, bool by_frame)>;

// Runs the model on `given`: frame by frame if it has state or frames the audio, and otherwise once.
void run_on(const Flags& flags, const Model& model, Given given, const Prepare& prepare);

}  // namespace rondel::cli
