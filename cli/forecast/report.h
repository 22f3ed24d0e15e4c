// Judging a trained forecaster on windows that it was not trained on, and drawing its forecasts.
#pragma once

#include "forecast/parts.h"
#include "support/chart.h"

namespace rondel::cli {

// For each quantile, the factor on its distance from the forecast at which it has its level on these windows
// of the validation part. Series with little weight in that part are left out.
std::vector<double> calibrated_widening(const Model& model, const Forecaster& forecaster, const Parts& parts,
                                        std::span<const Window> windows);

// Prints the errors on the windows beside those of the baselines, and the coverage of the quantiles.
void report_test(const Model& model, const Forecaster& forecaster, const Parts& parts,
                 std::span<const Window> windows, int64_t season);

// A chart of one target in the first window of `forecasts`: its history, the forecast, the band of the
// outermost quantiles, and any actual values.
Chart forecast_chart(const Forecaster& forecaster, const SeriesFile& file, const Window& window,
                     const Forecasts& forecasts, int64_t target);

}  // namespace rondel::cli
