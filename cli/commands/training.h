// What the tasks of `rondel train` share.
#pragma once

#include "commands/commands.h"
#include "rondel/train.h"
#include "support/chart.h"

namespace rondel::cli {

// Throws if a file that the flags name could not be written, or would replace one that it should not.
void check_training_outputs(const Flags& flags);

// The recurrent layers that the flags ask for, with `defaults` for flags that are left out. Records the
// choices in `settings`.
layers::Layer recurrent_body(const Flags& flags, RnnConfig defaults, Metadata& settings);

// Calls train::fit with a checkpoint beside the model, a progress bar, a line for each epoch, and a clean
// stop on Ctrl-C. `values` is the raw data, whose hash a resumed run must match.
train::FitResult fit_for(const Flags& flags, train::Trainer& trainer, const train::Dataset& data,
                         train::FitOptions options, const Tensor& values);

// Saves the model, and the metrics and the plot if they are asked for. The plot has a chart of the losses,
// and then `charts`.
void save_training(const Flags& flags, const Model& model, const Metadata& metadata,
                   const train::FitResult& result, std::vector<Chart> charts);

}  // namespace rondel::cli
