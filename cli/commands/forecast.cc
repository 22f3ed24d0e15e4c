// rondel forecast, and the other commands' use of a forecaster on a CSV file.
#include <algorithm>
#include <cmath>
#include <iostream>

#include "commands/training.h"
#include "forecast/report.h"
#include "ports/outputs.h"
#include "rondel/cast.h"
#include "support/escape.h"
#include "support/files.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

// The last window of each series in a file.
struct Latest {
  Latest(const Flags& flags, Forecaster of, const std::string& path) : forecaster(std::move(of)) {
    SeriesOptions& reading = forecaster.reading;
    const SeriesOptions& given = flags.reading;
    if (!given.ids.empty()) reading.ids = given.ids;
    if (!given.dates.empty()) reading.dates = given.dates;
    if (!given.date_format.empty()) reading.date_format = given.date_format;
    if (!given.fill.empty()) reading.fill = given.fill;
    if (!given.decimal.empty()) reading.decimal = given.decimal;
    reading.missing.insert(reading.missing.end(), given.missing.begin(), given.missing.end());
    reading.real.insert(reading.real.end(), given.real.begin(), given.real.end());
    reading.ignores_gaps = given.ignores_gaps || reading.ignores_gaps;
    if (reading.ignores_gaps && !given.fill.empty())
      fail("--fill does not suit this model, which learnt from one row a step");
    file = forecaster.read(path);
    if (!forecaster.cycles.empty() && !file.style.is_calendar)
      file.notes.emplace_back("the file has no dates, so the model goes without its calendar");

    for (const Series& series : file.series) {
      if (series.steps() < forecaster.lookback && reading.ids.empty())
        fail(path, ": it has ", series.steps(), " rows, and the model looks back over ", forecaster.lookback);
      windows.push_back({&series, series.steps(), series.steps()});
    }
    for (const std::string& note : file.notes) std::cerr << "rondel: " << printable(note) << '\n';
  }

  // Whether a target of a window has a value to go on from.
  bool has_history(const Histories& histories, const Window& window, int64_t target) const {
    if (!std::isnan(histories.last[target])) return true;
    note_lack(window, target, "no value", "no forecast");
    return false;
  }

  // Whether a target of a window has quantiles. They scale with the history's spread, which takes two values.
  bool has_band(const Histories& histories, const Window& window, int64_t target) const {
    float count = 0;
    for (int64_t row = 0; row < forecaster.lookback; ++row)
      count += histories.observed.data()[row * forecaster.columns() + target];
    if (count > 1 || forecaster.lookback == 1 || forecaster.quantiles.empty()) return true;
    note_lack(window, target, "one value", "no quantiles");
    return false;
  }

  void note_lack(const Window& window, int64_t target, const char* values, const char* result) const {
    std::cerr << "rondel: "
              << printable(joined(window.series->id, window.series->id.empty() ? "" : ": ",
                                  file.names[target], " has ", values, " in its last ", forecaster.lookback,
                                  " steps, and so ", result))
              << '\n';
  }

  Forecaster forecaster;
  SeriesFile file;
  std::vector<Window> windows;
};

// One output of a forecast. It is float32, unless that would round away the changes, as for a meter in the
// billions.
Tensor output_of(const Forecasts& forecasts, const Histories& histories, const Forecaster& forecaster,
                 int64_t target, int64_t output) {
  Tensor values = Tensor::empty({forecaster.horizon}, DType::float64);
  for (int64_t ahead = 0; ahead < forecaster.horizon; ++ahead)
    values.data<double>()[ahead] = forecasts.at(0, ahead, target, output);
  double spread = 0;
  for (int64_t row = 0; row < forecaster.lookback; ++row)
    spread = std::max<double>(spread, std::abs(histories.x.data()[row * forecaster.columns() + target]));
  const double size = std::abs(values.data<double>()[0]);
  return size > 1e4 * spread && (spread > 0 || size > 1e7) ? values : cast(values, DType::float32);
}

std::string forecast_header(const Latest& latest) {
  std::string text = joined(latest.forecaster.reading.ids.empty() ? "" : "id,",
                            latest.forecaster.targets > 1 ? "target," : "", "date,forecast");
  for (const double level : latest.forecaster.quantiles) text += joined(",q", level);
  return text + '\n';
}

