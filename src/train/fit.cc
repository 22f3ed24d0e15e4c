// The training loop over epochs. The order of the data is a function of the seed and the epoch, so a
// checkpoint needs only a count of batches to say where an epoch has got to.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "base/checksum.h"
#include "base/fail.h"
#include "base/interval.h"
#include "rondel/internal/file_bytes.h"
#include "rondel/internal/text.h"
#include "train/checkpoint.h"

namespace rondel::train {
namespace {

using Clock = std::chrono::steady_clock;

class Batches {
 public:
  Batches(const Dataset& data, int64_t batch_size)
      : data_(data), size_(data.is_serial ? 1 : std::min(batch_size, data.size)) {
    if (batch_size < 1) fail("batch_size is ", batch_size, ", expected 1 or more");
    if (data.size < 1 || !data.take) fail("the data has no examples");
    order_.resize(data.size);
    std::iota(order_.begin(), order_.end(), 0);
  }

  void shuffle(uint64_t seed, int64_t epoch) {
    if (!data_.is_serial)
      Generator(seed).fold_in(3).fold_in(epoch).fill(Permutation{},
                                                     Tensor::borrow(order_.data(), {data_.size}));
  }

  int64_t count() const { return ceil_div(data_.size, size_); }
  Batch operator[](int64_t index) const {
    return data_.take(std::span(order_).subspan(index * size_, std::min(size_, data_.size - index * size_)));
  }

 private:
  const Dataset& data_;
  int64_t size_;
  std::vector<int64_t> order_;
};

void add_to(BatchLoss& total, const BatchLoss& batch) {
  total = {total.loss + batch.loss * batch.weight, total.weight + batch.weight};
}
double mean_of(const BatchLoss& total) { return total.weight > 0 ? total.loss / total.weight : 0; }

// Folds a batch into a running checksum.
void add_to(std::string& sum, const Batch& batch) {
  for (const Tensor& tensor : {batch.x, batch.y, batch.lengths, batch.mask, batch.resets})
    sum += bracketed(tensor.shape()) + checksum(tensor.to(kCpu).contiguous().raw_data(), tensor.nbytes());
  sum = checksum(sum.data(), std::ssize(sum));
}

// Also folds the batches into `sum`, if that is given.
double mean_loss_over(Trainer& trainer, const Dataset& data, int64_t batch_size, std::string* sum) {
  const Batches batches(data, batch_size);
  trainer.reset_evaluation_state();
  BatchLoss total;
  for (int64_t index = 0; index < batches.count(); ++index) {
    const Batch batch = batches[index];
    add_to(total, trainer.evaluate(batch));
    if (sum != nullptr) add_to(*sum, batch);
  }
  return mean_of(total);
}

class Fitting {
 public:
  Fitting(Trainer& trainer, const Dataset& data, const FitOptions& options)
      : trainer_(trainer),
        options_(options),
        batches_(data, options.batch_size),
        settings_(options.settings) {
    if (options.epochs < 0 || options.patience < 0)
      fail("epochs is ", options.epochs, " and patience is ", options.patience, ", expected 0 or more");
    if (options.patience > 0 && !options.validation) fail("patience needs data for validation");
    if (options.resume && options.checkpoint.empty()) fail("resume needs a checkpoint");
    const Metadata own{{"examples", std::to_string(data.size)},
                       {"batch_size", std::to_string(options.batch_size)},
                       {"shuffle", options.shuffle ? "true" : "false"},
                       {"validation", options.validation ? "true" : "false"},
                       {"seed", std::to_string(trainer.options().seed)}};
    for (const auto& setting : own) {
      if (!settings_.insert(setting).second)
        fail("the setting \"", setting.first, "\" is one that fit records itself");
    }
    if (options.resume && std::filesystem::exists(options.checkpoint)) {
      resume();
    } else {
      save(backup_path(options.checkpoint));  // also checks that the file can be written
    }
  }

  FitResult run() {
    bool goes_on = false;
    try {
      goes_on = report();
      while (goes_on && has_epochs_left()) goes_on = run_epoch();
    } catch (const Error&) {
      throw;  // no save: the last checkpoint is from before whatever caused the error
    } catch (...) {
      save();  // a callback has stopped the run, between two steps
      throw;
    }
    if (!goes_on) save();
    for (const auto& [name, tensor] : trainer_.layer().parameters()) {
      if (goes_on && done_.best.contains(name)) tensor.copy_from(done_.best.at(name));
    }
    return {done_.history, best_epoch(), !goes_on};
  }

