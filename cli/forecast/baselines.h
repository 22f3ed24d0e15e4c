// The simple forecasts that a model has to beat.
#pragma once

#include "forecast/parts.h"

namespace rondel::cli {

// The steps in a season: the interval's own, or else the lag at which the training part best repeats itself.
int64_t season_of(const Parts& parts, const Forecaster& forecaster);

// The value one or more seasons before, from a window's history; NaN if the last few seasons all lack it.
double seasonal_repeat(const Window& window, int64_t ahead, int64_t season, int64_t column, int64_t columns);

// Ridge regression from each target's own history, with the penalty that does best on the validation part.
class LinearBaseline {
 public:
  LinearBaseline(const Parts& parts, const Forecaster& forecaster);

  // Writes the changes from the last value that it expects for one window of the batch.
  void forecast(const Histories& histories, int64_t window, int64_t target, double deviation,
                std::span<double> changes) const;

 private:
  struct Moments;

  std::vector<double> inputs_of(const Histories& histories, int64_t window, int64_t target,
                                double deviation) const;
  std::vector<Moments> moments_of(const Parts& parts, Part part) const;
  size_t model_for(int64_t target) const { return target % models_; }

  const Forecaster& forecaster_;
  int64_t inputs_;  // the last steps of the history, with a constant 1 in place of the very last
  int64_t models_;  // one for each target, or one for all if they are many
  std::vector<std::vector<double>> weights_;  // for each model, [inputs, horizon]
};

}  // namespace rondel::cli
