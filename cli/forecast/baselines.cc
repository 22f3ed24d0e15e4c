#include "forecast/baselines.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace rondel::cli {
namespace {

void add_multiple(double* sums, double factor, const double* values, int64_t count) {
  for (int64_t k = 0; k < count; ++k) sums[k] += factor * values[k];
}

// Solves (gram + penalty I) w = right by elimination, which needs no pivots as the matrix is positive
// definite.
std::vector<double> solved(std::vector<double> gram, double penalty, std::vector<double> right,
                           int64_t size) {
  const int64_t width = std::ssize(right) / size;
  for (int64_t k = 0; k < size; ++k) gram[k * size + k] += penalty;
  for (int64_t pivot = 0; pivot < size; ++pivot) {
    for (int64_t row = 0; row < size; ++row) {
      if (row == pivot) continue;
      const double factor = -gram[row * size + pivot] / gram[pivot * size + pivot];
      add_multiple(&gram[row * size + pivot], factor, &gram[pivot * size + pivot], size - pivot);
      add_multiple(&right[row * width], factor, &right[pivot * width], width);
    }
  }
  for (int64_t k = 0; k < size * width; ++k) right[k] /= gram[k / width * (size + 1)];
  return right;
}

}  // namespace

int64_t season_of(const Parts& parts, const Forecaster& forecaster) {
  const int64_t natural = parts.file.interval.season();
  const int64_t longest = std::ranges::max_element(parts.file.series, {}, &Series::steps)->steps();
  if (natural > 0 && 2 * natural <= longest) return natural;
  // A smooth series is always most like its last step, so a season is a lag whose error dips below the one
  // before.
  std::vector<double> errors(std::min<int64_t>(forecaster.lookback, 400) + 1);
  for (const Window& window : sample_of(parts.windows(forecaster, Part::training), 5000)) {
    const double now = actual_value(window, 0, 0, forecaster.columns());
    for (int64_t lag = 1; lag < std::ssize(errors) && lag <= window.origin; ++lag) {
      const double error = std::abs(now - actual_value(window, -lag, 0, forecaster.columns()));
      errors[lag] += std::isnan(error) ? 0 : error / parts.deviations(*window.series, Part::training)[0];
    }
  }
  int64_t best = 1;
  for (int64_t lag = 2; lag < std::ssize(errors); ++lag) {
    const bool dips =
        errors[lag] < errors[lag - 1] && (lag + 1 == std::ssize(errors) || errors[lag] <= errors[lag + 1]);
    if (dips && (best == 1 || errors[lag] < 0.9 * errors[best])) best = lag;
  }
  return best;
}

double seasonal_repeat(const Window& window, int64_t ahead, int64_t season, int64_t column, int64_t columns) {
  constexpr int64_t most_seasons = 4;
  for (int64_t back = ahead % season - season; back >= -window.origin && back >= -most_seasons * season;
       back -= season) {
    if (const double value = actual_value(window, back, column, columns); !std::isnan(value)) return value;
  }
  return NAN;
}

// The sums over some windows that give the squared error of any weights.
struct LinearBaseline::Moments {
  std::vector<double> gram;   // [inputs, inputs]
  std::vector<double> cross;  // [inputs, horizon]

  // The error, less a term that is the same for all weights.
  double error_of(const std::vector<double>& weights, int64_t size) const {
    const int64_t width = std::ssize(weights) / size;
    std::vector<double> residual(weights.size());
    add_multiple(residual.data(), -2, cross.data(), size * width);
    for (int64_t k = 0; k < size * size; ++k)
      add_multiple(&residual[k / size * width], gram[k], &weights[k % size * width], width);
    return std::inner_product(weights.begin(), weights.end(), residual.begin(), 0.0);
  }
};

LinearBaseline::LinearBaseline(const Parts& parts, const Forecaster& forecaster)
    : forecaster_(forecaster),
      inputs_(std::min<int64_t>(forecaster.lookback, 512)),
      models_(forecaster.targets <= 32 ? forecaster.targets : 1) {
  const std::vector<Moments> training = moments_of(parts, Part::training);
  const std::vector<Moments> validation = moments_of(parts, Part::validation);
  for (int64_t model = 0; model < models_; ++model) {
    const Moments& own = training[model];
    const double count = own.gram.back() + 1;
    std::vector<double>& best = weights_.emplace_back();
    for (const double penalty : {1e-6, 1e-4, 1e-2, 1e-1, 1.0}) {
      std::vector<double> weights = solved(own.gram, penalty * count, own.cross, inputs_);
      if (best.empty() ||
          validation[model].error_of(weights, inputs_) < validation[model].error_of(best, inputs_))
        best = std::move(weights);
    }
  }
}

std::vector<double> LinearBaseline::inputs_of(const Histories& histories, int64_t window, int64_t target,
                                              double deviation) const {
  const float* const x =
      histories.x.data() + ((window + 1) * forecaster_.lookback - inputs_) * forecaster_.columns() + target;
  std::vector<double> inputs(inputs_, 1);
  for (int64_t k = 0; k + 1 < inputs_; ++k) inputs[k] = x[k * forecaster_.columns()] / deviation;
  return inputs;
}

std::vector<LinearBaseline::Moments> LinearBaseline::moments_of(const Parts& parts, Part part) const {
  constexpr int64_t most_examples = 20'000;  // for each model
  const int64_t horizon = forecaster_.horizon;
  const int64_t columns = forecaster_.columns();
  std::vector<Moments> all(models_,
                           {std::vector<double>(inputs_ * inputs_), std::vector<double>(inputs_ * horizon)});
  std::vector<double> changes(horizon);
  for (const Window& window :
       sample_of(parts.windows(forecaster_, part), most_examples * models_ / forecaster_.targets + 1)) {
    const Histories history(forecaster_, parts.file, {&window, 1});
    for (int64_t target = 0; target < forecaster_.targets; ++target) {
      if (std::isnan(history.last[target])) continue;
      const double deviation = parts.deviations(*window.series, part)[target];
      for (int64_t ahead = 0; ahead < horizon; ++ahead) {
        const double change =
            (actual_value(window, ahead, target, columns) - history.last[target]) / deviation;
        const double before = ahead > 0 ? changes[ahead - 1] : 0;
        changes[ahead] = std::isnan(change) ? before : change;
      }
      const std::vector<double> inputs = inputs_of(history, 0, target, deviation);
      Moments& moments = all[model_for(target)];
      for (int64_t k = 0; k < inputs_; ++k) {
        add_multiple(&moments.gram[k * inputs_], inputs[k], inputs.data(), k + 1);
        add_multiple(&moments.cross[k * horizon], inputs[k], changes.data(), horizon);
      }
    }
  }
  for (Moments& moments : all) {
    for (int64_t k = 0; k < inputs_ * inputs_; ++k) {
      if (k % inputs_ > k / inputs_) moments.gram[k] = moments.gram[k % inputs_ * inputs_ + k / inputs_];
    }
  }
  return all;
}

void LinearBaseline::forecast(const Histories& histories, int64_t window, int64_t target, double deviation,
                              std::span<double> changes) const {
  const std::vector<double> inputs = inputs_of(histories, window, target, deviation);
  std::ranges::fill(changes, 0);
  for (int64_t k = 0; k < inputs_; ++k)
    add_multiple(changes.data(), inputs[k] * deviation, &weights_[model_for(target)][k * changes.size()],
                 std::ssize(changes));
}

}  // namespace rondel::cli
