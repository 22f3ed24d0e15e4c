#include "forecast/report.h"

#include <algorithm>
#include <cmath>
#include <iostream>

#include "forecast/baselines.h"
#include "support/escape.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

// Calls visit(histories, forecasts, index, window, target) for each target that has a history in each window.
template <class Visitor>
void for_each_forecast(const Model& model, const Forecaster& forecaster, const SeriesFile& file,
                       std::span<const Window> windows, const Visitor& visit) {
  while (!windows.empty()) {
    const auto batch = windows.first(std::min(windows_at_once(forecaster), std::ssize(windows)));
    windows = windows.subspan(batch.size());
    const Histories histories(forecaster, file, batch);
    const Forecasts forecasts(model, forecaster, histories);
    for (int64_t index = 0; index < std::ssize(batch); ++index) {
      for (int64_t target = 0; target < forecaster.targets; ++target) {
        if (!std::isnan(histories.last[index * forecaster.columns() + target]))
          visit(histories, forecasts, index, batch[index], target);
      }
    }
  }
}

constexpr const char* kMethods[] = {"model", "repeat last value", "seasonal repeat", "linear model"};

struct Scores {
  void add(const std::array<double, 4>& errors, double unit, bool is_in_band) {
    for (size_t k = 0; k < errors.size(); ++k) {
      absolute[k] += std::abs(errors[k] / unit);
      squared[k] += (errors[k] / unit) * (errors[k] / unit);
    }
    covered += is_in_band ? 1 : 0;
    ++count;
  }

  void print(const Forecaster& forecaster, int64_t season, bool is_standardised) const {
    if (count == 0) return void(std::cout << "  no values to test on\n");
    for (size_t k = 0; k < absolute.size(); ++k) {
      std::cout << joined("  ", std::left, std::setw(19), kMethods[k], std::setprecision(5), "MAE ",
                          absolute[k] / count, is_standardised ? "  MSE " : "  RMSE ",
                          is_standardised ? squared[k] / count : std::sqrt(squared[k] / count),
                          k == 2 ? joined("  (a season of ", season, ')') : "", '\n');
    }
    if (const std::vector<double>& levels = forecaster.quantiles; !levels.empty()) {
      const double from = levels.size() > 1 ? levels.front() : 0;
      std::cout << joined("  coverage           ", std::round(1000 * covered / count) / 10,
                          "% of values lie ", levels.size() > 1 ? joined("from q", from, " to q") : "below q",
                          levels.back(), ", where ", 100 * (levels.back() - from), "% should\n");
    }
    const auto best = std::ranges::min_element(absolute) - absolute.begin();
    if (best > 0)
      std::cout << "  a baseline wins: \"" << kMethods[best] << "\" has a lower error than the model\n";
  }

  std::array<double, 4> absolute = {};  // for each of kMethods
  std::array<double, 4> squared = {};
  double covered = 0;
  double count = 0;
};

}  // namespace

std::vector<double> calibrated_widening(const Model& model, const Forecaster& forecaster, const Parts& parts,
                                        std::span<const Window> windows) {
  const std::vector<double>& levels = forecaster.quantiles;
  std::vector<double> widening(levels.size(), 1);
  if (levels.empty()) return widening;
  std::vector<std::vector<float>> ratios(levels.size());  // of each error to the quantile's distance
  for_each_forecast(
      model, forecaster, parts.file, windows,
      [&](const Histories&, const Forecasts& forecasts, int64_t index, const Window& window, int64_t target) {
        if (parts.validation_weight(*window.series, target) < 0.5) return;
        for (int64_t ahead = 0; ahead < forecaster.horizon; ++ahead) {
          const double middle = forecasts.unclamped(index, ahead, target);
          const double error = actual_value(window, ahead, target, forecaster.columns()) - middle;
          for (int64_t k = 0; k < std::ssize(levels); ++k) {
            const auto ratio =
                static_cast<float>(error / (forecasts.unclamped(index, ahead, target, k + 1) - middle));
            if (std::isfinite(ratio)) ratios[k].push_back(ratio);
          }
        }
      });
  // One factor for each side keeps the quantiles in order. It is the mean of the factors that they would each
  // have.
  for (const double side : {-1.0, 1.0}) {
    double sum = 0;
    double count = 0;
    for (size_t k = 0; k < levels.size(); ++k) {
      if ((levels[k] - 0.5) * side <= 0 || ratios[k].empty()) continue;
      const double beyond_median = std::abs(levels[k] - 0.5);
      const auto rank = ratios[k].begin() + static_cast<int64_t>((0.5 + beyond_median) *
                                                                 static_cast<double>(ratios[k].size() - 1));
      std::ranges::nth_element(ratios[k], rank);
      sum += beyond_median * std::clamp(double{*rank}, 0.25, 4.0);
      count += beyond_median;
    }
    for (size_t k = 0; k < levels.size(); ++k)
      widening[k] = (levels[k] - 0.5) * side > 0 && count > 0 ? sum / count : widening[k];
  }
  return widening;
}

