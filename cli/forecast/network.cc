#include "forecast/network.h"

#include <algorithm>
#include <cmath>

#include "forecast/segrnn.h"
#include "forecast/terms.h"

namespace rondel::cli {

constexpr double kTiny = 1e-30;  // added to a divisor that may be 0

// A layer has one input and one output. A model has several, so its graph is cut out of the layer's.
struct ForecastNetwork::Export {
  const std::vector<double>& widening;
  NamedTerms inputs = {};
  NamedTensors defaults = {};
  Term forecast = {};

  // Adds an input that may be left out, and gives it the batch of x.
  Term optional(const std::string& name, const Term& x, Shape shape, float value) {
    std::vector<SymbolicSize> sizes(shape.begin(), shape.end());
    sizes[0] = name + "_batch";
    inputs.emplace_back(name, x.graph().input({name, DType::float32, sizes}));
    std::ranges::fill((defaults[name] = Tensor::empty(shape)).values(), value);
    shape.erase(shape.begin());
    const Term batch = apply_op("Shape", {x}, {{"end", 1}});
    const Term whole = concatenated({batch, x.graph().integers(shape)}, 0);
    return apply_op("Reshape", {apply_op("Expand", {inputs.back().second, whole}), whole},
                    {{"allowzero", 1}});
  }
};

ForecastNetwork::ForecastNetwork(const Forecaster& forecaster, const Parts& parts, NetworkOptions options)
    : forecaster_(forecaster),
      parts_(parts),
      options_(std::move(options)),
      layer_("forecaster", std::bind_front(&ForecastNetwork::build, this)) {
  if (options_.architecture == Architecture::segrnn) {
    core_ = SegRnn(forecaster, options_);
    return;
  }
  const Shape shape{0, forecaster.horizon, forecaster.targets, 1 + std::ssize(forecaster.quantiles)};
  const layers::Layer chain =
      layers::chain({options_.body, layers::last_step(), layers::dropout(options_.dropout),
                     layers::linear(shape[1] * shape[2] * shape[3])});
  core_ = [=](layers::Context& context, const Term& x, const Term& observed, const Term& /*calendar*/) {
    return reshaped(context.call(chain, observed.defined() ? concatenated({x, 1 - observed}, 2) : x), shape);
  };
}

train::Dataset ForecastNetwork::dataset_of(std::vector<Window> windows, Part part) const {
  const auto size = std::ssize(windows);
  const auto take = [this, part, all = std::make_shared<std::vector<Window>>(std::move(windows))](
                        std::span<const int64_t> places) {
    std::vector<Window> taken(places.size());
    std::ranges::transform(places, taken.begin(), [&](int64_t place) { return (*all)[place]; });
    const Histories histories(forecaster_, parts_.file, taken);
    const int64_t columns = forecaster_.columns();
    const int64_t values = forecaster_.lookback * columns;
    const int64_t features = forecaster_.calendar_size();
    const Shape shape{std::ssize(taken), forecaster_.horizon, forecaster_.targets};
    train::Batch batch{.x = Tensor::empty({shape[0], values * (options_.sees_missing ? 2 : 1) + features}),
                       .y = Tensor::empty(shape),
                       .mask = Tensor::empty(shape)};
    float* x = batch.x.data();
    float* y = batch.y.data();
    float* mask = batch.mask.data();
    for (int64_t w = 0; w < shape[0]; ++w) {
      const std::span<const double> deviations =
          parts_.deviations(*taken[w].series, has_fixed_scale() ? Part::training : part);
      for (const float *from = histories.x.data() + w * values, *end = from + values; from != end;) {
        for (const double deviation : deviations) *x++ = static_cast<float>(*from++ / deviation);
      }
      if (options_.sees_missing) x = std::copy_n(histories.observed.data() + w * values, values, x);
      // Some windows are shown no calendar, so that the model also serves those who give it no dates.
      constexpr int64_t one_in = 11;
      const bool hides = part == Part::training && places[w] % one_in == 0;
      x = hides ? std::fill_n(x, features, 0)
                : std::copy_n(histories.calendar.data() + w * features, features, x);
      for (int64_t ahead = 0; ahead < shape[1]; ++ahead) {
        for (int64_t k = 0; k < shape[2]; ++k) {
          *y = static_cast<float>(
              (actual_value(taken[w], ahead, k, columns) - histories.last[w * columns + k]) / deviations[k]);
          const double weight = part == Part::validation ? parts_.validation_weight(*taken[w].series, k) : 1;
          *mask++ = std::isnan(*y++) ? 0 : static_cast<float>(weight);
        }
      }
    }
    return batch;
  };
  return {size, take};
}

ForecastNetwork::Inputs ForecastNetwork::unpacked(const Term& example) const {
  const Shape shape{1, forecaster_.lookback, forecaster_.columns()};
  const int64_t features = forecaster_.calendar_size();
  Inputs inputs;
  if (export_ != nullptr) {
    // The GRU takes a history of any length.
    const SymbolicSize steps = options_.architecture == Architecture::gru && !options_.sees_missing
                                   ? SymbolicSize("steps")
                                   : shape[1];
    inputs.x = example.graph().input({"x", DType::float32, {{"batch", steps, shape[2]}}});
    export_->inputs.emplace_back("x", inputs.x);
    if (options_.sees_missing) inputs.observed = export_->optional("observed", inputs.x, shape, 1);
    if (features > 0) inputs.calendar = export_->optional("calendar", inputs.x, {1, features}, 0);
    return inputs;
  }
  const int64_t values = shape[1] * shape[2];
  inputs.x = reshaped(sliced(example, 1, 0, values), {0, shape[1], shape[2]});
  if (options_.sees_missing)
    inputs.observed = reshaped(sliced(example, 1, values, 2 * values), {0, shape[1], shape[2]});
  if (features > 0) inputs.calendar = sliced(example, 1, -features, INT64_MAX);
  return inputs;
}

// The unit of each column. Unless it is fixed, it is the window's own deviation, so that one model serves
// series of any size. That is 0 for a flat window, whose forecast is then exactly its last value.
Term ForecastNetwork::scale_of(const Term& centred) const {
  const GraphBuilder graph = centred.graph();
  if (has_fixed_scale()) {
    const Tensor deviations = Tensor::empty({1, 1, forecaster_.columns()});
    std::ranges::transform(parts_.deviations(parts_.file.series[0], Part::training), deviations.data(),
                           [&](double each) { return export_ != nullptr ? static_cast<float>(each) : 1; });
    return graph.constant(deviations, "deviations");
  }
  const auto mean = [&](const Term& x) { return apply_op("ReduceMean", {x, graph.integers({1})}); };
  // The squares are taken in units of the mean distance, so that they neither overflow nor vanish.
  const Term distances = centred - mean(centred);
  const Term unit = mean(apply_op("Abs", {distances})) + kTiny;
  const Term ratios = distances / unit;
  return unit * apply_op("Sqrt", {mean(ratios * ratios)});
}

// Each quantile lies a positive distance beyond the one nearer the median, so that none cross.
Term ForecastNetwork::with_quantiles(const Term& outputs) const {
  const std::vector<double>& levels = forecaster_.quantiles;
  Terms all(1 + levels.size(), sliced(outputs, 3, 0, 1));
  const auto extend = [&](int64_t k, Term& distance) {
    if (levels[k] == 0.5) return;
    const Term more = apply_op("Softplus", {sliced(outputs, 3, k + 1, k + 2)});
    distance = distance.defined() ? distance + more : more;
    all[k + 1] =
        all[0] + distance * ((levels[k] < 0.5 ? -1 : 1) * (export_ != nullptr ? export_->widening[k] : 1));
  };
  const int64_t middle = std::ranges::lower_bound(levels, 0.5) - levels.begin();
  Term below;
  Term above;
  for (int64_t k = middle - 1; k >= 0; --k) extend(k, below);
  for (int64_t k = middle; k < std::ssize(levels); ++k) extend(k, above);
  return concatenated(all, 3);
}

// The core sees scaled differences from the window's last step, so a series may drift out of the range that
// it was trained on.
Term ForecastNetwork::build(layers::Context& context, const Term& example) {
  const Inputs inputs = unpacked(example);
  const Term last = sliced(inputs.x, 1, -1, INT64_MAX);
  const Term scale = scale_of(inputs.x - last);
  const auto of_targets = [&](const Term& x) {
    return reshaped(sliced(x, 2, 0, forecaster_.targets), {0, 1, forecaster_.targets, 1});
  };
  Term forecast =
      with_quantiles(core_(context, (inputs.x - last) / (scale + kTiny), inputs.observed, inputs.calendar)) *
          of_targets(scale) +
      of_targets(last);
  if (export_ == nullptr) return forecast;
  export_->forecast = forecast;
  return example;
}

train::Loss ForecastNetwork::loss(const std::string& kind) const {
  return [this, kind](const Term& forecast, const Term& actual) {
    const auto error_of = [&](int64_t output) {
      return actual - reshaped(sliced(forecast, 3, output, output + 1), {0, 0, 0});
    };
    const Term error = error_of(0);
    Term loss = kind == "squared" ? error * error : apply_op("Abs", {error});
    if (kind == "mixed") loss = loss + 0.3 * error * error;
    for (int64_t output = 1; const double level : forecaster_.quantiles) {
      const Term miss = error_of(output++);
      loss = loss + (apply_op("Abs", {miss}) + miss * (2 * level - 1)) /
                        static_cast<double>(forecaster_.quantiles.size());
    }
    return loss;
  };
}

Model ForecastNetwork::to_model(const std::vector<double>& widening, int threads) {
  Export made{widening};
  export_ = &made;
  layer_.to_model();
  export_ = nullptr;
  Shape shape{0, forecaster_.horizon};
  if (forecaster_.targets > 1) shape.push_back(forecaster_.targets);
  NamedTerms outputs{{"y", reshaped(sliced(made.forecast, 3, 0, 1), shape)}};
  shape.push_back(std::ssize(forecaster_.quantiles));
  if (shape.back() > 0)
    outputs.emplace_back("quantiles", reshaped(sliced(made.forecast, 3, 1, INT64_MAX), shape));
  return made.forecast.graph()
      .model(made.inputs, outputs, {threads})
      .with_streaming({.fixed = made.defaults,
                       .shapes = {{"x", {1, forecaster_.lookback, forecaster_.columns()}}},
                       .independent = true});
}

}  // namespace rondel::cli
