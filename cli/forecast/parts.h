// A file's series, each split in order into parts to train on, to validate on and to test on.
#pragma once

#include <array>

#include "forecast/windows.h"

namespace rondel::cli {

enum class Part : uint8_t { training, validation, test };

class Parts {
 public:
  // `split` has the size of each part: three shares of 1, or three numbers of steps.
  Parts(const SeriesFile& file, const std::vector<double>& split);

  // Where a part of a series starts and ends.
  std::pair<int64_t, int64_t> bounds(const Series& series, Part part) const;
  // The steps in this part of all the series.
  int64_t steps(Part part) const;
  // Every window whose forecast lies within the part, and that has values on both sides of its origin. Its
  // history may start in an earlier part.
  std::vector<Window> windows(const Forecaster& forecaster, Part part) const;
  // The unit of each column in a part of a series: its standard deviation in the training part, or 1 if it
  // does not vary. Where a series has outgrown that by the end of a later part, it is the deviation up to
  // there, so that its errors stay comparable with the others'.
  std::span<const double> deviations(const Series& series, Part part) const {
    return deviations_[&series - file.series.data()][static_cast<size_t>(part)];
  }

  // The weight of a series' target in the validation loss. It is 1, unless the series has grown or moved much
  // more than most since its training part. Its errors then say little about which epoch suits the others.
  double validation_weight(const Series& series, int64_t target) const;

  const SeriesFile& file;

 private:
  std::array<double, 4> edges_ = {};
  bool is_in_steps_;
  std::vector<std::array<std::vector<double>, 3>> deviations_;  // [series, part, column]
  std::vector<double> drifts_;  // [series, target]: how far the validation part is from the training part
  double usual_drift_ = 1;      // their median
};

}  // namespace rondel::cli
