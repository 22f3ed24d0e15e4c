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
  // there, so that one series' errors cannot outweigh those of all the others.
  std::span<const double> deviations(const Series& series, Part part) const {
    return deviations_[&series - file.series.data()][static_cast<size_t>(part)];
  }

  const SeriesFile& file;

 private:
  std::array<double, 4> edges_ = {};
  bool is_in_steps_;
  std::vector<std::array<std::vector<double>, 3>> deviations_;  // [series, part, column]
};

}  // namespace rondel::cli
