// The inside of a FrozenRnn, which its streams and single steps share.
#pragma once

#include <vector>

#include "rnn/stack.h"
#include "rondel/rnn_stream.h"

namespace rondel {

struct FrozenRnn::Packed {
  RnnConfig config;
  const Backend<float>& backend;  // the back end whose layout the weights are packed in
  Precision precision;
  std::vector<Tensor> blocks = {};
  std::vector<const float*> units = {};

  static const Packed& of(const FrozenRnn& rnn) { return *rnn.packed_; }

  Stack<float> stack(const Schedule& schedule) const {
    return {.config = config,
            .backend = backend,
            .weights = {},
            .packed = units,
            .schedule = schedule,
            .precision = precision};
  }

  void check_precision(const RunOptions& options) const;
  void forward(const RnnInput& input, RnnOutput& output, const RunOptions& options, bool allocates) const;
};

}  // namespace rondel
