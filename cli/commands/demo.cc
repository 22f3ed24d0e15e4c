// rondel demo: trains, saves, loads and streams a small forecaster on made-up data.
#include <chrono>
#include <cmath>
#include <iostream>
#include <numbers>

#include "commands/commands.h"
#include "rondel/train.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

// An hourly load with a daily and a weekly rhythm, and noise: [hours, 1].
Tensor made_up_load(int64_t hours) {
  Tensor load = Generator(1).draw(Normal{0, 0.05}, {hours, 1});
  for (int64_t hour = 0; hour < hours; ++hour) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(hour) / 24;
    load.data()[hour] += static_cast<float>((std::sin(angle) + 0.5 * std::sin(2 * angle + 1)) *
                                            (1 + 0.3 * std::sin(angle / 7)));
  }
  return load;
}

Model trained_on(const Tensor& load, int64_t hours, int threads) {
  const auto from = [&](int64_t first) {
    return Tensor(load.storage(), {hours, 1}, DType::float32, {1, 1}, first);
  };
  const train::Dataset data = train::pieces_of(from(0), from(1), 16, 48);
  const layers::Layer net = layers::chain({layers::gru(32), layers::linear()});
  const train::Batch sample = data.take(Shape{0});
  constexpr int64_t epochs = 40;
  train::Trainer trainer(net.initialize(sample.x, sample.y),
                         {.update = {train::AdamW{1e-2}, 1, train::cosine_schedule(epochs * data.size)},
                          .carry_state = true,
                          .threads = threads});
  const train::FitResult result = train::fit(trainer, data, {.epochs = epochs});
  for (int64_t epoch = 0; epoch < epochs; epoch += 13)
    std::cout << "  epoch " << epoch + 1 << "  loss " << result.history[epoch].training << '\n';
  return net.to_model({.state = true});
}

}  // namespace

void demo(const Flags& flags) {
  constexpr int64_t hours = 12'288;
  constexpr int64_t unseen = 336;
  const Tensor load = made_up_load(hours + unseen + 1);
  std::cout << std::setprecision(3) << "Training a GRU to forecast the next hour of a made-up load, from "
            << hours << " hours\n";
  const Model model = trained_on(load, hours, flags.threads);

  const std::filesystem::path path =
      std::filesystem::temp_directory_path() /
      joined("rondel-demo-", Clock::now().time_since_epoch().count(), ".rondel");
  model.save(path);
  std::cout << "Saved it in " << std::filesystem::file_size(path) << " bytes, and loaded it again\n";
  const int64_t shape[] = {1, 1, 1};
  Stream stream(Model::load(path), {.streaming = {.shapes = {{"x", {1, 1, 1}}}}});
  std::filesystem::remove(path);

  double error = 0;
  double naive = 0;
  const auto start = std::chrono::steady_clock::now();
  for (const float* now = load.data() + hours; now < load.data() + hours + unseen; ++now) {
    const TensorView frame{now, DType::float32, shape};
    error += std::abs(stream.step({&frame, 1})[0].values()[0] - now[1]) / unseen;
    naive += std::abs(now[0] - now[1]) / unseen;
  }
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  std::cout << "Streamed " << unseen << " hours that it has not seen, at " << time.count() / unseen
            << " us each on " << isa() << "\n  mean error " << error << ", against " << naive
            << " for repeating the last value\n";
}

}  // namespace rondel::cli
