// Trains a classifier of sequences from layers, one of them its own, and saves it as a model.
#include <rondel/train.h>

#include <cstdio>

using namespace rondel;

int main() {
  // The class is whether a sequence's first value is above its last.
  const Tensor x = Generator(0).draw(Normal{}, {2000, 12, 1});
  const Tensor y = Tensor::empty({2000}, DType::int64);
  for (int64_t i = 0; i < 2000; ++i) y.data<int64_t>()[i] = x.data()[12 * i] > x.data()[12 * i + 11] ? 1 : 0;

  const layers::Layer swish("swish", [](layers::Context& context, const Term& input) {
    return input * apply_op("Sigmoid", {input * context.parameter("slope", {input.size(-1)}, 1)});
  });
  const layers::Layer net = layers::chain({layers::gru(32), layers::last_step(), swish, layers::linear()});
  train::Trainer trainer(net.initialize(x, y),
                         {.loss = train::cross_entropy, .update = {train::AdamW{0.01}}});
  for (const train::EpochLosses& epoch : fit(trainer, train::rows_of({x, y}), {.epochs = 10}).history)
    std::printf("loss %.4f\n", epoch.training);
  net.to_model().save("classifier.rondel");
}
