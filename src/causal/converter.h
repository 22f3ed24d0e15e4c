// Converter walks a network's nodes in order, works out how each depends on time, and adds its streaming form
// to the converted network. A rule that meets something that cannot be streamed throws an Error. That refuses
// the network only if an output needs the node.
#pragma once

#include <deque>

#include "causal/conversion.h"
#include "graph/inference.h"
#include "ops/network_builder.h"

namespace rondel::causal {

using graph::Dim;
using graph::Node;
using graph::ValueId;
using Place = Conversion::Place;

// How a value of the original network depends on the clip.
struct Dependence {
  enum class Kind : uint8_t {
    none,
    length,   // only on how long it is, as a shape does; the converted network lacks the value
    frames,   // it has a time axis
    so_far,   // on all the frames so far, as a final state does
    refused,  // in a way that cannot be streamed
  };

  Kind kind = Kind::none;
  Place place = {};         // of `frames`
  std::string reason = {};  // of `refused`
  bool is_live = false;     // it depends on an input that has no time axis and is not fixed
};

// An input's value info for a clip of this length. A setting's value is kept in `settings`.
graph::ValueInfo info_of(const InputInfo& input, DType dtype, const Dim& length,
                         std::deque<Tensor>& settings);

class Converter {
 public:
  Converter(const graph::Network& original, Conversion& result);

  // ---- For the rules

  const Dependence& operator[](ValueId id) const;
  bool has_frames(ValueId id) const { return (*this)[id].kind == Dependence::Kind::frames; }
  // A reference lasts until the next timeline is added.
  const Timeline& timeline(size_t index) const { return result.timelines[index]; }

  // A size as a function of the clip's length, and how that repeats. Throws if the size is unknown.
  Counts::Function function_of(const Dim& size) const;
  Repetition repetition_of(const Dim& size) const;
  // The number that a size is for all long clips. `what` names it in the error if there is none.
  int64_t constant_of(const Dim& size, const char* what) const;

  // The index of a timeline. No more frames are ready than a clip that ended there would have.
  size_t add_timeline(const Counts::Function& ready, const Counts::Function& total, Repetition repetition);
  // The place of a value that is computed from the clip's length alone, such as zeros of that `size`, whose
  // frames never wait. With `may_repeat`, it shares the timeline of an earlier value whose axis has the same
  // size, as zeros for a value [batch * time, bins] must.
  Place place_for_length(const Dim& size, int64_t axis, bool may_repeat);
  // The timeline of the frames that all of these inputs have. Makes the node read each in step with it.
  Place join(Node& node, const std::vector<size_t>& inputs);

  // Passes a value through a new ring, and returns each step's window of it. `inner_axis` is the one to keep
  // innermost in memory, which may be time's if that is the last.
  ValueId windowed(ValueId value, size_t reader, std::function<Interval(Interval)> wanted, int64_t zeros = 0,
                   std::optional<int64_t> inner_axis = {});
  size_t last_ring() const { return result.rings.size() - 1; }
  ValueId operand(Operand operand);
  // The frames of `value` that interval(block) picks along the axis.
  ValueId cropped(ValueId value, int64_t axis, size_t timeline, std::optional<size_t> ring,
                  const std::function<Interval(const Block&)>& interval);

  // A state that passes from step to step.
  struct State {
    size_t ring;
    ValueId value;  // `initial` at the first step, and then what the last step kept
  };
  State add_state(ValueId initial, DType dtype, const Shape& shape, int64_t batch_axis);
  void keep(const State& state, ValueId next);

  // Adds the node to the converted network.
  void emit(Node node) { make.network.graph.nodes.push_back(std::move(node)); }
  // Says that an output of the current node has frames. Its other sizes must be the same for all clips.
  void set_frames(ValueId id, Place place);
  void set_so_far(ValueId id);
  // The one axis of an output whose size depends on the clip's length, if it has one.
  std::optional<int64_t> growing_axis(ValueId id) const;
  // The shape of a value that has frames, with -1 along their axis.
  const Shape& shape_of(ValueId id) const { return result.shapes_.at(id).second; }

  // In rules.cc. Converts a node that reads frames or sizes, and whose shape rule has run.
  void apply_rule(Node node, graph::InferenceContext& context);
  // In open_length.cc. Rewrites the constants of a node that hold the length that a file was exported at.
  void open_length(Node& node);

  Conversion& result;
  ops::NetworkBuilder make;
  graph::GrowingInference infos;  // of the original's values, in terms of the timelines' totals
  // Of the same values at the length that the file fixes, if it does.
  graph::ValueInfos examples;

 private:
  void add_inputs();
  void convert(Node node);

  // In replacements.cc.
  // Converts one of the nodes that stand in for `whole`, and returns its output.
  ValueId convert_part(const Node& whole, const char* op, std::vector<ValueId> inputs, ValueId output);
  // Tells `infos` of a constant that `make` has added, and returns it.
  ValueId known(ValueId constant);
  bool try_inline(const Node& node);
  bool try_count_in_integers(const Node& node);
  // The node that made a value of the original network, if it has been converted; otherwise null.
  const Node* maker_of(ValueId id) const;

  bool is_zeros(ValueId id) const;  // in open_length.cc
  void convert_timed(const Node& node, const std::vector<ValueId>& reads);
  void settle_sizes(ValueId id);
  void add_outputs(const graph::Network& original);
  void finish(const graph::Network& original);
  void check_long_clips() const;
  Dim length_of(size_t timeline) const;

  std::map<ValueId, Dependence> dependences_;
  // For each node's first output, its index among the nodes for whole clips.
  std::map<ValueId, size_t> makers_;
  std::deque<Tensor> settings_;
  std::vector<Place> places_;         // of all the values so far that have frames
  std::vector<ValueId> ring_inputs_;  // each ring, and its window
  std::vector<ValueId> operand_inputs_;
  bool checks_length_ = false;
  bool is_live_ = false;  // for the outputs of the current node
};

}  // namespace rondel::causal
