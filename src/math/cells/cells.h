// Maps each RnnMode to its cell.
#pragma once

#include "math/cells/elman.h"
#include "math/cells/gru.h"
#include "math/cells/lstm.h"
#include "rondel/rnn_config.h"

namespace rondel::math {

// Returns visitor(Cell{}).
template <class Visitor>
RONDEL_INLINE constexpr auto visit_cell(RnnMode mode, const Visitor& visitor) {
  switch (mode) {
    case RnnMode::RNN_RELU:
      return visitor(Elman<true>{});
    case RnnMode::RNN_TANH:
      return visitor(Elman<false>{});
    case RnnMode::GRU:
      return visitor(Gru{});
    case RnnMode::LSTM:
      break;
  }
  return visitor(Lstm{});
}

}  // namespace rondel::math
