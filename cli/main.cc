// The command line. Only this file sees CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <charconv>
#include <iostream>

#include "commands/commands.h"
#include "rondel/trace.h"
#include "support/escape.h"
#include "support/files.h"
#include "support/text.h"
#include "system/system.h"

namespace rondel::cli {
namespace {

constexpr int64_t kMostLayers = 32;  // the library's limit for one recurrent node

// Adds a flag that may be repeated, and takes one value each time.
CLI::Option* add_list(CLI::App& command, const char* name, std::vector<std::string>& values, const char* form,
                      const char* help) {
  return command.add_option(name, values, help)->type_name(form)->allow_extra_args(false);
}

// CLI11 would read 010 as octal and 0x10 as hexadecimal, and let -1 wrap around to an unsigned number.
void make_integers_decimal(CLI::App& command) {
  for (CLI::Option* const option : command.get_options()) {
    const bool is_unsigned = option->get_type_name().starts_with("UINT");
    if (!is_unsigned && !option->get_type_name().starts_with("INT")) continue;
    const auto respell = [is_unsigned](std::string& text) -> std::string {
      const std::string digits = trimmed(text.starts_with('+') ? text.substr(1) : text);
      const auto read = [&](auto number) {
        const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
        if (error != std::errc() || *end != '\0')
          return printable(text) + " is not a whole decimal number in range";
        text = std::to_string(number);
        return std::string();
      };
      return is_unsigned ? read(uint64_t{}) : read(int64_t{});
    };
    option->transform(CLI::Validator(respell, ""));
  }
  for (CLI::App* const inner : command.get_subcommands({})) make_integers_decimal(*inner);
}

void perform(void (*action)(const Flags&), const Flags& flags) {
  if (!flags.model.empty()) note_input(flags.model, "the model");
  if (!flags.data.empty()) note_input(flags.data, "the data");
  if (flags.trace.empty()) return action(flags);
  claim_trace(flags.trace);
  Trace trace(path_named(flags.trace));
  action(flags);
  std::cout.flush();  // the trace may go to the same place
  if (const TraceCounts counts = trace.finish(); counts.dropped > 0)
    std::cerr << "rondel: the trace has the first " << counts.ranges << " ranges, and no room for "
              << counts.dropped << " more\n";
}

CLI::App& add_action(CLI::App& app, Flags& flags, const char* name, const char* help,
                     void (*action)(const Flags&)) {
  CLI::App& command = *app.add_subcommand(name, help)->callback([&flags, action] { perform(action, flags); });
  command.add_option("--threads", flags.threads,
                     "The most threads to use; by default all, and one for a stream");
  command.add_option("--trace", flags.trace, "Writes where the time went, for Perfetto")->type_name("FILE");
  return command;
}

CLI::App& add_command(CLI::App& app, Flags& flags, const char* name, const char* help,
                      void (*action)(const Flags&)) {
  CLI::App& command = add_action(app, flags, name, help, action);
  command.add_option("MODEL", flags.model, "An ONNX, .rondel or .nam file, or an amp model in JSON")
      ->required();
  return command;
}

template <class Number>
void add_count(CLI::App& command, const char* name, Number& number, const char* help, int64_t least = 1,
               int64_t most = 1 << 24) {
  command.add_option(name, number, help)->check(CLI::Range(least, most).description(""));
}

CLI::App& add_task(CLI::App& app, Flags& flags, const char* name, const char* help,
                   void (*action)(const Flags&)) {
  CLI::App& command = add_action(app, flags, name, help, action);
  command.add_option("FILE", flags.data, "The data")->required();
  command
      .add_option("-o,--out,--output", flags.out, "The .rondel file to write; its checkpoint lies beside it")
      ->required();
  command.add_flag("--resume", flags.resume, "Go on from the checkpoint");
  add_count(command, "--epochs", flags.epochs, "The most passes over the data");
  add_count(command, "--patience", flags.patience, "Stop after this many epochs with no gain; 0 for never",
            0);
  add_count(command, "--batch-size", flags.batch_size, "Sequences in a step");
  command.add_option("--learning-rate", flags.learning_rate, "Of AdamW; by default 0.002");
  command.add_option("--cell", flags.cell, "lstm, gru or rnn");
  add_count(command, "--hidden", flags.hidden, "Units in a layer");
  add_count(command, "--layers", flags.layers, "Recurrent layers", 1, kMostLayers);
  command.add_option("--dropout", flags.dropout,
                     "After each recurrent layer; by default none, or 0.1 in segrnn");
  command.add_option("--seed", flags.seed, "For the first weights, dropout and shuffling");
  command.add_option("--checkpoint-seconds", flags.checkpoint_seconds,
                     "The time between checkpoints; by default 5");
  command.add_option("--metrics", flags.metrics, "Writes each epoch's losses as CSV")->type_name("FILE");
  command.add_option("--plot", flags.plot, "Draws the losses, and a forecast, as SVG")->type_name("FILE");
  return command;
}

void add_series_reading(CLI::App& command, SeriesOptions& reading) {
  add_list(command, "--id", reading.ids, "COLUMN", "A column that tells several series apart");
  add_list(command, "--date", reading.dates, "COLUMN",
           "A column of the time, or none; by default they are found");
  command.add_option("--date-format", reading.date_format, "The form of the dates, as in %d/%m/%Y")
      ->type_name("FORMAT");
  add_list(command, "--missing", reading.missing, "VALUE",
           "A value that stands for a missing one, as -200 may");
  add_list(command, "--real", reading.real, "VALUE", "A far-out value that recurs, and is data");
  command.add_option("--decimal", reading.decimal, "The mark before decimals, where the numbers do not tell")
      ->transform(CLI::IsMember({"point", "comma"}, CLI::ignore_case));
  CLI::Option* const fill =
      command
          .add_option("--fill", reading.fill,
                      "The targets at steps that have no row: a number, such as 0, or missing")
          ->type_name("VALUE");
  command
      .add_flag("--ignore-gaps", reading.ignores_gaps,
                "Take each row as one step after the last, whatever its time")
      ->excludes(fill);
}

void add_training(CLI::App& app, Flags& flags) {
  CLI::App& training = *app.add_subcommand("train", "Trains a model")->require_subcommand(1);
  CLI::App& forecast =
      add_task(training, flags, "forecast", "A forecaster of columns of a CSV file", train_forecast);
  add_list(forecast, "--target", flags.targets, "COLUMN",
           "A column to forecast, by name or by number from 1; * for all")
      ->required();
  add_list(forecast, "--column", flags.columns, "NAME", "Another column that the model sees");
  add_count(forecast, "--lookback", flags.lookback,
            "Rows that it sees; by default 96, or fewer for a short file");
  add_count(forecast, "--horizon", flags.horizon,
            "Rows that it forecasts; by default 24, or fewer for a short file");
  forecast.add_option("--quantiles", flags.quantiles, "Also forecast these quantiles, as in 0.1,0.9")
      ->delimiter(',')
      ->allow_extra_args(false);
  forecast.add_option("--model", flags.architecture, "The network; by default segrnn")
      ->transform(CLI::IsMember({"segrnn", "gru"}, CLI::ignore_case));
  forecast
      .add_option("--loss", flags.loss,
                  "absolute aims at the median, and squared at the mean; by default absolute")
      ->transform(CLI::IsMember({"absolute", "squared", "mixed"}, CLI::ignore_case));
  forecast
      .add_option("--split", flags.split,
                  "The shares or steps to train, validate and test on; by default 0.7,0.1,0.2")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_count(forecast, "--season", flags.season, "Steps in a season; by default a day, a week or a year");
  add_series_reading(forecast, flags.reading);

  CLI::App& forecasting = add_command(
      app, flags, "forecast", "Writes dated forecasts, from a model of `train forecast`", cli::forecast);
  forecasting.add_option("FILE", flags.data, "The series to go on from")->required();
  add_list(forecasting, "-o,--out,--output", flags.outputs, "FILE",
           "The CSV file to write; by default the standard output");
  forecasting.add_option("--plot", flags.plot, "Draws the history, the forecast and its band, as SVG")
      ->type_name("FILE");
  add_series_reading(forecasting, flags.reading);

  CLI::App& text = add_task(training, flags, "text", "A model of the next character of a text", train_text);
  add_count(text, "--embedding", flags.embedding, "Features of a character; by default 128");
  add_count(text, "--steps", flags.steps, "Characters that a gradient goes back through; by default 50");

  CLI::App& generating =
      add_command(app, flags, "generate", "Writes text, from a model of `train text`", generate);
  generating.add_option("--prompt", flags.prompt, "The text to go on from");
  add_count(generating, "--length", flags.length, "Characters to write; by default 500", 0);
  generating.add_option("--temperature", flags.temperature, "0 takes the likeliest; by default 0.8")
      ->check(CLI::Range(0.0, 1e6));
  generating.add_option("--seed", flags.seed, "The same seed gives the same text");

  add_action(app, flags, "demo", "Trains, saves, loads and streams a small forecaster", demo);
}

void add_inputs(CLI::App& command, Flags& flags, const char* help) {
  command.add_option("FILE", flags.inputs, help);
  const auto named = std::make_shared<std::vector<std::string>>();
  add_list(command, "-i,--input", *named, "NAME=FILE", "The same for one input among several");
  command.parse_complete_callback(
      [&flags, named] { flags.inputs.insert(flags.inputs.end(), named->begin(), named->end()); });
}

void add_streaming(CLI::App& command, Flags& flags) {
  add_list(command, "--time", flags.time, "NAME=AXIS",
           "The time axis of an input, to stream a model that was written for whole clips");
  add_list(command, "--state", flags.state, "IN=OUT",
           "An input that is state, and the output that gives its next value");
  add_list(command, "--fix", flags.fixed, "NAME=VALUE", "An input that never changes: a number, or a file");
  add_list(command, "--shape", flags.shapes, "NAME=1,576",
           "The shape of an input, where the model leaves it open");
  add_list(command, "--batch-axis", flags.batch_axes, "NAME=AXIS",
           "The axis along which streams are batched");
  command.add_flag("--independent", flags.independent,
                   "Frames are separate windows: a recurrent layer with no --state starts again at each");
  command.add_option("--rate", flags.rate,
                     "The sample rate that the model was made for, which the audio must have");
  command.add_option("--window", flags.window,
                     "Samples in a frame, with those that it shares with the frame before");
  command.add_option("--hop", flags.hop, "Samples from one frame to the next; by default the window");
  command.add_option("--context", flags.context,
                     "Samples put in front of the clip; by default window - hop, or window / 2 for an STFT");
  command.add_option("--stft", flags.stft,
                     "The model takes spectra with this window: hann, sqrt-hann, hamming or rectangular");
  command.add_option("--precision", flags.precision,
                     "ieee, fp16, bf16 or int8; by default the file's, or ieee");
}

int main(int count, char** words) {
  Flags flags;
  CLI::App app("Trains and runs recurrent networks.", "rondel");
  app.set_version_flag("--version", std::string(version()));
  app.require_subcommand(1);

  CLI::App& running =
      add_command(app, flags, "run", "Runs a model on files; a model with state runs frame by frame", run);
  add_inputs(running, flags, "Audio, CSV, .npy or safetensors; - reads the standard input to its end");
  add_list(running, "-o,--output", flags.outputs, "[NAME=]FILE",
           "Where the outputs, one of them or a final state go; by default the standard output");
  running.add_option("--format", flags.format,
                     "csv, json, npy, safetensors, wav, flac, ...; by default the file's extension");
  running.add_option("--channel", flags.channel, "The channel to take from audio that has several, from 1");
  running.add_flag("--resample", flags.resample,
                   "Bring audio to the model's sample rate, and its output back to the file's");
  running
      .add_option("--loudness", flags.loudness,
                  "Scale the audio of a .nam model to this loudness in dB; its plug-in takes -18")
      ->check(CLI::Range(-200.0, 200.0));
  running.add_option("--load-state", flags.load_state, "Go on from a file of --save-state")
      ->type_name("FILE");
  running
      .add_option("--save-state", flags.save_state,
                  "Leave the clip open, and write the stream's state as safetensors")
      ->type_name("FILE");
  add_streaming(running, flags);
  add_series_reading(*running.add_option_group("For a forecaster's CSV file"), flags.reading);

  CLI::App& converting = add_command(app, flags, "convert",
                                     "Writes a .rondel file, which records how the model streams", convert);
  converting.add_option("OUT", flags.outputs, "The file to write")
      ->required()
      ->expected(1)
      ->allow_extra_args(false);
  converting.add_flag("--pack", flags.pack,
                      "Also store the weights as packed for this machine's instruction set");
  converting.add_flag("--keep-metadata", flags.keep_metadata, "Also store source paths and stacks");
  converting
      .add_option("--check", flags.inputs,
                  "Prints the size, and the speed and the error against ieee on these inputs")
      ->type_name("[NAME=]FILE ...");
  add_streaming(converting, flags);

  CLI::App& inspecting = add_command(app, flags, "inspect", "Describes a model", inspect);
  CLI::Option* const json = inspecting.add_flag("--json", flags.json, "As JSON");
  inspecting.add_flag("--dot", flags.dot, "As a Graphviz graph")->excludes(json);

  for (CLI::App* const timing :
       {&add_command(app, flags, "bench", "Times a run, or a step of a model with state", bench),
        &add_command(app, flags, "profile", "Shows the time of each layer and op, and what bounds it",
                     profile_model)}) {
    add_inputs(*timing, flags, "Values for the input, or a forecaster's CSV file; by default random ones");
    timing->add_option("--seconds", flags.seconds, "How long to measure")->check(CLI::Range(0.0, 3600.0));
    timing->add_flag("--json", flags.json, "As JSON");
    add_streaming(*timing, flags);
  }
  add_training(app, flags);
  make_integers_decimal(app);

  try {
    // CLI11 takes the arguments last first, and without the program's name.
    const std::vector<std::string> arguments = system::start(count, words);
    app.parse(std::vector(arguments.rbegin(), arguments.rend() - (arguments.empty() ? 0 : 1)));
    if (!std::cout.flush()) throw Error("the standard output cannot be written");
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const Interrupted& error) {
    std::cerr << "rondel: " << printable(error.what()) << '\n';
    return 130;
  } catch (const std::bad_alloc&) {
    std::cerr << "rondel: out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << "rondel: " << printable(error.what()) << '\n';
  }
  return 1;
}

}  // namespace
}  // namespace rondel::cli

int main(int count, char** words) { return rondel::cli::main(count, words); }
