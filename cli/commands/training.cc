#include "commands/training.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <csignal>
#include <iostream>

#include "support/escape.h"
#include "support/files.h"
#include "support/progress.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

namespace fs = std::filesystem;

volatile std::sig_atomic_t is_interrupted = 0;

// A second signal ends the process at once.
void on_signal(int number) {
  is_interrupted = 1;
  std::signal(number, SIG_DFL);
}

std::string checkpoint_path(const Flags& flags) { return flags.out + ".checkpoint"; }

RnnMode mode_named(const std::string& cell) {
  const std::string name = lower_case(cell);
  if (name == "lstm") return RnnMode::LSTM;
  if (name == "gru") return RnnMode::GRU;
  if (name == "rnn") return RnnMode::RNN_TANH;
  fail("--cell is \"", cell, "\", expected lstm, gru or rnn");
}

}  // namespace

void check_training_outputs(const Flags& flags) {
  claim_model(flags.out);
  claim_checkpoint(checkpoint_path(flags));
  if (!flags.metrics.empty()) claim_output(flags.metrics, "the metrics");
  claim_plot(flags.plot);
}

void claim_plot(const std::string& path) {
  if (!path.empty()) claim_output(path, "the plot");
  if (!extension_of(path).empty() && !lower_case(path).ends_with(".svg"))
    fail(path, ": a plot is SVG, so give it a name that ends in .svg");
}

std::optional<std::string> resumed_setting(const Flags& flags, const std::string& key) {
  const fs::path checkpoint = path_named(checkpoint_path(flags));
  if (!flags.resume || !fs::exists(checkpoint)) return {};
  return load_safetensors(checkpoint).metadata["settings." + key];
}

layers::Layer recurrent_body(const Flags& flags, RnnConfig& config, Metadata& settings) {
  config.mode = flags.cell.empty() ? config.mode : mode_named(flags.cell);
  config.hidden_size = flags.hidden.value_or(config.hidden_size);
  config.num_layers = flags.layers.value_or(config.num_layers);
  config.dropout = flags.dropout.value_or(config.dropout);
  settings.insert({{"cell", joined(to_string(config.mode))},
                   {"hidden", joined(config.hidden_size)},
                   {"layers", joined(config.num_layers)},
                   {"dropout", joined(config.dropout)}});
  return layers::recurrent(config);
}

train::FitResult fit_for(const Flags& flags, train::Trainer& trainer, const train::Dataset& data,
                         train::FitOptions options, const Tensor& values) {
  const std::string checkpoint = checkpoint_path(flags);
  options.checkpoint = path_named(checkpoint);
  if (flags.resume && !fs::exists(options.checkpoint))
    std::cerr << printable(joined("rondel: there is no ", checkpoint, " yet, so training starts afresh"))
              << '\n';
  if (!flags.resume && fs::exists(options.checkpoint))
    std::cerr << "rondel: starting afresh, as there is no --resume; the last checkpoint is renamed to end in "
                 ".old\n";
  options.checkpoint_seconds = flags.checkpoint_seconds;
  options.resume = flags.resume;
  options.settings["data"] = joined(std::hex, XXH3_64bits(values.raw_data(), values.nbytes()));

  std::optional<Progress> progress;
  size_t printed = 0;
  options.on_progress = [&](const train::FitProgress& now) {
    if (!progress) progress.emplace(std::max(options.epochs, now.epoch + 1) * now.batches, "batches");
    for (; printed < now.history.size(); ++printed) {
      progress->clear();
      std::cout << "epoch " << printed + 1 << "  training loss " << std::setprecision(5)
                << now.history[printed].training << "  validation loss " << now.history[printed].validation
                << std::endl;
    }
    progress->show(now.epoch * now.batches + now.batch, joined("loss ", std::setprecision(4), now.loss));
    return is_interrupted == 0;
  };
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, on_signal);
  train::FitResult result;
  try {
    result = train::fit(trainer, data, options);
  } catch (const Error& error) {
    fail(error.what(), progress ? "; the last good checkpoint is " + checkpoint : "");
  }
  if (result.was_stopped)
    throw Interrupted(
        joined("stopped after step ", trainer.steps(), "; add --resume to go on from ", checkpoint));
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, SIG_DFL);
  return result;
}

void save_training(const Flags& flags, const Model& model, const Metadata& metadata,
                   const train::FitResult& result, std::vector<Chart> charts) {
  model.with_metadata(metadata, std::vector<Metadata>(model.nodes().size())).save(path_named(flags.out));
  std::cout << printable(joined("saved ", flags.out, ", as it was after epoch ", result.best_epoch)) << '\n';
  std::string table = "epoch,training_loss,validation_loss\n";
  Chart losses{"Loss", "epoch", {{"training", 1, {}}, {"validation", 1, {}}}};
  for (const auto& [training, validation] : result.history) {
    losses.lines[0].values.push_back(training);
    losses.lines[1].values.push_back(validation);
    table += joined(losses.lines[0].values.size(), ',', training, ',', validation, '\n');
  }
  charts.insert(charts.begin(), losses);
  if (!flags.metrics.empty()) write_file(flags.metrics, table);
  if (!flags.plot.empty()) write_file(flags.plot, svg_of(charts));
}

}  // namespace rondel::cli
