// Running a model on what files give: once, or frame by frame.
#pragma once

#include "inputs.h"
#include "outputs.h"

namespace rondel::cli {

using Deliver = std::function<void(const Results&)>;
// Is told the outputs just before the work starts.
using Prepare = std::function<Deliver(const std::vector<Port>& ports, bool by_frame)>;

void run_on(const Flags& flags, const Model& model, Given given, const Prepare& prepare);

}  // namespace rondel::cli
