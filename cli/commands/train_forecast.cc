// rondel train forecast.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <set>

#include "commands/training.h"
#include "forecast/baselines.h"
#include "forecast/cycles.h"
#include "forecast/network.h"
#include "forecast/report.h"
#include "support/escape.h"
#include "support/json.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

// The targets and then the other columns, each once.
Forecaster columns_asked_for(const Flags& flags) {
  Forecaster forecaster{flags.reading};
  std::set<std::string> seen;
  for (const auto* const names : {&flags.targets, &flags.columns}) {
    for (const std::string& name : *names) {
      if (seen.insert(trimmed(case_folded(name))).second) forecaster.reading.columns.push_back(name);
    }
    if (names == &flags.targets) forecaster.targets = forecaster.columns();
  }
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

// What defines the run, so that a checkpoint of another is refused. `architecture` is absent from one of
// release 0.1.
Metadata run_settings(const Flags& flags, const Forecaster& forecaster, const SeriesFile& file,
                      double learning_rate, const std::string& architecture) {
  std::vector<std::string> names = file.names;
  for (std::string& name : names) name = lower_case(name);
  Metadata settings{{"columns", json_list(names)},
                    {"lookback", joined(forecaster.lookback)},
                    {"horizon", joined(forecaster.horizon)},
                    {"learning rate", joined(learning_rate)},
                    {"model", architecture}};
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

// The defaults of each architecture.
struct Recipe {
  Architecture architecture;
  int64_t hidden_size;
  double dropout;
  double learning_rate;
  const char* loss;
  int64_t most_examples;  // in an epoch, counting each target of a window
};

}  // namespace

void train_forecast(const Flags& flags) {
  check_training_outputs(flags);
  Forecaster forecaster = columns_asked_for(flags);
  // A resumed run keeps the architecture in its checkpoint. A checkpoint that names none (release 0.1) is of
  // the GRU, trained on one row a step.
  const std::optional<std::string> resumed = resumed_setting(flags, "model");
  const bool is_from_first_release = resumed == "";
  std::string name = lower_case(flags.architecture.empty() ? resumed.value_or("segrnn") : flags.architecture);
  if (name.empty()) name = "gru";
  if (is_from_first_release)
    std::tie(forecaster.reading.ignores_gaps, forecaster.reading.checks_markers) = std::pair(true, false);
  const bool is_gru = name == "gru";
  const Recipe recipe = is_gru ? Recipe{Architecture::gru, 64, 0, 2e-3, "squared", INT64_MAX}
                               : Recipe{Architecture::segrnn, 64, 0.1, 2e-3, "absolute", 200'000};

  const SeriesFile file = read_series(flags.data, forecaster.reading);
  print_what_was_read(file);
  // The names are stored folded, so that the model is the same however they are typed.
  for (auto* const names :
       {&forecaster.reading.columns, &forecaster.reading.ids, &forecaster.reading.dates}) {
    for (std::string& each : *names) each = trimmed(case_folded(each));
  }
  forecaster.reading.ignores_gaps = file.ignores_gaps;
  if (file.has_times && !file.ignores_gaps) forecaster.reading.interval = file.interval;
  const Parts parts(file, flags.split);
  auto [training, validation, test] = cut_windows(flags, parts, forecaster);
  if (!is_gru) forecaster.cycles = useful_cycles(parts, forecaster);
  const int64_t season = flags.season ? *flags.season : season_of(parts, forecaster);

  const double learning_rate = flags.learning_rate.value_or(recipe.learning_rate);
  train::FitOptions options{.settings = run_settings(flags, forecaster, file, learning_rate,
                                                     is_from_first_release && is_gru ? "" : name)};
  RnnConfig config{.mode = RnnMode::GRU, .hidden_size = recipe.hidden_size, .dropout = recipe.dropout};
  const layers::Layer body = recurrent_body(flags, config, options.settings);
  const Tensor values = all_values(file);
  const bool has_holes =
      std::ranges::any_of(values.values(), [](float value) { return std::isnan(value); }) ||
      std::ranges::any_of(training, [&](const Window& each) { return each.origin < forecaster.lookback; });
  const bool fits_seasons = season >= 4 && season <= 48 && 2 * season <= forecaster.lookback;
  const int64_t segment = fits_seasons ? season : (forecaster.lookback + 3) / 4;
  ForecastNetwork network(forecaster, parts,
                          {recipe.architecture, body, config.hidden_size, season,
                           std::min<int64_t>(segment, 48), config.dropout, has_holes});

  const int64_t most_windows = std::max<int64_t>(recipe.most_examples / forecaster.targets, 1000);
  const train::Dataset data =
      network.dataset_of(sample_of(std::move(training), most_windows), Part::training);
  validation = sample_of(std::move(validation), most_windows / 4);
  options.validation = network.dataset_of(validation, Part::validation);
  const int64_t largest_batch = is_gru ? 128 : std::clamp<int64_t>(256 / forecaster.targets, 8, 128);
  options.batch_size = flags.batch_size.value_or(std::clamp<int64_t>(data.size / 8, 8, largest_batch));
  // A short series has few steps in an epoch, so it gets more epochs and more patience.
  options.epochs = flags.epochs.value_or(std::clamp<int64_t>(1000 * options.batch_size / data.size, 10, 200));
  options.patience = flags.patience.value_or(std::max<int64_t>(3, 300 * options.batch_size / data.size));
  train::UpdateOptions update{train::AdamW{learning_rate}, 1};
  if (!is_gru) {
    // The rate falls with the steps taken, and not towards a last epoch, so that a run can be resumed with
    // more.
    update.schedule = [half = std::max<int64_t>(2 * data.size / options.batch_size, 300)](int64_t step) {
      const double late = static_cast<double>(step) / static_cast<double>(half);
      return 1 / (1 + late * late);
    };
  }
  const train::Batch sample = data.take(Shape{0});
  train::Trainer trainer(network.layer().initialize(sample.x, sample.y, flags.seed),
                         {.loss = network.loss(flags.loss.empty() ? recipe.loss : flags.loss),
                          .update = update,
                          .seed = flags.seed,
                          .threads = flags.threads});
  const int64_t steps[] = {parts.steps(Part::training), parts.steps(Part::validation),
                           parts.steps(Part::test)};
  std::cout << steps[0] + steps[1] + steps[2] << " rows: " << steps[0] << " to train, " << steps[1]
            << " to validate, " << steps[2] << " to test; lookback " << forecaster.lookback << ", horizon "
            << forecaster.horizon << std::endl;
  const train::FitResult result = fit_for(flags, trainer, data, options, values);

  const Model uncalibrated =
      network.to_model(std::vector<double>(forecaster.quantiles.size(), 1), flags.threads);
  const Model model =
      network.to_model(calibrated_widening(uncalibrated, forecaster, file, validation), flags.threads);
  report_test(model, forecaster, parts, test, season);
  const Histories last(forecaster, file, std::span(test).last(1));
  Chart chart = forecast_chart(forecaster, file, test.back(), Forecasts(model, forecaster, last), 0);
  chart.title += ": the last forecast of the test part";
  save_training(flags, model, metadata_of(forecaster), result, {chart});
}

}  // namespace rondel::cli
