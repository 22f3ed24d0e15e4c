// Runs many frames through a stream in one call.
#include <algorithm>

#include "base/fail.h"
#include "rondel/internal/arguments.h"
#include "runtime/stream_data.h"
#include "threading/cancellation.h"

namespace rondel {
namespace {

// Cancellation is polled once in this many frames. A long step also polls by itself.
constexpr int64_t kFramesPerPoll = 16;

// Takes `count` steps, and returns each output stacked over them. Calls next(i) to set `frame` before step i.
std::vector<Tensor> run_steps(StreamData& stream, int64_t count, std::span<const TensorView> frame,
                              const std::function<void(int64_t)>& next) {
  std::vector<Tensor> stacks;
  const auto add_stack = [&](DType dtype, Shape shape) {
    shape.insert(shape.begin(), count);
    stacks.push_back(Tensor::empty(shape, dtype));
  };
  if (count == 0) {
    const bool has_shapes = stream.prepare(frame);
    for (const size_t k : stream.output_places) {
      // A size that only a step could tell is 0.
      const graph::ValueIndex::Entry& inferred = stream.graph->values[stream.graph->network.graph.outputs[k]];
      Shape shape = has_shapes ? stream.slots[k].shape : inferred.shape.value_or(Shape());
      std::ranges::replace(shape, -1, 0);
      add_stack(has_shapes ? stream.slots[k].dtype : stream.graph->outputs[k].dtype, shape);
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    if (i % kFramesPerPoll == 0) poll_cancellation();
    next(i);
    stream.step(frame);
    for (size_t k = 0; i == 0 && k < stream.result_slots.size(); ++k)
      add_stack(stream.result_slots[k].dtype, stream.result_slots[k].shape);
    for (size_t k = 0; k < stacks.size(); ++k) {
      const TensorView& result = stream.results[k];
      if (!has_spec(result, stacks[k].dtype(), std::span(stacks[k].shape()).subspan(1)))
        fail("output ", excerpt(stream.outputs[k].name), " changes its shape at frame ", i,
             ", and cannot be stacked");
      std::copy_n(static_cast<const std::byte*>(result.data), result.nbytes(),
                  stacks[k].raw_data() + i * result.nbytes());
    }
  }
  return stacks;
}

}  // namespace

std::vector<Tensor> Stream::run_frames(std::span<const TensorView> inputs) {
  const StreamData::Turn turn(*data_);
  if (inputs.empty() || inputs.size() != data_->inputs.size())
    fail("the stream has ", data_->inputs.size(), " inputs, and frames are given for ", inputs.size());
  std::vector<TensorView> frame;
  for (const TensorView& input : inputs) {
    const std::string name = excerpt(data_->inputs[frame.size()].name);
    if (input.shape.empty() || (input.data == nullptr && input.numel() > 0))
      fail("input ", name, " is missing, or has no axis of frames");
    if (input.shape[0] != inputs[0].shape[0])
      fail("input ", name, " has ", input.shape[0], " frames, expected ", inputs[0].shape[0],
           " as the first has");
    frame.push_back({nullptr, input.dtype, input.shape.subspan(1)});
  }
  return run_steps(*data_, inputs[0].shape[0], frame, [&](int64_t i) {
    for (size_t k = 0; k < frame.size(); ++k)
      frame[k].data = static_cast<const std::byte*>(inputs[k].data) + i * frame[k].nbytes();
  });
}

std::vector<Tensor> Stream::run_clip(std::span<const float> samples) {
  const StreamData::Turn turn(*data_);
  const std::optional<Framing>& framing = data_->streaming.framing;
  if (!framing || framing->window == 0) fail("the stream has no framing: give it a window and a hop");
  if (!framing->stft.empty()) fail("the model takes spectra: pass them as frames, or use an AudioStream");
  if (!data_->streaming.time.empty())
    fail("the stream has a time axis: pass it the clip, or use an AudioStream");
  if (data_->inputs.size() != 1)
    fail("a clip needs one input that is neither state nor fixed, and the stream has ", data_->inputs.size());
  const Port& port = data_->inputs[0];
  Shape shape;
  for (const SymbolicSize& size : *port.shape) shape.push_back(std::get<int64_t>(size));
  if (plan::product_of(shape) != framing->window)
    fail("the window has ", framing->window, " samples, and input ", excerpt(port.name), " is ",
         type_of(port));
  std::vector<float> window(framing->window);
  const TensorView frame{window.data(), DType::float32, shape};
  return run_steps(*data_, ceil_div(std::ssize(samples), framing->hop), {&frame, 1}, [&](int64_t i) {
    const int64_t first = i * framing->hop - framing->context;
    for (int64_t j = 0; j < framing->window; ++j)
      window[j] = first + j >= 0 && first + j < std::ssize(samples) ? samples[first + j] : 0;
  });
}

}  // namespace rondel
