#include "forecast/segrnn.h"

#include "forecast/terms.h"

namespace rondel::cli {

SegRnn::SegRnn(const Forecaster& forecaster, const NetworkOptions& options)
    : forecaster_(forecaster),
      options_(options),
      embedding_(layers::linear(options.hidden_size, false)),
      covariates_(layers::linear(options.hidden_size, false)),
      encoder_(layers::chain({options.body, layers::last_step()})),
      gates_(layers::linear(2 * options.hidden_size, false)),
      head_(layers::chain({layers::dropout(options.dropout),
                           layers::linear(options.segment * (1 + std::ssize(forecaster.quantiles)))})) {}

// From [batch, lookback, columns] to [batch, columns, segments, segment]. Zeros fill the first segment.
Term SegRnn::segments_of(const Term& x) const {
  const int64_t count = (forecaster_.lookback + options_.segment - 1) / options_.segment;
  const Term pads = x.graph().integers({0, 0, count * options_.segment - forecaster_.lookback, 0, 0, 0});
  return reshaped(apply_op("Pad", {transposed(x, {0, 2, 1}), pads}), {0, 0, count, options_.segment});
}

// What each target adds, by itself and at this point of the calendar: [batch or 1, targets, 1, size].
Term SegRnn::per_target(layers::Context& context, const std::string& name, const Term& calendar,
                        int64_t size) const {
  Term bias = context.parameter(name + ".bias", {1, forecaster_.targets, 1, size}, 0);
  if (!calendar.defined()) return bias;
  const Term weight = context.parameter(name + ".weight", {calendar.size(1), forecaster_.targets * size}, 0);
  return bias + reshaped(apply_op("MatMul", {calendar, weight}), {0, forecaster_.targets, 1, size});
}

// Mixes in a repeat of the last season, the more so the better the history has repeated itself. That helps a
// series that becomes more regular than it was in training. Both terms are [batch, targets, steps].
Term SegRnn::blended_with_season(layers::Context& context, const Term& history, const Term& forecast) const {
  const GraphBuilder& graph = context.graph();
  const int64_t season = options_.season;
  if (season < 2 || 2 * season > forecaster_.lookback) return forecast;
  Shape places(forecaster_.horizon);
  for (int64_t ahead = 0; ahead < forecaster_.horizon; ++ahead)
    places[ahead] = forecaster_.lookback - season + ahead % season;
  const Term repeat = apply_op("Gather", {history, graph.integers(places)}, {{"axis", 2}});
  const Term misses =
      apply_op("Abs", {sliced(history, 2, season, INT64_MAX) - sliced(history, 2, 0, -season)});
  const Term error = apply_op("Log", {apply_op("ReduceMean", {misses, graph.integers({2})}) + 0.01});
  const Term bias = context.parameter("season.bias", {forecaster_.horizon}, -1);
  const Term share = apply_op("Sigmoid", {bias + context.parameter("season.slope", {1}, -1) * error});
  return forecast + share * (repeat - forecast);
}

Term SegRnn::operator()(layers::Context& context, const Term& x, const Term& observed,
                        const Term& calendar) const {
  const int64_t targets = forecaster_.targets;
  const int64_t hidden = options_.hidden_size;
  const int64_t outputs = 1 + std::ssize(forecaster_.quantiles);

  Term segments = segments_of(x);
  if (observed.defined()) segments = concatenated({segments, segments_of(1 - observed)}, 3);
  const int64_t count = segments.size(2);
  Term embedded = context.call(embedding_, sliced(segments, 1, 0, targets)) +
                  per_target(context, "input", calendar, hidden);
  if (const int64_t others = forecaster_.columns() - targets; others > 0) {
    const Term covariates = transposed(sliced(segments, 1, targets, INT64_MAX), {0, 2, 1, 3});
    embedded =
        embedded + context.call(covariates_, reshaped(covariates, {0, 1, count, others * segments.size(3)}));
  }
  const Term sequences = reshaped(apply_op("Relu", {embedded}), {-1, count, hidden});
  const Term state = reshaped(context.call(encoder_, sequences), {-1, targets, 1, hidden});

  // One gated step from the last state for each segment of the forecast. Only the position differs between
  // them.
  const int64_t ahead = (forecaster_.horizon + options_.segment - 1) / options_.segment;
  const Term gates =
      context.call(gates_, state) + context.parameter("positions", {ahead, 2 * hidden}, Normal{0, 0.3});
  const Term candidate = apply_op("Tanh", {sliced(gates, 3, 0, hidden)});
  const Term decoded =
      candidate + apply_op("Sigmoid", {sliced(gates, 3, hidden, 2 * hidden)}) * (state - candidate);
  const Term steps = reshaped(context.call(head_, decoded), {0, targets, ahead * options_.segment, outputs});

  // A linear path from the history, which learns a season or a trend from few examples.
  const Term weight = context.parameter("direct", {forecaster_.lookback, forecaster_.horizon}, 0);
  const Term history = transposed(sliced(x, 2, 0, targets), {0, 2, 1});
  const Term all = sliced(steps, 2, 0, forecaster_.horizon);
  const Term forecast = blended_with_season(
      context, history, reshaped(sliced(all, 3, 0, 1), {0, 0, 0}) + apply_op("MatMul", {history, weight}));
  const Term first = reshaped(forecast, {0, 0, 0, 1});
  return transposed(outputs > 1 ? concatenated({first, sliced(all, 3, 1, outputs)}, 3) : first, {0, 2, 1, 3});
}

}  // namespace rondel::cli
