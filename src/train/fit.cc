// The loop over epochs. The order of the data is a function of the seed and the epoch, so a position is a
// number.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "base/fail.h"
#include "base/range.h"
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
      done_ = load_checkpoint(options.checkpoint, settings_, trainer);
    } else {
      save();  // which also shows that it can be written
    }
  }

  FitResult run() {
    bool goes_on = false;
    try {
      goes_on = report();
      while (goes_on && epoch() < options_.epochs &&
             (options_.patience == 0 || epoch() - best_epoch() < options_.patience))
        goes_on = run_epoch();
    } catch (const Error&) {
      throw;  // the last checkpoint is from before whatever led to this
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

  bool run_epoch() {
    if (options_.shuffle) batches_.shuffle(trainer_.options().seed, epoch());
    if (done_.batch == 0) trainer_.reset_state();
    while (done_.batch < batches_.count()) {
      add_to(done_.total, trainer_.step(batches_[done_.batch]));
      ++done_.batch;
      if (Clock::now() >= next_save_) save();
      if (!report()) return false;
    }
    const double validation =
        options_.validation ? evaluate(trainer_, *options_.validation, options_.batch_size) : NAN;
    if (options_.validation && !std::isfinite(validation))
      fail("the validation loss is NaN or infinite after step ", trainer_.steps());
    done_.history.push_back({mean_of(std::exchange(done_.total, {})), validation});
    done_.batch = 0;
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
    save();  // this one is the callback's
    throw;
  }

  void save() {
    if (options_.checkpoint.empty()) return;
    save_checkpoint(options_.checkpoint, settings_, trainer_, done_);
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
  const Batches batches(data, batch_size);
  trainer.reset_evaluation_state();
  BatchLoss total;
  for (int64_t index = 0; index < batches.count(); ++index) add_to(total, trainer.evaluate(batches[index]));
  return mean_of(total);
}

}  // namespace rondel::train
