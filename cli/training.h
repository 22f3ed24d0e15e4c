// What the tasks of `rondel train` share.
#pragma once

#include "chart.h"
#include "commands.h"
#include "rondel/train.h"

namespace rondel::cli {

// Throws if a file that the flags name could not be written, or would replace one that it should not.
void check_training_outputs(const Flags& flags);

// The recurrent layers, from the flags and else from `defaults`.
layers::Layer recurrent_body(const Flags& flags, RnnConfig defaults, Metadata& settings);

// `fit`, with a checkpoint beside the model, a progress bar, a line for each epoch, and a clean stop on
// Ctrl-C. `values` is the data, which a run that resumes must have too.
train::FitResult fit_for(const Flags& flags, train::Trainer& trainer, const train::Dataset& data,
                         train::FitOptions options, const Tensor& values);

// The model, and the metrics and the plot if they are asked for. The loss comes before `charts`.
void save_training(const Flags& flags, const Model& model, const Metadata& metadata,
                   const train::FitResult& result, std::vector<Chart> charts);

}  // namespace rondel::cli
