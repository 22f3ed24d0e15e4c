// Trains a GRU, by plain gradient descent, to repeat its input one step late.
#include <rondel/rnn.h>

#include <cmath>
#include <cstdio>

int main() {
  const int steps = 50;
  const int hidden = 8;
  const rondel::Rnn gru({.mode = rondel::RnnMode::GRU, .input_size = 1, .hidden_size = hidden});
  const rondel::RnnInput input{.x = rondel::Tensor::empty({steps, 1, 1}), .training = true};
  const auto x = input.x.values();
  for (int t = 0; t < steps; ++t) x[t] = std::sin(static_cast<float>(t * t)) / 2;

  for (int epoch = 0; epoch <= 2000; ++epoch) {
    const rondel::RnnOutput output = gru.forward(input);
    const rondel::Tensor dy = rondel::Tensor::zeros(output.y.shape());
    float loss = 0;
    for (size_t t = 1; t < steps; ++t) {  // the first unit is the answer
      const float error = dy.values()[t * hidden] = output.y.values()[t * hidden] - x[t - 1];
      loss += error * error / steps;
    }
    const rondel::RnnGradients gradients = gru.backward(input, output.tape, {.y = dy});
    for (size_t w = 0; w < gru.weights().size(); ++w) {
      const float* gradient = gradients.weights[w].data();
      for (float& weight : gru.weights()[w].values()) weight -= 0.01F * *gradient++;
    }
    if (epoch % 500 == 0) std::printf("epoch %d: loss %.5f\n", epoch, loss);
  }
}
