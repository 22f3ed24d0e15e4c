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

// A loss function, which gives a loss for each position. The trainer takes their mean, weighted by the
// batch's mask and within its lengths.
using Loss = std::function<Term(const Term& prediction, const Term& target)>;

// The square of each error. The target is float32 and shaped as the prediction; a last axis of 1 may be left
// out.
RONDEL_API Term squared_error(const Term& prediction, const Term& target);
// The absolute value of each error. The target is as for squared_error.
RONDEL_API Term absolute_error(const Term& prediction, const Term& target);
// The binary cross-entropy of each logit. The target holds probabilities, and is as for squared_error.
RONDEL_API Term binary_cross_entropy(const Term& logits, const Term& target);
// The cross-entropy of logits over their last axis. The target is int64 class numbers, or float32
// probabilities.
RONDEL_API Term cross_entropy(const Term& logits, const Term& target);

// Stochastic gradient descent, with PyTorch's formula and defaults.
struct Sgd {
  double learning_rate = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
};

// Adam with decoupled weight decay, with PyTorch's formula and defaults.
struct AdamW {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
};

// Returns the factor on the learning rate, given the number of steps taken.
using LearningSchedule = std::function<double(int64_t step)>;

// A schedule that rises linearly over `warmup` steps, and then falls along a cosine to the factor `last` at
// `steps`.
RONDEL_API LearningSchedule cosine_schedule(int64_t steps, int64_t warmup = 0, double last = 0);

// How gradients are turned into changes of the parameters.
struct UpdateOptions {
  std::variant<AdamW, Sgd> rule = {};
  double clip_norm = 0;            // the limit on the norm of all the gradients together; 0 for none
  LearningSchedule schedule = {};  // empty for a constant learning rate
};

// Updates parameters from their gradients, for a training loop of your own around Layer::forward.
class RONDEL_API Optimizer {
 public:
  // Shares the tensors in `parameters`, such as those of Layer::parameters, so that `update` changes them.
  explicit Optimizer(const NamedTensors& parameters, const UpdateOptions& options = {},
                     const RunOptions& run = {});

  // Takes one step, which changes the parameters in place. If a gradient is not finite it throws, and changes
  // nothing.
  void update(const NamedTensors& gradients);
  // The live tensors: the parameters, the moments and the count of steps.
  const NamedTensors& tensors() const;

 private:
  std::shared_ptr<struct OptimizerData> data_;
};

// The settings of a Trainer.
struct TrainerOptions {
  Loss loss = squared_error;
  UpdateOptions update = {};
  // Whether each batch starts from the recurrent state that the last one ended in. Gradients stop at that
  // boundary, as in truncated backpropagation through time.
  bool carry_state = false;
  uint64_t seed = 0;  // for dropout and shuffling
  int threads = 0;    // 0 means default_threads()
};

// The mean loss over one batch.
struct BatchLoss {
  double loss = 0;
  double weight = 0;  // the number of positions in the mean, weighted by any mask
};

// Takes a batch through the layer, the loss, the gradients and the update. Not for two threads at once.
class RONDEL_API Trainer {
 public:
  // The layer must be initialised already. Its parameters change with each step.
  explicit Trainer(const Layer& layer, const TrainerOptions& options = {});

  // Trains on one batch. Allocates nothing at sizes that it has met before. If the loss or a gradient is not
  // finite it throws, and changes nothing.
  BatchLoss step(const Batch& batch);
  // Computes the loss of one batch, without dropout or an update. Evaluation carries its own recurrent state,
  // apart from that of training.
  BatchLoss evaluate(const Batch& batch);
  // Zeroes the state that is carried from batch to batch, in both training and evaluation.
  void reset_state();
  // Zeroes only the state that `evaluate` carries.
  void reset_evaluation_state();

  // The number of training steps taken so far.
  int64_t steps() const;
  const Layer& layer() const;
  const TrainerOptions& options() const;

  // A copy of all that the next step depends on: parameters, moments, the generator and any carried state.
  NamedTensors state() const;
  // Restores what `state` gave.
  void set_state(const NamedTensors& state);

  // Exports the training step for batches like this one, as a model whose streams carry state(). Besides the
  // batch, the model takes the input "learning_rate".
  Model to_model(const Batch& batch) const;

 private:
  std::shared_ptr<struct TrainerData> data_;
};

// A source of examples, which are fetched by index.
struct Dataset {
  int64_t size = 0;  // the number of examples
  // Returns the examples with these indices, as one batch.
  std::function<Batch(std::span<const int64_t> places)> take = {};
  // Whether each example is a whole batch that follows on from the one before. If so, they are taken singly
  // and in order.
  bool is_serial = false;
};

// A dataset in which each row of `all` is an example.
RONDEL_API Dataset rows_of(const Batch& all);
// A dataset of sequences [steps, ...] of any lengths, which are padded in each batch. Each target has a row
// for each step, or is for the whole sequence.
RONDEL_API Dataset ragged(std::vector<Tensor> x, std::vector<Tensor> y);
// A serial dataset for a trainer that carries state. One long sequence [steps, ...] and its targets are cut
// into `batch_size` lanes that advance by `steps` at a time. What does not fill a batch is left out.
RONDEL_API Dataset pieces_of(const Tensor& x, const Tensor& y, int64_t batch_size, int64_t steps);

// The mean losses of one epoch.
struct EpochLosses {
  double training;
  double validation;  // NaN without FitOptions::validation
};

// What `fit` reports to FitOptions::on_progress.
struct FitProgress {
  int64_t epoch;                         // the number of epochs that are done
  int64_t batch;                         // the number of batches that are done in the current epoch
  int64_t batches;                       // the number of batches in an epoch
  double loss;                           // the mean training loss of the current epoch so far
  std::span<const EpochLosses> history;  // an entry for each epoch that is done
};

// The settings of `fit`.
struct FitOptions {
  int64_t epochs = 1;
  int64_t batch_size = 32;
  bool shuffle = true;
  // Data that is evaluated after each epoch. If given, the parameters end as they were after the epoch with
  // the least validation loss.
  std::optional<Dataset> validation = {};
  int64_t patience = 0;  // stops after this many epochs with no new best; 0 for never

  // The file to save the run in, or empty for none. It is written after each epoch, every
  // `checkpoint_seconds`, and on a stop. Without `resume`, an existing file is renamed to end in ".old", but
  // never over the checkpoint of another unfinished run.
  std::filesystem::path checkpoint = {};
  double checkpoint_seconds = 10;
  bool resume = false;  // whether to go on from the checkpoint, if it exists
  // Anything else that defines the run. Resuming refuses a checkpoint with other settings, or of other data.
  Metadata settings = {};

  // Called at the start and after each step and epoch. Returning false, or throwing, stops the run.
  std::function<bool(const FitProgress&)> on_progress = {};
};

// What `fit` returns.
struct FitResult {
  std::vector<EpochLosses> history;  // an entry for each epoch that was finished
  int64_t best_epoch = 0;            // counts from 1; without validation, the last epoch
  bool was_stopped = false;          // whether FitOptions::on_progress stopped the run
};

// Trains on `data` for a number of epochs, with optional validation, early stopping and checkpoints.
RONDEL_API FitResult fit(Trainer& trainer, const Dataset& data, const FitOptions& options = {});
// The mean loss over all of `data`, without dropout or updates.
RONDEL_API double evaluate(Trainer& trainer, const Dataset& data, int64_t batch_size = 32);

}  // namespace rondel::train
