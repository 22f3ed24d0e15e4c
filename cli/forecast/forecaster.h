// What a saved forecaster records beside its graph: how its file is read, and what its ports mean.
#pragma once

#include <set>

#include "csv/series.h"
#include "rondel/model.h"

namespace rondel::cli {

// A cycle of the calendar that the model is told its place in, as the sines and cosines of some harmonics.
struct Cycle {
  double seconds;
  int64_t harmonics;
};

struct Forecaster {
  int64_t columns() const { return std::ssize(reading.columns); }
  int64_t calendar_size() const;
  // Whether the forecasts of a series' target stop at zero.
  bool stops_at_zero(const Series& series, int64_t target) const;
  // Reads a CSV file with this forecaster's options. Errors start with the path.
  SeriesFile read(const std::string& path) const;

  SeriesOptions reading = {};  // its columns start with the targets
  int64_t targets = 1;
  int64_t lookback = 0;
  int64_t horizon = 0;
  std::vector<double> quantiles = {};  // rising
  std::vector<Cycle> cycles = {};
  std::set<int64_t> never_negative = {};  // the targets that have no value below zero in the training file
};

Metadata metadata_of(const Forecaster& forecaster);
// Returns nothing unless the model is from `rondel train forecast`.
std::optional<Forecaster> forecaster_of(const Model& model);

}  // namespace rondel::cli
