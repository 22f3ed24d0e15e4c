// The core of Architecture::segrnn.
#pragma once

#include "forecast/network.h"

namespace rondel::cli {

class SegRnn {
 public:
  SegRnn(const Forecaster& forecaster, const NetworkOptions& options);

  // Takes the scaled inputs of ForecastNetwork, and returns [batch, horizon, targets, 1 + quantiles].
  Term operator()(layers::Context& context, const Term& x, const Term& observed, const Term& calendar) const;

 private:
  Term segments_of(const Term& x) const;
  Term per_target(layers::Context& context, const std::string& name, const Term& calendar,
                  int64_t size) const;
  Term blended_with_season(layers::Context& context, const Term& history, const Term& forecast) const;

  const Forecaster& forecaster_;
  const NetworkOptions& options_;
  layers::Layer embedding_;
  layers::Layer covariates_;
  layers::Layer encoder_;
  layers::Layer gates_;
  layers::Layer head_;
};

}  // namespace rondel::cli
