// The interface of a cell: a stateless struct that works on one hidden unit, templated on the value type V
// (double in the reference, a vector of floats on a CPU, float on a GPU).
//
//   kGates        blocks of hidden_size rows in its weights
//   kSaved        values per unit that `activate` leaves for `update` and `backward`; at least kGates
//   kHasC         whether it carries c beside h
//   kReadsH       whether it uses the previous h other than through the recurrent GEMM
//   kSummedGates  the leading gates that use only the sum of their input and recurrent pre-activations,
//                 so that both have the same gradient
//
//   activate(input, recurrent, saved)   fills `saved` from W_ih x + b_ih and W_hh h + b_hh
//   update(saved, previous) -> state    a separate pass, which shortens the dependency chains
//   backward(saved, previous, d_state, d_input, d_recurrent) -> d_previous
//
// d_previous.h leaves out the gradient that flows through the recurrent GEMM, and is zero unless kReadsH.
// d_recurrent is written only for the gates from kSummedGates on. A cell with c also offers `update` and
// `backward` in two halves, as lstm.h does, so that a layer norm can go between them.
#pragma once

#include "math/pointwise.h"

namespace rondel::math {

template <class V>
struct CellState {
  V h;
  V c;
};

}  // namespace rondel::math
