// Losses, optimisers, and the loop that trains a Layer.
//
//   rondel::train::Trainer trainer(net.initialize(x, y), {.loss = rondel::train::squared_error});
//   rondel::train::fit(trainer, rondel::train::rows_of({.x = x, .y = y}), {.epochs = 10});
//
// A run gives the same bits whatever the threads and the instruction set, and across a stop and a resume.
#pragma once

#include "rondel/layers.h"

namespace rondel::train {

using layers::Batch;
using layers::Layer;

// Gives a loss for each position. The trainer takes their mean, by the batch's lengths and mask.
using Loss = std::function<Term(const Term& prediction, const Term& target)>;

// Targets are float32 and shaped as the prediction, of which a last axis of 1 may be left out.
Term squared_error(const Term& prediction, const Term& target);
Term absolute_error(const Term& prediction, const Term& target);
Term binary_cross_entropy(const Term& logits, const Term& target);
// Over the last axis. Targets are int64 class numbers, or float32 probabilities.
Term cross_entropy(const Term& logits, const Term& target);

// The formulas and the defaults are PyTorch's.
struct Sgd {
  double learning_rate = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
};

struct AdamW {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
};

// The factor on the learning rate, from the number of steps taken.
using LearningSchedule = std::function<double(int64_t step)>;

// Rises in a line over `warmup` steps, and then falls along a cosine to `last` at `steps`.
LearningSchedule cosine_schedule(int64_t steps, int64_t warmup = 0, double last = 0);

struct UpdateOptions {
  std::variant<AdamW, Sgd> rule = {};
  double clip_norm = 0;  // of all the gradients together; 0 for no limit
  LearningSchedule schedule = {};
};

// For a loop of your own around Layer::forward.
class Optimizer {
 public:
  // Shares the tensors.
  explicit Optimizer(NamedTensors parameters, const UpdateOptions& options = {}, const RunOptions& run = {});

  // Changes the parameters in place. If a gradient is not finite it throws, and changes nothing.
  void update(const NamedTensors& gradients);
  // The live tensors: the parameters, the moments and the count of steps.
  const NamedTensors& tensors() const;

 private:
  std::shared_ptr<struct OptimizerData> data_;
};

struct TrainerOptions {
  Loss loss = squared_error;
  UpdateOptions update = {};
  // Each batch starts from the state that the last one ended in, and its gradient stops there.
  bool carry_state = false;
  uint64_t seed = 0;  // for dropout and shuffling
  int threads = 0;
};

struct BatchLoss {
  double loss = 0;
  double weight = 0;  // how many positions it is the mean of
};

// One graph takes a batch through the layer, the loss, the gradients and the update. Not for two threads at
// once.
class Trainer {
 public:
  // The layer is initialised, and its parameters change with each step.
  explicit Trainer(const Layer& layer, const TrainerOptions& options = {});

  // Allocates nothing at sizes that it has met. If the loss or a gradient is not finite it throws, and
  // changes nothing.
  BatchLoss step(const Batch& batch);
  // Without dropout or an update. It carries a state of its own.
  BatchLoss evaluate(const Batch& batch);
  // Zeroes what is carried from batch to batch.
  void reset_state();
  void reset_evaluation_state();

  int64_t steps() const;
  const Layer& layer() const;
  const TrainerOptions& options() const;

  // A copy of all that the next step depends on: parameters, moments, the generator and any carried state.
  NamedTensors state() const;
  void set_state(const NamedTensors& state);

  // The step for batches like this one, as a model whose streams carry state(). It also takes
  // "learning_rate".
  Model to_model(const Batch& batch) const;

 private:
  std::shared_ptr<struct TrainerData> data_;
};

struct Dataset {
  int64_t size = 0;
  // The examples at these places, as one batch.
  std::function<Batch(std::span<const int64_t> places)> take = {};
  // Each example is a whole batch that follows on from the one before, so they are taken singly and in order.
  bool is_serial = false;
};

// Each row of `all` is an example.
Dataset rows_of(const Batch& all);
// Sequences [steps, ...] of any lengths, which are padded. Each target has a row for each step, or is for the
// whole sequence.
Dataset ragged(std::vector<Tensor> x, std::vector<Tensor> y);
// One long sequence [steps, ...] and its targets, cut into `batch_size` lanes that advance by `steps` at a
// time. For a trainer that carries state. What does not fill a batch is left out.
Dataset pieces_of(const Tensor& x, const Tensor& y, int64_t batch_size, int64_t steps);

struct EpochLosses {
  double training;
  double validation;  // NaN if there is no such data
};

struct FitProgress {
  int64_t epoch;  // how many are done
  int64_t batch;  // and how many batches of the next
  int64_t batches;
  double loss;  // the mean of that epoch so far
  std::span<const EpochLosses> history;
};

struct FitOptions {
  int64_t epochs = 1;
  int64_t batch_size = 32;
  bool shuffle = true;
  // With this, the parameters end as they were after the epoch with the least loss on it.
  std::optional<Dataset> validation = {};
  int64_t patience = 0;  // stops after this many epochs with no new best; 0 for never

  // Written after each epoch, at this interval, and on a stop.
  std::filesystem::path checkpoint = {};
  double checkpoint_seconds = 10;
  bool resume = false;  // from the checkpoint, if it exists
  // Whatever else defines the run. A checkpoint with other settings is refused.
  Metadata settings = {};

  // Called at the start and after each step and epoch. Returning false, or throwing, stops the run.
  std::function<bool(const FitProgress&)> on_progress = {};
};

struct FitResult {
  std::vector<EpochLosses> history;
  int64_t best_epoch = 0;    // from 1; without validation, the last
  bool was_stopped = false;  // by on_progress
};

FitResult fit(Trainer& trainer, const Dataset& data, const FitOptions& options = {});
// The mean loss over all of it.
double evaluate(Trainer& trainer, const Dataset& data, int64_t batch_size = 32);

}  // namespace rondel::train
