// Stepping many streams at once.
//
// An open axis need not be a batch: it may be time, or a node may mix its rows. So a choice of batch axes is
// accepted only if the ops' axis rules keep its rows apart all the way to the outputs.
#include <algorithm>
#include <cstring>
#include <thread>

#include "base/fail.h"
#include "plan/operations.h"
#include "runtime/stream_data.h"
#include "threading/cancellation.h"
#include "threading/thread_pool.h"

namespace rondel {

// The axes along which the inputs and outputs of several streams are joined into one batch.
struct Batching {
  std::vector<Shape> shapes;  // of one stream's arguments
  // An axis for each port, or -1 for a fixed input. Both lists are empty if the streams cannot be batched.
  plan::Axes input_axes = {};
  plan::Axes output_axes = {};
};

namespace {

constexpr int64_t kMostChoices = 32;
constexpr int64_t kStreamsPerPoll = 16;

// Calls copy(offset in the batch, offset in the stream's own value, bytes) for each contiguous run of the
// part that belongs to stream `index` of `count`.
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

// The batch axis of each output, or an empty list if batching along `input_axes` would change the results.
plan::Axes output_axes_for(const StreamData& stream, const plan::Axes& input_axes) {
  const graph::Dim streams = graph::Dim::named("streams");
  graph::ValueInfos inputs;
  for (const TensorView& view : stream.arguments) {
    const int64_t axis = input_axes[inputs.size()];
    if (axis < 0) {
      inputs.push_back(
          graph::value_info_of(stream.streaming.fixed.at(stream.model.inputs()[inputs.size()].name)));
      continue;
    }
    if (view.shape[axis] == 0) return {};
    graph::ValueInfo& info =
        inputs.emplace_back(graph::ValueInfo{graph::Dims(view.shape.begin(), view.shape.end()), view.dtype});
    (*info.shape)[axis] = streams * view.shape[axis];
    info.followed = {axis, streams, view.shape[axis]};
  }
  const graph::Inferred inferred = graph::infer_shapes(stream.shared.network, inputs, streams);
  const auto is_equation = [](const graph::Constraint& each) {
    return each.relation == std::string_view(" == ");
  };
  if (std::ranges::any_of(inferred.constraints, is_equation)) return {};
  plan::Axes axes;
  for (const graph::ValueInfo& output : inferred.outputs) {
    const std::optional<graph::AxisPlace>& place = output.followed;
    if (output.is_mixed || !place || (*output.shape)[place->axis] != streams * place->factor) return {};
    axes.push_back(place->axis);
  }
  return axes;
}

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

Batching find_batching(const StreamData& stream) {
  Batching batching;
  for (const TensorView& view : stream.arguments)
    batching.shapes.emplace_back(view.shape.begin(), view.shape.end());
  const std::vector<plan::Axes> choices = axes_to_try(stream);
  if (std::ranges::any_of(choices, &plan::Axes::empty)) return batching;
  for (int64_t choice = 0; choice < kMostChoices; ++choice) {
    plan::Axes axes;
    int64_t digits = choice;
    for (const plan::Axes& each : choices)
      axes.push_back(each[std::exchange(digits, digits / std::ssize(each)) % std::ssize(each)]);
    if (digits > 0) break;
    try {
      batching.output_axes = output_axes_for(stream, axes);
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
  return a.runner.settings().precision == b.runner.settings().precision &&
         a.streaming.state == b.streaming.state &&
         std::ranges::equal(a.streaming.fixed, b.streaming.fixed, is_same);
}

bool try_as_batch(const std::vector<StreamData*>& streams, int threads) {
  StreamData& first = *streams[0];
  if (streams.size() == 1 ||
      !std::ranges::all_of(streams, [&](const StreamData* stream) { return are_alike(first, *stream); }))
    return false;
  const auto fits = [&](const StreamData* stream) {
    return stream->batching != nullptr && std::ranges::equal(stream->batching->shapes, first.arguments,
                                                             std::ranges::equal, {}, &TensorView::shape);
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
  std::vector<Tensor> results;
  try {
    first.shared.run(Joined(arguments, batching->input_axes).views,
                     {threads, first.runner.settings().precision}, Model::into(results));
  } catch (const Error&) {
    return false;  // apart, they show which stream has the bad input, or fit in the memory limit
  }
  Shape shape;
  for (size_t s = 0; s < streams.size(); ++s) {
    for (size_t k = 0; k < results.size(); ++k)
      take_part(results[k], batching->output_axes[k], s, std::ssize(streams), shape, streams[s]->slots[k]);
  }
  for (StreamData* const stream : streams) stream->commit();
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
      if (options.precision && options.precision != stream.runner.settings().precision.inherited)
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
  std::atomic<int64_t> unfinished = std::ssize(all);
  run_on_threads(std::min<int>(threads, std::ssize(all)), options.borrow_openmp,
                 [&](const WorkerContext& workers) {
                   const Interval mine = workers.share(std::ssize(all));
                   for (int64_t s = mine.begin; s < mine.end; ++s) {
                     try {
                       all[s]->run();
                     } catch (...) {
                       errors[s] = std::current_exception();
                     }
                     if (s % kStreamsPerPoll == 0) poll_cancellation();
                   }
                   unfinished -= mine.size();
                   // Only the caller's thread can find out that the others are to stop.
                   while (workers.rank == 0 && current_cancellation() != nullptr && unfinished > 0 &&
                          !poll_cancellation())
                     std::this_thread::yield();
                 });
  throw_if_cancelled();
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
