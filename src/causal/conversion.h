// Converting a network that was written for whole clips into one that takes a clip in blocks.
//
// Every value that has a time axis gets its frames in order, as soon as the frames that they depend on have
// come, and never computes one twice. How many there are in a step depends only on the stream's position and
// the block's size, so the stream works that out beforehand, and tells the graph through extra inputs:
//
//   rings     frames that an op still needs from earlier steps, or a recurrent op's state (see ops/rings.cc)
//   operands  a few integers, such as the padding of this step
//
// A last step, at the end of the clip, has no new frames, and gives those that waited for frames to come.
#pragma once

#include "causal/counts.h"
#include "graph/op.h"

namespace rondel::causal {

// When the frames of some values exist. Values that keep in step share one.
struct Timeline {
  Counts ready;  // how many can be computed while the clip goes on
  Counts total;  // how many there are if the clip ends there

  bool is_bounded() const { return total.gain() == 0; }
  friend bool operator==(const Timeline&, const Timeline&) = default;
};

// Frames of one value that wait for their reader.
struct Ring {
  std::string name;
  DType dtype;
  Shape frame_shape;
  graph::ValueId frames;  // the value that is appended

  // Without `wanted`, the ring holds a state: one frame for each step, which the next step reads.
  size_t source = 0;  // the timelines of the frames, and of the reader's outputs
  size_t reader = 0;
  // The frames that some of the reader's outputs depend on, whether they exist or not.
  std::function<Interval(Interval outputs)> wanted = {};
  int64_t zeros = 0;           // how many frames of zeros come before the clip's first
  bool has_time_last = false;  // in memory; otherwise it is first
  int64_t most_held = 1;       // between steps
  // For a state, the axis of a frame that is likely to be the batch.
  int64_t batch_axis = -1;

  // The frames that the reader gets for these outputs, once `available` frames have come.
  Interval window(Interval outputs, int64_t available) const {
    const Interval all = wanted(outputs);
    const int64_t begin = std::clamp(all.begin, -zeros, available);
    return {begin, std::clamp(all.end, begin, available)};
  }
  // How many frames the ring keeps after a step, if the reader has made `outputs` outputs.
  int64_t held(int64_t outputs, int64_t available) const {
    return available - window({outputs, outputs}, available).begin;
  }
};

// What a step does at one node.
struct Block {
  Interval outputs;  // the frames that the node makes
  Interval window;   // the frames that it gets from its ring, if it has one
  bool is_last;
};

// An input of the converted network that holds integers for one node.
struct Operand {
  size_t timeline;              // of the node's outputs
  std::optional<size_t> ring;   // that the node reads
  std::vector<int64_t> values;  // those that `fill` does not set stay as they are
  std::function<void(const Block& block, int64_t* values)> fill;
};

// What the caller knows of one input of the network.
struct InputInfo {
  Shape shape;                          // with any size along the time axis
  std::optional<int64_t> time_axis;     // an input without one is the same for the whole clip
  bool is_fixed = false;                // its value is known before the first step
  std::vector<std::byte> setting = {};  // the value, if it is fixed and small, as it may decide a branch

  friend bool operator==(const InputInfo&, const InputInfo&) = default;
};

struct Request {
  std::vector<InputInfo> inputs;
  std::vector<bool> is_state;  // for each output, whether it is a state that the model's author carried

  friend bool operator==(const Request&, const Request&) = default;
};

// Thrown if a network cannot be streamed, whatever its other sizes are.
struct NotCausal : Error {
  using Error::Error;
};

struct Conversion {
  // Throws NotCausal, naming the node, if an output depends on the whole clip.
  Conversion(const graph::Network& original, Request request);

  // Throws unless the original network takes a clip of this length, with the sizes that the timelines give.
  void check_length(int64_t frames) const;
  // How many more frames must come before every output has as many as it would if the clip ended.
  int64_t delay() const;

  Request request;
  // Its inputs are the original's, then each ring followed by its window, then the operands. Its outputs are
  // the original's, without the state. The original's values keep their numbers, so the two can share packed
  // weights.
  graph::Network network;
  std::vector<Timeline> timelines;  // the first is that of the inputs
  std::vector<Ring> rings;
  std::vector<Operand> operands;
  Repetition repetition;  // of everything that a step is told

  // Where a value has its frames. The size of `axis` is `outer` times their number, as in [batch * time,
  // bins].
  struct Place {
    size_t timeline;
    int64_t axis;
    int64_t outer = 1;
  };
  std::vector<std::optional<Place>> outputs;  // empty for one without time, such as a final state

  // Whether a step without frames, on any values of the inputs that are not fixed, makes all that comes
  // before the clip: padding and initial states. A stream can then take that step when it is made.
  bool can_start_early = true;
  bool reads_position = false;  // some result depends on how many frames came before

 private:
  friend class Converter;

  // The original's nodes, with its time axis left open, and the shapes that their values are taken to have.
  graph::Network whole_;
  std::map<graph::ValueId, std::pair<Place, Shape>> shapes_;
};

}  // namespace rondel::causal
