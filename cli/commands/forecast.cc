// rondel train forecast, and running what it makes.
#include <algorithm>
#include <cmath>
#include <iostream>

#include "commands/training.h"
#include "csv/series.h"
#include "ports/outputs.h"
#include "support/json.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

constexpr const char* kColumnsKey = "rondel.columns";

// Cuts a series [rows, columns], whose first column is the target, into windows of history and forecast.
struct Windowing {
  Tensor series;
  int64_t lookback;
  int64_t horizon;

  // Every window whose forecast lies within rows [begin, end). A window's history may start before `begin`.
  train::Batch within(int64_t begin, int64_t end) const {
    const int64_t columns = series.shape()[1];
    begin = std::max(begin, lookback);
    const int64_t count = std::max<int64_t>(end - horizon + 1 - begin, 0);
    return {{series.storage(),
             {count, lookback, columns},
             DType::float32,
             {columns, columns, 1},
             (begin - lookback) * columns},
            {series.storage(), {count, horizon}, DType::float32, {columns, columns}, begin * columns}};
  }
};

// Each column's standard deviation over the first rows, or 1 where it does not vary.
Tensor deviations_of(const Tensor& series, int64_t rows) {
  Tensor deviations = Tensor::empty({series.shape()[1]});
  for (int64_t column = 0; column < deviations.numel(); ++column) {
    const auto at = [&](int64_t row) -> double { return series.data()[row * deviations.numel() + column]; };
    double sum = 0;
    double squares = 0;
    for (int64_t row = 0; row < rows; ++row) sum += at(row);
    for (int64_t row = 0; row < rows; ++row)
      squares += (at(row) - sum / static_cast<double>(rows)) * (at(row) - sum / static_cast<double>(rows));
    deviations.data()[column] =
        squares > 0 ? static_cast<float>(std::sqrt(squares / static_cast<double>(rows))) : 1;
  }
  return deviations;
}

// Wraps `network` so that it takes and gives values in the series' own units. The network itself sees them as
// scaled differences from the window's last row, so a series may drift out of the range that it was trained
// on.
layers::Layer in_own_units(const layers::Layer& network, const Tensor& deviations) {
  return {"forecaster", [=](layers::Context& context, const Term& x) {
            const GraphBuilder& graph = context.graph();
            const Term last = apply_op(
                "Slice", {x, graph.integers({-1}), graph.integers({INT64_MAX}), graph.integers({1})});
            const Term change = context.call(network, (x - last) / graph.constant(deviations, "deviations"));
            return change * deviations.data()[0] +
                   apply_op("Gather", {last, graph.number(0, DType::int64)}, {{"axis", 2}});
          }};
}

struct Errors {
  double absolute = 0;
  double squared = 0;
  double count = 0;

  void add(double error) { *this = {absolute + std::abs(error), squared + error * error, count + 1}; }
  std::string text() const {
    return joined(std::setprecision(5), "MAE ", absolute / count, "  RMSE ", std::sqrt(squared / count));
  }
};

// Prints the errors on the windows, and returns a chart of the last.
Chart report_test(const Model& model, const train::Batch& windows, const std::string& target) {
  const train::Dataset data = train::rows_of(windows);
  Errors ours;
  Errors naive;
  Chart chart{target + ": the last forecast of the test part", "steps ahead", {}};
  constexpr int64_t at_once = 256;
  for (int64_t first = 0; first < data.size; first += at_once) {
    std::vector<int64_t> places;
    for (int64_t place = first; place < std::min(first + at_once, data.size); ++place)
      places.push_back(place);
    const train::Batch batch = data.take(places);
    const Tensor forecast = model.run({{"x", batch.x}}).at("y");
    const auto [lookback, columns, horizon] =
        std::tuple(batch.x.shape()[1], batch.x.shape()[2], batch.y.shape()[1]);
    for (int64_t i = 0; i < batch.y.numel(); ++i) {
      ours.add(double{forecast.data()[i]} - batch.y.data()[i]);
      naive.add(double{batch.x.data()[((i / horizon + 1) * lookback - 1) * columns]} - batch.y.data()[i]);
    }
    const auto last = [count = horizon](const Tensor& all) {
      return std::vector<double>(all.data() + all.numel() - count, all.data() + all.numel());
    };
    chart.lines = {{"history", static_cast<double>(1 - lookback), {}},
                   {"forecast", 1, last(forecast)},
                   {"actual", 1, last(batch.y)}};
    for (int64_t back = lookback; back > 0; --back)
      chart.lines[0].values.push_back(batch.x.data()[batch.x.numel() - back * columns]);
  }
  std::cout << "test part, " << data.size << " windows\n  model              " << ours.text()
            << "\n  repeat last value  " << naive.text() << '\n';
  return chart;
}

}  // namespace