void report_test(const Model& model, const Forecaster& forecaster, const Parts& parts,
                 std::span<const Window> windows, int64_t season) {
  const LinearBaseline linear(parts, forecaster);
  const int64_t columns = forecaster.columns();
  const int64_t quantiles = std::ssize(forecaster.quantiles);
  std::vector<Scores> scores(forecaster.targets);
  Scores standardised;
  std::vector<double> changes(forecaster.horizon);
  for_each_forecast(model, forecaster, parts.file, windows,
                    [&](const Histories& histories, const Forecasts& forecasts, int64_t index,
                        const Window& window, int64_t target) {
                      const double last = histories.last[index * columns + target];
                      const double deviation = parts.deviations(*window.series, Part::test)[target];
                      linear.forecast(histories, index, target, deviation, changes);
                      for (int64_t ahead = 0; ahead < forecaster.horizon; ++ahead) {
                        const double actual = actual_value(window, ahead, target, columns);
                        if (std::isnan(actual)) continue;
                        const double seasonal = seasonal_repeat(window, ahead, season, target, columns);
                        const std::array errors{forecasts.at(index, ahead, target) - actual, last - actual,
                                                (std::isnan(seasonal) ? last : seasonal) - actual,
                                                last - actual + changes[ahead]};
                        const bool is_in_band =
                            actual <= forecasts.at(index, ahead, target, quantiles) &&
                            (quantiles < 2 || actual >= forecasts.at(index, ahead, target, 1));
                        scores[target].add(errors, 1, is_in_band);
                        standardised.add(errors, deviation, is_in_band);
                      }
                    });

  constexpr int64_t most_shown = 32;
  std::cout << "test part, " << windows.size() << " windows\n";
  for (int64_t target = 0; target < forecaster.targets && forecaster.targets <= most_shown; ++target) {
    if (forecaster.targets > 1) std::cout << printable(parts.file.names[target]) << '\n';
    scores[target].print(forecaster, season, false);
  }
  if (forecaster.targets == 1 && parts.file.series.size() == 1) return;
  std::cout << "all, standardised by the deviation of each\n";
  standardised.print(forecaster, season, true);
}

Chart forecast_chart(const Forecaster& forecaster, const SeriesFile& file, const Window& window,
                     const Forecasts& forecasts, int64_t target) {
  const Series& series = *window.series;
  const int64_t shown = std::min(std::max(forecaster.lookback, 2 * forecaster.horizon), window.origin);
  const auto line = [&](const char* name, int64_t first, int64_t count, const auto& value_at) {
    Line made{name, static_cast<double>(first + 1), std::vector<double>(count)};
    for (int64_t k = 0; k < count; ++k) made.values[k] = value_at(first + k);
    return made;
  };
  const auto actual = [&](int64_t ahead) {
    return actual_value(window, ahead, target, forecaster.columns());
  };
  const auto output = [&](int64_t k) {
    return line("forecast", 0, forecaster.horizon,
                [&](int64_t ahead) { return forecasts.at(0, ahead, target, k); });
  };
  Chart chart{(series.id.empty() ? "" : series.id + ": ") + file.names[target],
              "steps ahead",
              {line("history", -shown, shown, actual), output(0)}};
  if (window.end > window.origin) chart.lines.push_back(line("actual", 0, forecaster.horizon, actual));
  if (const std::vector<double>& levels = forecaster.quantiles; !levels.empty())
    chart.band = {joined('q', levels.front(), levels.size() > 1 ? joined(" to q", levels.back()) : ""), 1,
                  output(levels.size() > 1 ? 1 : 0).values, output(std::ssize(levels)).values};
  if (!file.has_grid) return chart;
  chart.x_name.clear();
  for (int64_t x = 1 - shown; x <= forecaster.horizon; ++x) {
    chart.x_labels[x] = x <= 0 ? file.style.text(series.times[window.origin - 1 + x])
                               : file.time_ahead(series, window.origin, x);
  }
  return chart;
}

}  // namespace rondel::cli
