// The cell of each mode.
#pragma once

#include "math/cells/elman.h"
#include "math/cells/gru.h"
#include "math/cells/lstm.h"
#include "rondel/rnn_config.h"

namespace rondel::math {

// Returns visitor(Cell{}).
template <class Visitor>
RONDEL_INLINE auto visit_cell(RnnMode mode, const Visitor& visitor) {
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

// A cell's constants, for code that is not compiled per cell.
struct CellTraits {
  int gates;
  int saved;
  bool has_c;
  bool reads_h;
  int summed_gates;
};

RONDEL_INLINE CellTraits traits_of(RnnMode mode) {
  return visit_cell(mode, []<class Cell>(Cell) {
    return CellTraits{Cell::kGates, Cell::kSaved, Cell::kHasC, Cell::kReadsH, Cell::kSummedGates};
  });
}

}  // namespace rondel::math
