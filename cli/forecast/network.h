// The networks that a forecaster may have, with the scaling around them, their loss and their export.
#pragma once

#include "forecast/parts.h"
#include "rondel/train.h"

namespace rondel::cli {

enum class Architecture : uint8_t {
  // Cuts each target's history into segments, runs the recurrent layers over those, and decodes all segments
  // of the forecast at once, after Lin et al., "SegRNN" (arXiv 2308.11200). The targets share the weights.
  segrnn,
  // Runs the recurrent layers over the steps of all columns, and ends in one linear layer.
  gru,
};

struct NetworkOptions {
  Architecture architecture;
  layers::Layer body;  // the recurrent layers
  int64_t hidden_size;
  int64_t season;   // in steps; 1 if there is none
  int64_t segment;  // steps in a segment
  double dropout;
  bool sees_missing;  // whether it is told which values were interpolated
};

class ForecastNetwork {
 public:
  ForecastNetwork(const Forecaster& forecaster, const Parts& parts, NetworkOptions options);
  ForecastNetwork(const ForecastNetwork&) = delete;

  // The windows as examples, in units of each series' deviation. The parts and this network must outlive
  // them.
  train::Dataset dataset_of(std::vector<Window> windows, Part part) const;
  const layers::Layer& layer() const { return layer_; }
  // `kind` is "absolute", "squared" or "mixed". Each quantile adds its pinball loss.
  train::Loss loss(const std::string& kind) const;
  // A model in the file's own units. Each quantile's distance from the forecast is multiplied by its factor.
  Model to_model(const std::vector<double>& widening, int threads);

 private:
  struct Inputs {
    Term x;         // [batch, lookback, columns]
    Term observed;  // as x
    Term calendar;  // [batch, features]
  };
  struct Export;

  // Whether the deviations of the training part are built into the model, as for the GRU of a single series.
  bool has_fixed_scale() const {
    return options_.architecture == Architecture::gru && forecaster_.reading.ids.empty();
  }
  Inputs unpacked(const Term& example) const;
  Term build(layers::Context& context, const Term& example);
  Term scale_of(const Term& centred) const;
  Term with_quantiles(const Term& outputs) const;

  const Forecaster& forecaster_;
  const Parts& parts_;
  NetworkOptions options_;
  std::function<Term(layers::Context&, const Term& x, const Term& observed, const Term& calendar)> core_;
  layers::Layer layer_;
  Export* export_ = nullptr;  // set while to_model traces the layer
};

}  // namespace rondel::cli