 private:
  int64_t epoch() const { return std::ssize(done_.history); }

  int64_t best_epoch() const {
    if (!options_.validation || epoch() == 0) return epoch();
    return std::ranges::min_element(done_.history, {}, &EpochLosses::validation) - done_.history.begin() + 1;
  }

  bool has_epochs_left() const {
    return epoch() < options_.epochs &&
           (options_.patience == 0 || epoch() - best_epoch() < options_.patience);
  }

  void resume() {
    NamedTensors state;
    std::tie(done_, state) = load_checkpoint(options_.checkpoint, settings_);
    check_can_save(options_.checkpoint);
    // A checkpoint need not have a checksum. Nor can data be compared that differs each time it is taken, as
    // with random augmentation.
    const std::string stored = std::exchange(done_.data, checksum_of_taken_data());
    const std::string path = path_text(options_.checkpoint);
    if (!stored.empty() && stored != done_.data && checksum_of_taken_data() == done_.data)
      fail(path, ": it is of a run on other data");
    try {
      trainer_.set_state(state);
    } catch (const Error& error) {
      fail(path, ": ", error.what());
    }
  }

  // The checksum that run_epoch would have in `done_.data` at this point, found by taking the batches again.
  std::string checksum_of_taken_data() {
    std::string sum;
    if (options_.shuffle) batches_.shuffle(trainer_.options().seed, 0);
    const int64_t taken = epoch() > 0 ? batches_.count() : std::min(done_.batch, batches_.count());
    for (int64_t index = 0; index < taken; ++index) add_to(sum, batches_[index]);
    if (epoch() == 0 || !options_.validation) return sum;
    const Batches validation(*options_.validation, options_.batch_size);
    for (int64_t index = 0; index < validation.count(); ++index) add_to(sum, validation[index]);
    return sum;
  }

  bool run_epoch() {
    const bool records_data = epoch() == 0 && !options_.checkpoint.empty();
    if (options_.shuffle) batches_.shuffle(trainer_.options().seed, epoch());
    if (done_.batch == 0) trainer_.reset_state();
    while (done_.batch < batches_.count()) {
      const Batch batch = batches_[done_.batch];
      add_to(done_.total, trainer_.step(batch));
      if (records_data) add_to(done_.data, batch);
      ++done_.batch;
      if (Clock::now() >= next_save_) save();
      if (!report()) return false;
    }
    std::string data = done_.data;  // a copy, so that a stop during validation leaves done_.data as it was
    const double validation = options_.validation
                                  ? mean_loss_over(trainer_, *options_.validation, options_.batch_size,
                                                   records_data ? &data : nullptr)
                                  : NAN;
    if (options_.validation && !std::isfinite(validation))
      fail("the validation loss is NaN or infinite after step ", trainer_.steps());
    done_.history.push_back({mean_of(std::exchange(done_.total, {})), validation});
    done_.batch = 0;
    done_.data = data;
    for (const auto& [name, tensor] : trainer_.layer().parameters()) {
      if (options_.validation && best_epoch() == epoch()) done_.best[name] = tensor.clone();
    }
    save();
    return report();
  }

  bool report() try {
    return !options_.on_progress || options_.on_progress({epoch(), done_.batch, batches_.count(),
                                                          mean_of(done_.total), done_.history});
  } catch (const Error&) {
    save();  // this error is the callback's, so the trainer's state is sound
    throw;
  }

  void save(const std::filesystem::path& backup = {}) {
    if (options_.checkpoint.empty()) return;
    done_.is_unfinished = done_.batch > 0 || (epoch() > 0 && has_epochs_left());
    save_checkpoint(options_.checkpoint, settings_, trainer_, done_, backup);
    next_save_ = Clock::now() + std::chrono::duration<double>(options_.checkpoint_seconds);
  }

  Trainer& trainer_;
  const FitOptions& options_;
  Batches batches_;
  Metadata settings_;
  Checkpoint done_;
  std::chrono::time_point<Clock, std::chrono::duration<double>> next_save_ =
      Clock::now() + std::chrono::duration<double>(options_.checkpoint_seconds);
};

}  // namespace

FitResult fit(Trainer& trainer, const Dataset& data, const FitOptions& options) {
  return Fitting(trainer, data, options).run();
}

double evaluate(Trainer& trainer, const Dataset& data, int64_t batch_size) {
  return mean_loss_over(trainer, data, batch_size, nullptr);
}

}  // namespace rondel::train
