// What the tasks of `rondel train` share.
#pragma once

#include "commands/commands.h"
#include "rondel/train.h"
#include "support/chart.h"

namespace rondel::cli {

// Throws if a file that the flags name could not be written, or would replace one that it should not.
void check_training_outputs(const Flags& flags);

// Claims the file for a plot, unless the path is empty.
void claim_plot(const std::string& path);

// A setting of the run that is to be resumed, which is empty if it has none such. Nothing if there is no run.
std::optional<std::string> resumed_setting(const Flags& flags, const std::string& key);

// The recurrent layers that the flags ask for. `config` has the defaults, and takes the flags' values, which
// are also recorded in `settings`.
layers::Layer recurrent_body(const Flags& flags, RnnConfig& config, Metadata& settings);

// Calls train::fit with a checkpoint beside the model, a progress bar, a line for each epoch, and a clean
// stop on Ctrl-C. `values` is the raw data, whose hash a resumed run must match.
train::FitResult fit_for(const Flags& flags, train::Trainer& trainer, const train::Dataset& data,
                         train::FitOptions options, const Tensor& values);

// Saves the model, and the metrics and the plot if they are asked for. The plot has a chart of the losses,
// and then `charts`.
void save_training(const Flags& flags, const Model& model, const Metadata& metadata,
                   const train::FitResult& result, std::vector<Chart> charts);

}  // namespace rondel::cli
