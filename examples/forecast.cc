// Forecasts the chaotic Mackey-Glass series with an LSTM, then runs the trained layer as a stream.
// The head, the loss and the optimiser are the example's own.
#include <rondel/rnn_stream.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace {

constexpr int64_t kHidden = 48;
constexpr int64_t kHorizon = 20;  // how far ahead to forecast
constexpr int64_t kWindow = 120;
constexpr int64_t kWarmUp = 30;  // steps before a forecast counts
constexpr int64_t kBatch = 32;
constexpr int kUpdates = 600;
constexpr int64_t kTrainLength = 8000;
constexpr int64_t kTestLength = 2000;

// dx/dt = 0.2 x(t - 17) / (1 + x(t - 17)^10) - 0.1 x(t), sampled once per unit of time, roughly standardised.
std::vector<float> mackey_glass(int64_t length) {
  constexpr size_t substeps = 10;
  constexpr size_t delay = 17 * substeps;
  std::vector<double> x(delay + 1, 1.2);
  std::vector<float> series;
  while (std::ssize(series) < length) {
    const double delayed = x[x.size() - 1 - delay];
    x.push_back(x.back() + (0.2 * delayed / (1 + std::pow(delayed, 10)) - 0.1 * x.back()) / substeps);
    if (x.size() % substeps == 0) series.push_back(static_cast<float>((x.back() - 0.93) / 0.23));
  }
  return series;
}

class Adam {
 public:
  explicit Adam(int64_t size) : mean_(size), square_(size) {}

  void step(std::span<float> weights, std::span<const float> gradients, float rate) {
    mean_decay_ *= 0.9F;
    square_decay_ *= 0.999F;
    for (size_t i = 0; i < weights.size(); ++i) {
      mean_[i] += 0.1F * (gradients[i] - mean_[i]);
      square_[i] += 0.001F * (gradients[i] * gradients[i] - square_[i]);
      weights[i] -=
          rate * mean_[i] / (1 - mean_decay_) / (std::sqrt(square_[i] / (1 - square_decay_)) + 1e-8F);
    }
  }

 private:
  std::vector<float> mean_;
  std::vector<float> square_;
  float mean_decay_ = 1;
  float square_decay_ = 1;
};

struct Forecaster {
  rondel::Rnn lstm{{.mode = rondel::RnnMode::LSTM, .input_size = 1, .hidden_size = kHidden}};
  std::vector<float> head = std::vector<float>(kHidden + 1);  // weights, then the bias

  float read_out(const float* h) const {
    return std::inner_product(h, h + kHidden, head.begin(), head.back());
  }
};

void train(Forecaster& model, std::span<const float> series) {
  std::vector<Adam> optimisers;
  for (const rondel::Tensor& weight : model.lstm.weights()) optimisers.emplace_back(weight.numel());
  Adam head_optimiser(kHidden + 1);
  std::mt19937 random(0);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the run is meant to repeat
  const rondel::RnnInput input{.x = rondel::Tensor::empty({kWindow, kBatch, 1}), .training = true};
  const rondel::Tensor dy = rondel::Tensor::zeros({kWindow, kBatch, kHidden});
  std::vector<float> targets(kWindow * kBatch);

  for (int update = 1; update <= kUpdates; ++update) {
    for (int64_t row = 0; row < kBatch; ++row) {
      const size_t start = random() % (series.size() - kWindow - kHorizon);
      for (int64_t t = 0; t < kWindow; ++t) {
        input.x.data()[t * kBatch + row] = series[start + t];
        targets[t * kBatch + row] = series[start + t + kHorizon];
      }
    }
    const rondel::RnnOutput output = model.lstm.forward(input);

    constexpr float forecasts = (kWindow - kWarmUp) * kBatch;
    std::vector<float> d_head(kHidden + 1);
    float loss = 0;
    for (int64_t i = kWarmUp * kBatch; i < kWindow * kBatch; ++i) {
      const float* const h = output.y.data() + i * kHidden;
      float* const dh = dy.data() + i * kHidden;
      const float error = model.read_out(h) - targets[i];
      const float d_forecast = 2 * error / forecasts;
      loss += error * error / forecasts;
      for (int64_t j = 0; j < kHidden; ++j) {
        dh[j] = d_forecast * model.head[j];
        d_head[j] += d_forecast * h[j];
      }
      d_head.back() += d_forecast;
    }

    const rondel::RnnGradients gradients = model.lstm.backward(input, output.tape, {.y = dy});
    const float rate = 0.02F * (1 - static_cast<float>(update - 1) / kUpdates);
    for (size_t i = 0; i < optimisers.size(); ++i) {
      optimisers[i].step(model.lstm.weights()[i].values(), gradients.weights[i].values(), rate);
    }
    head_optimiser.step(model.head, d_head, rate);
    if (update % 100 == 0) std::printf("  update %d: training error %.4f\n", update, std::sqrt(loss));
  }
}

// One forecast for each value, made as it arrives.
std::vector<float> forecast(const Forecaster& model, std::span<const float> series) {
  rondel::RnnStream stream{rondel::FrozenRnn(model.lstm)};
  std::vector<float> forecasts;
  float h[kHidden];
  for (const float& value : series) {
    stream.step({&value, 1}, h);
    forecasts.push_back(model.read_out(h));
  }
  return forecasts;
}

double root_mean_square_error(std::span<const float> forecasts, std::span<const float> series) {
  double sum = 0;
  for (size_t t = kWarmUp; t + kHorizon < series.size(); ++t)
    sum += std::pow(forecasts[t] - series[t + kHorizon], 2);
  return std::sqrt(sum / static_cast<double>(series.size() - kWarmUp - kHorizon));
}

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

int main() try {
  const std::vector<float> series = mackey_glass(kTrainLength + kTestLength);
  const auto held_out = std::span(series).last(kTestLength);
  std::printf("Forecasting Mackey-Glass %d steps ahead with an LSTM of %d units (%s, up to %d threads)\n",
              int{kHorizon}, int{kHidden}, std::string(rondel::isa()).c_str(), rondel::default_threads());

  Forecaster model;
  auto start = std::chrono::steady_clock::now();
  train(model, std::span(series).first(kTrainLength));
  const double training = seconds_since(start);
  start = std::chrono::steady_clock::now();
  const std::vector<float> forecasts = forecast(model, held_out);
  const double streaming = seconds_since(start);

  const double error = root_mean_square_error(forecasts, held_out);
  const double naive = root_mean_square_error(held_out, held_out);
  std::printf("Held-out error (RMS): %.4f; repeating the last value: %.4f\n", error, naive);
  std::printf("Trained in %.1f s (%.1f million steps a second); streams at %.2f microseconds a step\n",
              training, kUpdates * kBatch * kWindow / training / 1e6, streaming / kTestLength * 1e6);
  return error < naive ? 0 : 1;
} catch (const rondel::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
