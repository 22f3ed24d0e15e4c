// The progress of a training run, and its checkpoint file: safetensors, as docs/training.md specifies.
#pragma once

#include "rondel/train.h"

namespace rondel::train {

struct Checkpoint {
  std::vector<EpochLosses> history = {};  // one for each epoch that is done
  int64_t batch = 0;                      // how many batches of the next epoch are done
  BatchLoss total = {};                   // over those batches: the sum of the losses, and of the weights
  NamedTensors best = {};                 // the parameters after the best epoch, if there is validation
  std::string data = {};                  // a checksum of the batches that the first epoch has taken
  bool is_unfinished = true;              // the run has made some progress, and has more to do
};

// Unless `backup` is empty, the file that is at `path` is moved there.
void save_checkpoint(const std::filesystem::path& path, const Metadata& settings, const Trainer& trainer,
                     const Checkpoint& progress, const std::filesystem::path& backup);
// Returns the progress, and the trainer's state. Throws unless the file was saved with these settings.
std::pair<Checkpoint, NamedTensors> load_checkpoint(const std::filesystem::path& path,
                                                    const Metadata& settings);

// Where a new run moves the file that is at `path`: the first of PATH.old, PATH.2.old and so on that is free
// or holds a finished run. Empty if there is no file to keep.
std::filesystem::path backup_path(const std::filesystem::path& path);

}  // namespace rondel::train
