// The commands, and the flags that they take. Each throws rondel::Error for bad input.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "csv/series.h"
#include "rondel/stream.h"

namespace rondel::cli {

using Clock = std::chrono::steady_clock;

// The values of all the commands' flags, as main.cc parses them. docs/command.md describes each.
struct Flags {
  std::string model;
  int threads = 0;
  std::string precision;

  // How the model streams. The lists hold NAME=VALUE.
  std::vector<std::string> state;
  std::vector<std::string> fixed;
  std::vector<std::string> shapes;
  std::vector<std::string> batch_axes;
  std::vector<std::string> time;
  bool independent = false;
  std::optional<int64_t> rate;
  std::optional<int64_t> window;
  std::optional<int64_t> hop;
  std::optional<int64_t> context;
  std::string stft;

  // Files to read and write. Each entry is FILE or NAME=FILE.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::string format;
  std::optional<int> channel;
  bool resample = false;
  std::optional<double> loudness;
  std::string load_state;
  std::string save_state;

  bool pack = false;
  bool keep_metadata = false;
  bool json = false;
  bool dot = false;
  double seconds = 2;
  std::string trace;

  // Training. A flag that is left out has a default for each task.
  std::string data;
  std::string out;
  std::optional<int64_t> epochs;
  std::optional<int64_t> patience;
  std::optional<int64_t> batch_size;
  std::optional<int64_t> hidden;
  std::optional<int64_t> layers;
  std::optional<double> learning_rate;
  std::string cell;
  std::optional<double> dropout;
  uint64_t seed = 0;
  bool resume = false;
  double checkpoint_seconds = 5;
  std::string metrics;
  std::string plot;

  // For `train forecast` and `forecast`.
  SeriesOptions reading;
  std::string architecture;
  std::string loss;
  std::vector<double> quantiles;
  std::vector<double> split = {0.7, 0.1, 0.2};
  std::optional<int64_t> season;
  std::vector<std::string> targets;
  std::vector<std::string> columns;
  std::optional<int64_t> lookback;
  std::optional<int64_t> horizon;

  // For `train text` and `generate`.
  int64_t embedding = 128;
  int64_t steps = 50;
  std::string prompt;
  int64_t length = 500;
  double temperature = 0.8;
};

// Thrown once a run that was asked to stop has saved its work.
struct Interrupted : Error {
  using Error::Error;
};

// The metadata key under which `train` records a model's task.
inline constexpr const char* kTaskKey = "rondel.task";

// One function for each command.
void run(const Flags& flags);
void convert(const Flags& flags);
void inspect(const Flags& flags);
void bench(const Flags& flags);
void profile_model(const Flags& flags);
void train_forecast(const Flags& flags);
void forecast(const Flags& flags);
void train_text(const Flags& flags);
void generate(const Flags& flags);
void demo(const Flags& flags);

// In forecast.cc: a forecaster's inputs, from the last rows of a CSV file. Empty unless the model is from
// `train forecast` and its one input is such a file.
std::optional<NamedTensors> forecast_inputs(const Flags& flags, const Model& model);
// Does the work of `run` for a forecaster and a CSV file. Returns false for any other model or input.
bool run_forecast(const Flags& flags, const Model& model);

// In open_model.cc: loads the model, and adds the flags to what it records about streaming. Unless
// `may_change_rate`, --rate alone cannot overrule a recorded rate.
Model open_model(const Flags& flags, bool may_change_rate = false);

}  // namespace rondel::cli
