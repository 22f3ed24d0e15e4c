// Stepping many streams at once.
//
// An open axis need not be a batch: it may be time, or a node may mix its rows. So a choice of axes counts
// only if no sum, window or recurrence runs along it, and a trial, which shows rows that merely move, gives
// two streams the same bits together as apart.
#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "base/team.h"
#include "plan/operations.h"
#include "rondel/cast.h"
#include "rondel/random.h"
#include "runtime/stream_data.h"

namespace rondel {

struct Batching {
  std::vector<plan::Spec> inputs;  // of one stream
  // -1 for a fixed input. Both are empty if the streams cannot run as a batch.
  plan::Axes input_axes = {};
  plan::Axes output_axes = {};
};

namespace {

constexpr int64_t kMostTrials = 32;

// Calls copy(offset in the batch, offset in the stream's own value, bytes) for each run of a stream's part.
template <class Copy>
void for_each_run(const TensorView& part, int64_t axis, int64_t index, int64_t count, const Copy& copy) {
  const int64_t run = plan::product_of(part.shape.subspan(axis)) * item_size(part.dtype);
  for (int64_t outer = 0; run > 0 && outer < plan::product_of(part.shape.first(axis)); ++outer)
    copy((outer * count + index) * run, outer * run, run);
}

// The streams' arguments, joined along `axes`.
struct Joined {
  std::vector<Tensor> tensors;
  std::vector<TensorView> views;

  Joined(const std::vector<std::span<const TensorView>>& arguments, const plan::Axes& axes)
      : tensors(axes.size()), views(arguments[0].begin(), arguments[0].end()) {
    const auto count = std::ssize(arguments);
    for (size_t i = 0; i < axes.size(); ++i) {
      if (axes[i] < 0) continue;
      Shape shape(views[i].shape.begin(), views[i].shape.end());
      shape[axes[i]] *= count;
      views[i] = view_of(tensors[i] = Tensor::recycled(shape, views[i].dtype));
      std::byte* const to = tensors[i].raw_data();
      for (int64_t s = 0; s < count; ++s) {
        const auto* const from = static_cast<const std::byte*>(arguments[s][i].data);
        for_each_run(arguments[s][i], axes[i], s, count, [&](int64_t whole, int64_t own, int64_t nbytes) {
          std::memcpy(to + whole, from + own, nbytes);
        });
      }
    }
  }

  std::vector<Tensor> run(const ModelData& model, const PlanSettings& settings) const {
    std::vector<Tensor> results;
    model.run(views, settings, Model::into(results));
    return results;
  }
};

void take_part(const Tensor& whole, int64_t axis, int64_t index, int64_t count, Shape& shape, Slot& slot) {
  shape = whole.shape();
  shape[axis] /= count;
  slot.fit(whole.dtype(), shape);
  const std::byte* const from = whole.raw_data();
  for_each_run(slot.view(), axis, index, count, [&](int64_t offset, int64_t own, int64_t nbytes) {
    std::memcpy(slot.data + own, from + offset, nbytes);
  });
}

// Two made-up streams, and what each gives alone.
class Trial {
 public:
  Trial(const StreamData& stream, const std::vector<plan::Axes>& choices)
      : model_(stream.shared), settings_{1, stream.settings.precision} {
    Generator generator(0);
    for (int s = 0; s < 2; ++s) {
      arguments_[s] = stream.arguments;
      for (size_t i = 0; i < choices.size(); ++i) {
        TensorView& view = arguments_[s][i];
        // Integers may be indices or lengths: the first stream keeps its own, and the second has 0 or 1.
        if (choices[i][0] < 0 || (s == 0 && !plan::is_floating(view.dtype))) continue;
        const Uniform values = plan::is_floating(view.dtype) ? Uniform{-1.0 - s, 1.0 + s} : Uniform{0, 1.9};
        view.data =
            made_.emplace_back(cast(generator.draw(values, {view.numel()}), view.dtype, {}, {.threads = 1}))
                .raw_data();
      }
      alone_[s] = Joined({arguments_[s]}, {}).run(model_, settings_);
    }
  }

  // The outputs' axes, or nothing.
  plan::Axes output_axes(const plan::Axes& input_axes) const {
    const Joined two({arguments_[0], arguments_[1]}, input_axes);
    const Joined three({arguments_[0], arguments_[1], arguments_[1]}, input_axes);
    if (make_plan(model_, two.views, settings_)->mixed_sizes !=
        make_plan(model_, three.views, settings_)->mixed_sizes)
      return {};
    const std::vector<Tensor> together = two.run(model_, settings_);
    plan::Axes axes;
    for (size_t k = 0; k < together.size(); ++k) {
      Shape shape = alone_[0][k].shape();
      const int64_t axis = std::ranges::mismatch(shape, together[k].shape()).in1 - shape.begin();
      if (axis == std::ssize(shape)) return {};
      shape[axis] *= 2;
      if (shape != together[k].shape()) return {};
      for (int s = 0; s < 2; ++s) {
        Slot part;
        take_part(together[k], axis, s, 2, shape, part);
        if (shape != alone_[s][k].shape() ||
            !std::equal(part.data, part.data + alone_[s][k].nbytes(), alone_[s][k].raw_data()))
          return {};
      }
      axes.push_back(axis);
    }
    return axes;
  }

