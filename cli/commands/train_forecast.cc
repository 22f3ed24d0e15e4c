// rondel train forecast.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <set>

#include "commands/training.h"
#include "csv/layout.h"
#include "forecast/baselines.h"
#include "forecast/cycles.h"
#include "forecast/network.h"
#include "forecast/report.h"
#include "support/escape.h"
#include "support/json.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

constexpr int64_t kHiddenSize = 64;
constexpr double kLearningRate = 2e-3;

// The defaults of an architecture.
struct Recipe {
  std::string_view name;  // as a checkpoint records it
  Architecture architecture;
  double dropout;
  const char* loss;
  int64_t most_examples;  // in an epoch, counting each target of a window
};
constexpr Recipe kSegRnn{"segrnn", Architecture::segrnn, 0.1, "absolute", 200'000};
constexpr Recipe kGru{"gru", Architecture::gru, 0, "squared", INT64_MAX};
constexpr Recipe kFirstRelease{"", kGru.architecture, kGru.dropout, kGru.loss, kGru.most_examples};

// The targets and then the other columns, each once.
Forecaster columns_asked_for(const Flags& flags) {
  Forecaster forecaster{flags.reading};
  std::set<std::string> seen;
  for (const auto* const names : {&flags.targets, &flags.columns}) {
    for (const std::string& name : *names) {
      if (seen.insert(name_key(name)).second) forecaster.reading.columns.push_back(name);
    }
    if (names == &flags.targets) forecaster.targets = forecaster.columns();
  }
  // The reader expands a star that comes first.
  const auto first = forecaster.reading.columns.begin();
  std::stable_partition(first, first + forecaster.targets,
                        [](const auto& name) { return name == kAllColumns; });
  const std::set<double> levels(flags.quantiles.begin(), flags.quantiles.end());
  if (!std::ranges::all_of(flags.quantiles, [](double level) { return level > 0 && level < 1; }))
    fail("--quantiles takes levels between 0 and 1, as in 0.1,0.9");
  forecaster.quantiles.assign(levels.begin(), levels.end());
  return forecaster;
}

void print_what_was_read(const SeriesFile& file) {
  const auto first =
      std::ranges::min_element(file.series, {}, [](const Series& each) { return each.times.front(); });
  const auto last =
      std::ranges::max_element(file.series, {}, [](const Series& each) { return each.times.back(); });
  const auto [shortest, longest] = std::ranges::minmax_element(file.series, {}, &Series::steps);
  std::cout << "read " << file.series.size() << " series of " << shortest->steps()
            << (longest->steps() > shortest->steps() ? joined(" to ", longest->steps()) : "") << " steps, ";
  if (file.has_times) {
    std::cout << (file.ignores_gaps ? "a row each" : file.interval.text()) << ", from "
              << file.style.text(first->times.front()) << " to " << file.style.text(last->times.back())
              << '\n';
  } else {
    std::cout << "in the order of the rows, with no dates\n";
  }
  for (const std::string& note : file.notes) std::cout << "  " << printable(note) << '\n';
}

// Sets the lookback and the horizon, and returns the windows of each part. Throws if a part has none.
std::array<std::vector<Window>, 3> cut_windows(const Flags& flags, const Parts& parts,
                                               Forecaster& forecaster) {
  std::vector<int64_t> lengths(parts.file.series.size());
  std::ranges::transform(parts.file.series, lengths.begin(), &Series::steps);
  std::ranges::sort(lengths);
  const int64_t rows = lengths[lengths.size() / 2];
  // Many series make up for short ones.
  const bool are_many = lengths.size() >= 10;
  forecaster.lookback = flags.lookback.value_or(std::clamp<int64_t>(rows / (are_many ? 3 : 6), 1, 96));
  forecaster.horizon = flags.horizon.value_or(std::clamp<int64_t>(rows / (are_many ? 10 : 20), 1, 24));
  if (std::max(forecaster.lookback, forecaster.horizon) > lengths.back() && lengths.size() > 1)
    fail(flags.data, ": its longest series has ", lengths.back(),
         " steps, fewer than the lookback or the horizon");
  std::array<std::vector<Window>, 3> windows;
  for (size_t k = 0; k < windows.size(); ++k) {
    windows[k] = parts.windows(forecaster, static_cast<Part>(k));
    if (!windows[k].empty()) continue;
    const int64_t needed =
        std::max(10 * forecaster.horizon, ((forecaster.lookback + forecaster.horizon) * 10 + 6) / 7);
    const std::string sizes =
        joined("a lookback of ", forecaster.lookback, " and a horizon of ", forecaster.horizon);
    if (rows < needed && flags.split == Flags().split)
      fail(flags.data, ": it has ", rows, " rows, and ", sizes, " need at least ", needed);
    fail(flags.data, ": the part to ", std::array{"train", "validate", "test"}[k],
         " on has too few values for ", sizes);
  }
  return windows;
}

// What defines the run, so that a checkpoint of another is refused.
Metadata run_settings(const Flags& flags, const Forecaster& forecaster, const SeriesFile& file,
                      const Recipe& recipe) {
  std::vector<std::string> names = file.names;
  for (std::string& name : names) name = lower_case(name);
  Metadata settings{{"columns", json_list(names)},
                    {"lookback", joined(forecaster.lookback)},
                    {"horizon", joined(forecaster.horizon)},
                    {"learning rate", joined(flags.learning_rate.value_or(kLearningRate))},
                    {"model", std::string(recipe.name)}};
  if (forecaster.targets > 1) settings["targets"] = joined(forecaster.targets);
  if (!forecaster.quantiles.empty()) settings["quantiles"] = Json(forecaster.quantiles).dump();
  if (flags.split != Flags().split) settings["split"] = Json(flags.split).dump();
  if (!flags.loss.empty()) settings["loss"] = flags.loss;
  if (flags.season) settings["season"] = joined(*flags.season);
  return settings;
}

Tensor all_values(const SeriesFile& file) {
  std::vector<float> values;
  for (const Series& series : file.series)
    values.insert(values.end(), series.values.begin(), series.values.end());
  return Tensor::borrow(values.data(), {std::ssize(values)}).clone();
}

// The network that the flags ask for, or else that of the run that is resumed.
Recipe recipe_for(const Flags& flags) {
  const std::optional<std::string> resumed = resumed_setting(flags, "model");
  // A checkpoint of release 0.1 names no model, and is of the GRU.
  if (resumed == "" && lower_case(flags.architecture) != "segrnn") return kFirstRelease;
  const std::string name = flags.architecture.empty() ? resumed.value_or("segrnn") : flags.architecture;
  return lower_case(name) == "gru" ? kGru : kSegRnn;
}

// Reads the file, and records in the forecaster how later files are to be read.
SeriesFile read_training_file(const Flags& flags, Forecaster& forecaster) {
  SeriesOptions& reading = forecaster.reading;
  SeriesFile file = forecaster.read(flags.data);
  for (const auto* const names : {&flags.targets, &flags.columns}) {
    for (const std::string& name : *names) {
      if (file.shared_keys.contains(name_key(name)) && std::ranges::count(reading.columns, name) == 0)
        fail("the column \"", name,
             "\" and another that is used differ only in letter case; give one by its number");
    }
  }
  forecaster.targets = file.targets;
  if (reading.columns[0] == kAllColumns) reading.columns = file.names;
  // The names are stored folded, so that the model is the same however they are typed, unless only the letter
  // case tells two columns apart.
  for (auto* const names : {&reading.columns, &reading.ids, &reading.dates}) {
    for (std::string& each : *names) each = file.shared_keys.contains(name_key(each)) ? each : name_key(each);
  }
  for (int64_t target = 0; target < file.targets; ++target) {
    if (std::ranges::none_of(file.series, [&](const Series& each) { return each.lowest[target] < 0; }))
      forecaster.never_negative.insert(target);
  }
  reading.ignores_gaps = file.ignores_gaps;
  if (file.has_times && !file.ignores_gaps) reading.interval = file.interval;
  return file;
}

// The steps in a segment of SegRNN: a season if the history has two, and otherwise a quarter of the history.
int64_t segment_for(int64_t lookback, int64_t season) {
  constexpr int64_t longest = 48;
  const bool fits_seasons = season >= 4 && season <= longest && 2 * season <= lookback;
  return fits_seasons ? season : std::min((lookback + 3) / 4, longest);
}

// Whether any history that is trained on lacks a value.
bool has_holes(const Tensor& values, std::span<const Window> training, int64_t lookback) {
  return std::ranges::any_of(values.values(), [](float value) { return std::isnan(value); }) ||
         std::ranges::any_of(training, [&](const Window& each) { return each.origin < lookback; });
}

// Sets the batch size, the epochs and the patience for a number of training windows.
void size_the_run(const Flags& flags, int64_t windows, int64_t largest_batch, train::FitOptions& options) {
  options.batch_size = flags.batch_size.value_or(std::clamp<int64_t>(windows / 8, 8, largest_batch));
  // A short series has few steps in an epoch, so it gets more epochs and more patience.
  options.epochs = flags.epochs.value_or(std::clamp<int64_t>(1000 * options.batch_size / windows, 10, 200));
  options.patience = flags.patience.value_or(std::max<int64_t>(3, 300 * options.batch_size / windows));
}

train::Trainer trainer_for(const Flags& flags, const Recipe& recipe, const ForecastNetwork& network,
                           const train::Dataset& data, int64_t batch_size) {
  train::UpdateOptions update{train::AdamW{flags.learning_rate.value_or(kLearningRate)}, 1};
  if (recipe.architecture == Architecture::segrnn) {
    // The rate falls with the steps taken, and not towards a last epoch, so that a run can be resumed with
    // more.
    update.schedule = [half = std::max<int64_t>(2 * data.size / batch_size, 300)](int64_t step) {
      const double late = static_cast<double>(step) / static_cast<double>(half);
      return 1 / (1 + late * late);
    };
  }
  const train::Batch sample = data.take(Shape{0});
  return train::Trainer(network.layer().initialize(sample.x, sample.y, flags.seed),
                        {.loss = network.loss(flags.loss.empty() ? recipe.loss : flags.loss),
                         .update = update,
                         .seed = flags.seed,
                         .threads = flags.threads});
}

void print_sizes(const Parts& parts, const Forecaster& forecaster) {
  const int64_t steps[] = {parts.steps(Part::training), parts.steps(Part::validation),
                           parts.steps(Part::test)};
  std::cout << steps[0] + steps[1] + steps[2] << " rows: " << steps[0] << " to train, " << steps[1]
            << " to validate, " << steps[2] << " to test; lookback " << forecaster.lookback << ", horizon "
            << forecaster.horizon << std::endl;
}

Chart last_test_chart(const Model& model, const Forecaster& forecaster, const SeriesFile& file,
                      const Window& last) {
  const Histories history(forecaster, file, {&last, 1});
  Chart chart = forecast_chart(forecaster, file, last, Forecasts(model, forecaster, history), 0);
  chart.title += ": the last forecast of the test part";
  return chart;
}

}  // namespace