void train_forecast(const Flags& flags) {
  check_training_outputs(flags);
  std::vector<std::string> names = flags.columns;
  std::erase_if(names, [&](const std::string& name) { return lower_case(name) == lower_case(flags.target); });
  names.insert(names.begin(), flags.target);
  const Series read = read_series(flags.data, names);
  const Tensor& series = read.values;
  // The names are stored in lower case, so that the model is the same however they are typed.
  for (std::string& name : names) name = lower_case(trimmed(name));
  const int64_t rows = series.shape()[0];
  const Windowing windows{series, flags.lookback.value_or(std::clamp<int64_t>(rows / 6, 1, 96)),
                          flags.horizon.value_or(std::clamp<int64_t>(rows / 20, 1, 24))};
  const int64_t training_end = rows * 7 / 10;
  const int64_t validation_end = rows * 8 / 10;
  if (training_end - windows.horizon < windows.lookback || validation_end - training_end < windows.horizon) {
    fail(flags.data, ": it has ", rows, " rows, and a lookback of ", windows.lookback, " and a horizon of ",
         windows.horizon, " need at least ",
         std::max(10 * windows.horizon, ((windows.lookback + windows.horizon) * 10 + 6) / 7));
  }
  const train::Dataset data = train::rows_of(windows.within(0, training_end));
  train::FitOptions options{
      .batch_size = flags.batch_size.value_or(std::clamp<int64_t>(data.size / 8, 8, 128)),
      .validation = train::rows_of(windows.within(training_end, validation_end))};
  // A short series has few steps in an epoch, so it gets more epochs and more patience.
  options.epochs = flags.epochs.value_or(std::clamp<int64_t>(1000 * options.batch_size / data.size, 10, 200));
  options.patience = flags.patience.value_or(std::max<int64_t>(3, 300 * options.batch_size / data.size));
  const double learning_rate = flags.learning_rate.value_or(2e-3);
  options.settings = {{"columns", json_list(names)},
                      {"lookback", joined(windows.lookback)},
                      {"horizon", joined(windows.horizon)},
                      {"learning rate", joined(learning_rate)}};

  const Tensor deviations = deviations_of(series, training_end);
  const layers::Layer body =
      recurrent_body(flags, {.mode = RnnMode::GRU, .hidden_size = 64}, options.settings);
  const layers::Layer net = in_own_units(
      layers::chain({body, layers::last_step(), layers::dropout(flags.dropout), layers::linear()}),
      deviations);
  const train::Batch sample = data.take(Shape{0});
  const auto loss = [scale = deviations.data()[0]](const Term& forecast, const Term& actual) {
    return train::squared_error(forecast / scale, actual / scale);
  };
  train::Trainer trainer(net.initialize(sample.x, sample.y, flags.seed),
                         {.loss = loss,
                          .update = {train::AdamW{learning_rate}, 1},
                          .seed = flags.seed,
                          .threads = flags.threads});
  std::cout << rows << " rows: " << training_end << " to train, " << validation_end - training_end
            << " to validate, " << rows - validation_end << " to test; lookback " << windows.lookback
            << ", horizon " << windows.horizon << std::endl;
  const train::FitResult result = fit_for(flags, trainer, data, options, series);

  const Model model = net.to_model({.model = {flags.threads}})
                          .with_streaming({.shapes = {{"x", sample.x.shape()}}, .independent = true});
  const Chart chart = report_test(model, windows.within(validation_end, rows), read.names[0]);
  save_training(flags, model, {{kTaskKey, "forecast"}, {kColumnsKey, json_list(names)}}, result, {chart});
}

std::optional<Series> forecast_input(const Flags& flags, const Model& model) {
  Metadata metadata = model.metadata();
  if (metadata[kTaskKey] != "forecast" || flags.inputs.size() != 1) return {};
  const std::string path = flags.inputs[0].substr(flags.inputs[0].starts_with("x=") ? 2 : 0);
  if (lower_case(path).ends_with(".npy") || lower_case(path).ends_with(".safetensors")) return {};
  const std::vector<std::string> names = texts_in_json(metadata[kColumnsKey]);
  const auto shape = model.streaming().shapes.find("x");
  if (names.empty() || shape == model.streaming().shapes.end() || shape->second.size() != 3)
    fail("the forecaster does not record its columns and its lookback");
  const auto [series, header] = read_series(path, names);
  const int64_t lookback = shape->second[1];
  if (series.shape()[0] < lookback)
    fail(path, ": it has ", series.shape()[0], " rows, and the model looks back over ", lookback);
  const int64_t columns = series.shape()[1];
  const Tensor history(series.storage(), {1, lookback, columns}, DType::float32, {0, columns, 1},
                       series.numel() - lookback * columns);
  return Series{history.clone(), header};
}

bool run_forecast(const Flags& flags, const Model& model) {
  const std::optional<Series> history = forecast_input(flags, model);
  if (!history) return false;
  const std::vector<Port> ports{{history->names[0]}};
  const Tensor forecast = model.run({{"x", history->values}}).at("y");
  for (const Destination& destination : destinations_of(flags, ports, false))
    write_results({ports, {{forecast.storage(), {forecast.numel()}, forecast.dtype()}}}, destination);
  return true;
}

}  // namespace rondel::cli