 private:
  const ModelData& model_;
  PlanSettings settings_;
  std::vector<Tensor> made_;
  std::vector<TensorView> arguments_[2];
  std::vector<Tensor> alone_[2];
};

// For each of the model's inputs, the axes that could be the batch.
std::vector<plan::Axes> axes_to_try(const StreamData& stream) {
  std::vector<plan::Axes> choices;
  for (const Port& port : stream.model.inputs()) {
    const auto rank = std::ssize(stream.arguments[choices.size()].shape);
    const auto declared = stream.streaming.batch_axes.find(port.name);
    plan::Axes& axes = choices.emplace_back(plan::first_axes(rank));
    std::erase_if(axes, [&](int64_t axis) {
      return declared != stream.streaming.batch_axes.end() ? axis != declared->second
                                                           : port.shape && (*port.shape)[axis].index() == 0;
    });
    if (stream.streaming.fixed.contains(port.name)) axes = {-1};
  }
  return choices;
}

Batching find_batching(StreamData& stream) {
  stream.run();
  Batching batching{stream.plans.front()->inputs};
  const std::vector<plan::Axes> choices = axes_to_try(stream);
  if (stream.plans.front()->decides_on_data || std::ranges::any_of(choices, &plan::Axes::empty))
    return batching;
  for (int64_t trial = 0; trial < kMostTrials; ++trial) {
    plan::Axes axes;
    int64_t digits = trial;
    for (const plan::Axes& each : choices)
      axes.push_back(each[std::exchange(digits, digits / std::ssize(each)) % std::ssize(each)]);
    if (digits > 0) break;
    try {
      batching.output_axes = Trial(stream, choices).output_axes(axes);
    } catch (const Error&) {
      continue;  // the model does not run at those sizes
    }
    if (batching.output_axes.empty()) continue;
    batching.input_axes = axes;
    break;
  }
  return batching;
}

bool are_alike(const StreamData& a, const StreamData& b) {
  for (size_t i = 0; i < a.arguments.size(); ++i) {
    if (!has_spec(a.arguments[i], b.arguments[i].dtype, b.arguments[i].shape)) return false;
  }
  const auto is_same = [](const auto& x, const auto& y) {
    return x.first == y.first &&
           std::equal(x.second.raw_data(), x.second.raw_data() + x.second.nbytes(), y.second.raw_data());
  };
  return a.settings.precision == b.settings.precision && a.streaming.state == b.streaming.state &&
         std::ranges::equal(a.streaming.fixed, b.streaming.fixed, is_same);
}

bool try_as_batch(const std::vector<StreamData*>& streams, int threads) {
  StreamData& first = *streams[0];
  if (streams.size() == 1 ||
      !std::ranges::all_of(streams, [&](const StreamData* stream) { return are_alike(first, *stream); }))
    return false;
  const auto fits = [&](const StreamData* stream) {
    return stream->batching != nullptr && Plan::fit(stream->batching->inputs, first.arguments);
  };
  const auto knowing = std::ranges::find_if(streams, fits);
  const auto batching = knowing != streams.end() ? (*knowing)->batching
                                                 : std::make_shared<const Batching>(find_batching(first));
  std::vector<std::span<const TensorView>> arguments;
  for (StreamData* const stream : streams) {
    if (stream->batching != batching) stream->batching = batching;
    arguments.emplace_back(stream->arguments);
  }
  if (batching->output_axes.empty()) return false;
  const std::vector<Tensor> results =
      Joined(arguments, batching->input_axes).run(first.shared, {threads, first.settings.precision});
  Shape shape;
  for (size_t s = 0; s < streams.size(); ++s) {
    for (size_t k = 0; k < results.size(); ++k)
      take_part(results[k], batching->output_axes[k], s, std::ssize(streams), shape, streams[s]->slots[k]);
    streams[s]->commit();
  }
  return true;
}

}  // namespace

void step_many(std::span<Stream* const> streams, std::span<const TensorView> inputs,
               const RunOptions& options) {
  if (streams.empty()) return;
  std::vector<StreamData*> all;
  std::vector<StreamData::Turn> turns;
  for (const Stream* const each : streams) {
    StreamData& stream = *all.emplace_back(&StreamData::of(*each));
    try {
      if (stream.shared.packed != all[0]->shared.packed) fail("it is of another model than the first");
      if (stream.is_busy.load()) fail("it is listed twice, or is in another call");
      if (options.precision && options.precision != stream.settings.precision.inherited)
        fail("it has another precision, which is set when a stream is made");
      turns.emplace_back(stream);
      const size_t count = std::min(stream.inputs.size(), inputs.size());
      stream.gather(inputs.first(all.size() == streams.size() ? inputs.size() : count));
      inputs = inputs.subspan(count);
    } catch (const Error& error) {
      fail("stream ", all.size() - 1, ": ", error.what());
    }
  }
  const int threads = options.threads == 0 ? all[0]->shared.options.threads : requested_threads(options);
  if (try_as_batch(all, threads)) return;
  std::vector<std::exception_ptr> errors(all.size());
  run_on_threads(std::min<int>(threads, std::ssize(all)), options.borrow_openmp, [&](const Crew& crew) {
    const Range mine = crew.share(std::ssize(all));
    for (int64_t s = mine.begin; s < mine.end; ++s) {
      try {
        all[s]->run();
      } catch (...) {
        errors[s] = std::current_exception();
      }
    }
  });
  for (size_t s = 0; s < all.size(); ++s) {
    try {
      if (errors[s]) std::rethrow_exception(errors[s]);
    } catch (const Error& error) {
      fail("stream ", s, ": ", error.what());
    }
  }
  for (StreamData* const stream : all) stream->commit();
}

}  // namespace rondel