void train_forecast(const Flags& flags) {
  check_training_outputs(flags);
  Forecaster forecaster = columns_asked_for(flags);
  const Recipe recipe = recipe_for(flags);
  const bool is_gru = recipe.architecture == Architecture::gru;
  if (recipe.name.empty()) forecaster.reading.read_as_first_release();
  const SeriesFile file = read_training_file(flags, forecaster);
  print_what_was_read(file);

  const Parts parts(file, flags.split);
  auto [training, validation, test] = cut_windows(flags, parts, forecaster);
  if (!is_gru) forecaster.cycles = useful_cycles(parts, forecaster);
  const int64_t season = flags.season ? *flags.season : season_of(parts, forecaster);

  train::FitOptions options{.settings = run_settings(flags, forecaster, file, recipe)};
  RnnConfig config{.mode = RnnMode::GRU, .hidden_size = kHiddenSize, .dropout = recipe.dropout};
  const layers::Layer body = recurrent_body(flags, config, options.settings);
  const Tensor values = all_values(file);
  ForecastNetwork network(
      forecaster, parts,
      {recipe.architecture, body, config.hidden_size, season, segment_for(forecaster.lookback, season),
       config.dropout, has_holes(values, training, forecaster.lookback)});

  const int64_t most_windows = std::max<int64_t>(recipe.most_examples / forecaster.targets, 1000);
  const train::Dataset data =
      network.dataset_of(sample_of(std::move(training), most_windows), Part::training);
  validation = sample_of(std::move(validation), most_windows / 4);
  options.validation = network.dataset_of(validation, Part::validation);
  size_the_run(flags, data.size, is_gru ? 128 : std::clamp<int64_t>(256 / forecaster.targets, 8, 128),
               options);
  train::Trainer trainer = trainer_for(flags, recipe, network, data, options.batch_size);
  print_sizes(parts, forecaster);
  const train::FitResult result = fit_for(flags, trainer, data, options, values);

  const Model uncalibrated =
      network.to_model(std::vector<double>(forecaster.quantiles.size(), 1), flags.threads);
  const Model model =
      network.to_model(calibrated_widening(uncalibrated, forecaster, parts, validation), flags.threads);
  report_test(model, forecaster, parts, test, season);
  save_training(flags, model, metadata_of(forecaster), result,
                {last_test_chart(model, forecaster, file, test.back())});
}

}  // namespace rondel::cli
