// Stepping many streams at once.
#include <cstring>
#include <thread>

#include "runtime/batching.h"
#include "threading/cancellation.h"
#include "threading/thread_pool.h"

namespace rondel {
namespace {

constexpr int64_t kStreamsPerPoll = 16;

// The values of many streams, joined along an axis.
class Joined {
 public:
  Joined(Tensor whole, int64_t axis, int64_t count)
      : whole_(std::move(whole)), part_(whole_.shape()), count_(count) {
    part_[axis] /= count;
    run_ = plan::product_of(std::span(part_).subspan(axis)) * item_size(whole_.dtype());
    runs_ = plan::product_of(std::span(part_).first(axis));
    data_ = whole_.raw_data();
  }

  const Tensor& whole() const { return whole_; }
  const Shape& part_shape() const { return part_; }

  void put(int64_t index, const void* part) const {
    for (int64_t k = 0; k < runs_; ++k)
      std::copy_n(static_cast<const std::byte*>(part) + k * run_, run_, data_ + (k * count_ + index) * run_);
  }
  void get(int64_t index, void* part) const {
    for (int64_t k = 0; k < runs_; ++k)
      std::copy_n(data_ + (k * count_ + index) * run_, run_, static_cast<std::byte*>(part) + k * run_);
  }

 private:
  Tensor whole_;
  Shape part_;
  int64_t count_;
  int64_t run_;  // the bytes in each contiguous run of one stream's part
  int64_t runs_;
  std::byte* data_;
};

bool are_alike(const StreamData& a, const StreamData& b, const Batching& batching) {
  if (a.settings.precision != b.settings.precision || a.arguments.size() != b.arguments.size() ||
      a.input_places != b.input_places || a.output_places != b.output_places ||
      (a.graph != b.graph && !a.streaming.time.empty()))
    return false;
  for (size_t i = 0; i < a.arguments.size(); ++i) {
    const TensorView& x = a.arguments[i];
    const TensorView& y = b.arguments[i];
    if (!has_spec(x, y.dtype, y.shape)) return false;
    if (batching.input_axes[i] < 0 && x.nbytes() > 0 && std::memcmp(x.data, y.data, x.nbytes()) != 0)
      return false;
  }
  return true;
}

// Whether joining the rings would move more than a batch saves in reading the weights.
bool has_long_rings(const StreamData& stream) {
  int64_t nbytes = 0;
  for (size_t i = 0; i < stream.arguments.size(); ++i)
    nbytes += stream.appended_to(i) == graph::kAbsent ? 0 : 4 * stream.arguments[i].nbytes();
  for (const auto& [id, constant] : stream.graph->network.constants) nbytes -= constant.tensor.nbytes();
  return nbytes > 0;
}

bool try_as_batch(const std::vector<StreamData*>& streams, int threads) {
  StreamData& first = *streams[0];
  const auto count = std::ssize(streams);
  if (count == 1 || has_long_rings(first)) return false;
  if (first.batching == nullptr || !first.is_batched_as(first.batching->shapes))
    first.batching = batching_of(first, 1);
  const Batching& batching = *first.batching;
  if (batching.output_axes.empty()) return false;

  std::vector<TensorView> views = first.arguments;
  std::vector<std::pair<size_t, Joined>> inputs;
  inputs.reserve(views.size());
  for (size_t i = 0; i < views.size(); ++i) {
    if (batching.input_axes[i] < 0) continue;
    Shape shape(views[i].shape.begin(), views[i].shape.end());
    shape[batching.input_axes[i]] *= count;
    views[i] = view_of(
        inputs.emplace_back(i, Joined(Tensor::recycled(shape, views[i].dtype), batching.input_axes[i], count))
            .second.whole());
  }
  for (int64_t s = 0; s < count; ++s) {
    if (!are_alike(first, *streams[s], batching)) return false;
    for (const auto& [i, joined] : inputs) joined.put(s, streams[s]->arguments[i].data);
  }
  std::vector<Tensor> results;
  try {
    (batching.opened ? ModelData::of(*batching.opened) : *first.graph)
        .run(views, {threads, first.settings.precision}, Model::into(results));
  } catch (const Error&) {
    throw_if_cancelled();
    return false;  // apart, they show which stream has the bad input, or fit in the memory limit
  }

  std::erase_if(inputs, [&](const auto& input) { return first.appended_to(input.first) == graph::kAbsent; });
  std::vector<Joined> outputs;
  outputs.reserve(results.size());
  for (const Tensor& result : results)
    outputs.emplace_back(result, batching.output_axes[outputs.size()], count);
  for (int64_t s = 0; s < count; ++s) {
    for (size_t k = 0; k < outputs.size(); ++k) {
      Slot& slot = streams[s]->slots[k];
      slot.fit(results[k].dtype(), outputs[k].part_shape());
      outputs[k].get(s, slot.data);
    }
    for (const auto& [i, ring] : inputs) ring.get(s, const_cast<void*>(streams[s]->arguments[i].data));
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
  all.reserve(streams.size());
  turns.reserve(streams.size());
  for (const Stream* const each : streams) {
    StreamData& stream = *all.emplace_back(&StreamData::of(*each));
    try {
      if (stream.graph->packed != all[0]->graph->packed) fail("it is of another model than the first");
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
  const int threads = options.threads == 0 ? all[0]->graph->options.threads : requested_threads(options);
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