void write_forecasts(const Model& model, const Latest& latest, const std::string& path,
                     const std::string& plot) {
  constexpr size_t most_charts = 12;
  const Forecaster& forecaster = latest.forecaster;
  const SeriesFile& file = latest.file;
  if (file.has_times && !file.has_grid)
    std::cerr << "rondel: the rows are not evenly spaced, so the forecasts have the numbers of rows in place "
                 "of dates\n";
  std::string text = forecast_header(latest);
  std::vector<Chart> charts;
  size_t count = 0;
  for (const Window& window : latest.windows) {
    const Histories history(forecaster, file, {&window, 1});
    const Forecasts forecasts(model, forecaster, history);
    for (int64_t target = 0; target < forecaster.targets; ++target) {
      if (!latest.has_history(history, window, target)) continue;
      const int64_t quantiles =
          latest.has_band(history, window, target) ? std::ssize(forecaster.quantiles) : 0;
      std::vector<Numbers> outputs;
      outputs.reserve(1 + quantiles);
      for (int64_t output = 0; output <= quantiles; ++output)
        outputs.emplace_back(output_of(forecasts, history, forecaster, target, output));
      const std::string start = (forecaster.reading.ids.empty() ? "" : csv_text(window.series->id) + ",") +
                                (forecaster.targets > 1 ? csv_text(file.names[target]) + "," : "");
      for (int64_t ahead = 0; ahead < forecaster.horizon; ++ahead) {
        text.append(start).append(file.time_ahead(*window.series, window.origin, ahead + 1));
        for (const Numbers& numbers : outputs) text.append(",").append(numbers[ahead]);
        text.append(forecaster.quantiles.size() - quantiles, ',') += '\n';
      }
      if (count++ < most_charts && !plot.empty())
        charts.push_back(forecast_chart(forecaster, file, window, forecasts, target));
    }
  }
  write_file(path, text);
  if (plot.empty()) return;
  if (count > most_charts)
    std::cerr << "rondel: the plot has the first " << most_charts << " of " << count << " forecasts\n";
  write_file(plot, svg_of(charts));
}

std::string forecast_path(const Flags& flags) {
  if (flags.outputs.size() > 1)
    fail("the forecasts go to one file, and ", flags.outputs.size(), " are named");
  std::string path = flags.outputs.empty() ? "-" : flags.outputs[0];
  const std::string extension = lower_case(extension_of(path));
  if (!(extension.empty() || extension == ".csv" || extension == ".txt") ||
      !(flags.format.empty() || lower_case(flags.format) == "csv"))
    fail(path, ": dated forecasts are CSV, so give the file a name that ends in .csv");
  claim_output(path, "the forecasts");
  return path;
}

// Returns nothing unless the model is a forecaster, and its one input is a CSV file.
std::unique_ptr<Latest> latest_in_input(const Flags& flags, const Model& model) {
  const std::optional<Forecaster> forecaster = forecaster_of(model);
  if (!forecaster || flags.inputs.size() != 1) return {};
  const std::string path = flags.inputs[0].substr(flags.inputs[0].starts_with("x=") ? 2 : 0);
  if (lower_case(path).ends_with(".npy") || lower_case(path).ends_with(".safetensors")) return {};
  return std::make_unique<Latest>(flags, *forecaster, path);
}

}  // namespace

void forecast(const Flags& flags) {
  const Model model = open_model(flags);
  const std::optional<Forecaster> forecaster = forecaster_of(model);
  if (!forecaster) fail(flags.model, ": it is not from `rondel train forecast`; run it with `rondel run`");
  const std::string path = forecast_path(flags);
  claim_plot(flags.plot);
  write_forecasts(model, Latest(flags, *forecaster, flags.data), path, flags.plot);
}

std::optional<NamedTensors> forecast_inputs(const Flags& flags, const Model& model) {
  const std::unique_ptr<Latest> latest = latest_in_input(flags, model);
  if (!latest) return {};
  const Histories histories(latest->forecaster, latest->file, std::span(latest->windows).first(1));
  // The model gets the file's own values, so that an error in its output is measured against those.
  for (int64_t k = 0; k < histories.x.numel(); ++k) {
    const double last = histories.last[k % histories.last.size()];
    histories.x.data()[k] += std::isnan(last) ? 0 : static_cast<float>(last);
  }
  return NamedTensors{{"x", histories.x}};
}

bool run_forecast(const Flags& flags, const Model& model) {
  const std::unique_ptr<Latest> latest = latest_in_input(flags, model);
  if (!latest) return false;
  const Forecaster& forecaster = latest->forecaster;
  if (!forecaster.reading.ids.empty() || forecaster.targets > 1) {
    write_forecasts(model, *latest, forecast_path(flags), "");
    return true;
  }
  const Histories history(forecaster, latest->file, latest->windows);

  const std::vector<Port> ports{{latest->file.names[0]}};
  const Tensor values = output_of(Forecasts(model, forecaster, history), history, forecaster, 0, 0);
  for (const Destination& destination : destinations_of(flags, ports, false))
    write_results({ports, {values}}, destination);
  return true;
}

}  // namespace rondel::cli
