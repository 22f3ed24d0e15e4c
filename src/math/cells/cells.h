// The cell of each mode.
#pragma once

#include "math/cells/elman.h"
#include "math/cells/gru.h"
#include "math/cells/lstm.h"
#include "rondel/rnn_config.h"

namespace rondel::math {

// Returns visitor(Cell{}).
template <class Visitor>
RONDEL_INLINE auto visit_cell(Mode mode, const Visitor& visitor) {
  switch (mode) {
    case Mode::RNN_RELU:
      return visitor(Elman<true>{});
    case Mode::RNN_TANH:
      return visitor(Elman<false>{});
    case Mode::GRU:
      return visitor(Gru{});
    case Mode::LSTM:
      break;
  }
  return visitor(Lstm{});
}

// A cell's constants, for code that is not compiled per cell.
struct CellTraits {
  int gates;
  int saved;
  bool has_c;
  int summed_gates;
};

RONDEL_INLINE CellTraits traits_of(Mode mode) {
  return visit_cell(mode, []<class Cell>(Cell) {
    return CellTraits{Cell::kGates, Cell::kSaved, Cell::kHasC, Cell::kSummedGates};
  });
}

}  // namespace rondel::math
