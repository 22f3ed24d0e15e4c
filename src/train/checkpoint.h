// Where a run has got to, and its file: safetensors, which docs/training.md specifies.
#pragma once

#include "rondel/train.h"

namespace rondel::train {

struct Checkpoint {
  std::vector<EpochLosses> history = {};  // one for each epoch that is done
  int64_t batch = 0;                      // how many of the next are
  BatchLoss total = {};                   // over those: the sum of the losses, and of the weights
  NamedTensors best = {};                 // the parameters after the best epoch, if there is validation
};

void save_checkpoint(const std::filesystem::path& path, const Metadata& settings, const Trainer& trainer,
                     const Checkpoint& progress);
// Sets the trainer's state too.
Checkpoint load_checkpoint(const std::filesystem::path& path, const Metadata& settings, Trainer& trainer);

}  // namespace rondel::train
