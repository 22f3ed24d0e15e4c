// A small network with every kind of layer, and a batch for it.
#pragma once

#include "rondel/train.h"

namespace rondel::testing {

inline train::Batch small_batch(int64_t rows = 5, int64_t steps = 9) {
  Generator generator(3);
  return {.x = generator.draw(Integers{0, 7}, {rows, steps}),
          .y = generator.draw(Integers{0, 3}, {rows}),
          .lengths = generator.draw(Integers{0, steps + 1}, {rows}),
          .resets = generator.draw(Bernoulli{0.2}, {rows, steps}, DType::bool_)};
}

inline train::Trainer small_trainer(int threads, int64_t width = 6) {
  using namespace layers;
  const RnnConfig config{.mode = RnnMode::LSTM,
                         .hidden_size = width,
                         .num_layers = 2,
                         .dropout = 0.2,
                         .bidirectional = true,
                         .proj_size = 4,
                         .layer_norm = true,
                         .recurrent_dropout = 0.1};
  const Layer net = chain({embedding(width, 7), residual(chain({conv1d(0, 3), activation("Gelu")})),
                           layer_norm(), with_range(recurrent(config, true)), layers::dropout(0.1),
                           concatenate({last_step(), mean_pool()}), linear(3)});
  return train::Trainer(net.initialize(small_batch().x),
                        {.loss = train::cross_entropy,
                         .update = {train::AdamW{0.02}, 1, train::cosine_schedule(30, 3)},
                         .threads = threads});
}

}  // namespace rondel::testing
