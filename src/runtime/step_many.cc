// Stepping many streams at once.
#include <cstring>
#include <thread>

#include "runtime/batching.h"
#include "threading/cancellation.h"
#include "threading/thread_pool.h"

namespace rondel {
namespace {

constexpr int64_t kStreamsPerPoll = 16;
constexpr size_t kFirstBytes = 128;  // of a value, that are fetched ahead

template <class T>
void prefetch(const T* items, size_t count) {
  constexpr size_t most = 1024;  // past which the hardware takes over
  for (size_t offset = 0; offset < std::min(count * sizeof(T), most); offset += 64)
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address need not be valid
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(items) + offset));
}

// Hundreds of streams do not stay in cache, and each is many small blocks that point to one another. So a
// loop over them fetches the next ones ahead, a level of pointers at a time.
template <class Body>
void for_each_stream(const std::vector<StreamData*>& streams, const Body& body) {
  const auto ahead = [&](size_t index) -> StreamData& {
    return *streams[std::min(index, streams.size() - 1)];
  };
  for (size_t s = 0; s < streams.size(); ++s) {
    prefetch(&ahead(s + 3), 1);
    const auto lists = [](const auto&... each) { (prefetch(each.data(), each.size()), ...); };
    const StreamData& later = ahead(s + 2);
    lists(later.inputs, later.input_places, later.output_places, later.arguments, later.slots, later.results,
          later.result_slots);
    const StreamData& next = ahead(s + 1);
    for (const TensorView& argument : next.arguments) {
      lists(argument.shape);
      prefetch(static_cast<const std::byte*>(argument.data), kFirstBytes);
    }
    for (const Slot& slot : next.slots) {
      lists(slot.shape);
      prefetch(slot.data, kFirstBytes);
    }
    body(ahead(s), s);
  }
}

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
  bool are_all_alike = true;
  for_each_stream(streams, [&](const StreamData& stream, int64_t s) {
    are_all_alike = are_all_alike && are_alike(first, stream, batching);
    if (!are_all_alike) return;
    for (const auto& [i, joined] : inputs) joined.put(s, stream.arguments[i].data);
  });
  if (!are_all_alike) return false;
  std::vector<Tensor> results;
  try {
    (batching.opened ? ModelData::of(*batching.opened) : *first.graph)
        .run(views, {threads, first.settings.precision}, Model::into(results));
  } catch (const Error&) {
    throw_if_cancelled();
    // The caller steps the streams one by one, which names a bad input's stream and needs less memory.
    return false;
  }

  std::erase_if(inputs, [&](const auto& input) { return first.appended_to(input.first) == graph::kAbsent; });
  std::vector<Joined> outputs;
  outputs.reserve(results.size());
  for (const Tensor& result : results)
    outputs.emplace_back(result, batching.output_axes[outputs.size()], count);
  for_each_stream(streams, [&](StreamData& stream, int64_t s) {
    for (size_t k = 0; k < outputs.size(); ++k) {
      Slot& slot = stream.slots[k];
      slot.fit(results[k].dtype(), outputs[k].part_shape());
      outputs[k].get(s, slot.data);
    }
    for (const auto& [i, ring] : inputs) ring.get(s, const_cast<void*>(stream.arguments[i].data));
  });
  for_each_stream(streams, [](StreamData& stream, int64_t) { stream.commit(); });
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
  const auto blaming = [](int64_t index, const auto& work) {
    try {
      work();
    } catch (const Error& error) {
      fail("stream ", index, ": ", error.what());
    }
  };
  for (const Stream* const each : streams) {
    StreamData& stream = *all.emplace_back(&StreamData::of(*each));
    blaming(std::ssize(turns), [&] {
      if (stream.is_busy.load()) fail("it is listed twice, or is in another call");
      turns.emplace_back(stream);
    });
  }
  for_each_stream(all, [&](StreamData& stream, int64_t s) {
    blaming(s, [&] {
      if (stream.graph->packed != all[0]->graph->packed) fail("it is of another model than the first");
      if (options.precision && options.precision != stream.settings.precision.inherited)
        fail("it has another precision, which is set when a stream is made");
      const size_t count = std::min(stream.inputs.size(), inputs.size());
      stream.gather(inputs.first(s + 1 == std::ssize(all) ? inputs.size() : count));
      inputs = inputs.subspan(count);
    });
  });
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
  for (int64_t s = 0; s < std::ssize(all); ++s) {
    if (errors[s]) blaming(s, [&] { std::rethrow_exception(errors[s]); });
  }
  for (StreamData* const stream : all) stream->commit();
}

}  // namespace rondel
