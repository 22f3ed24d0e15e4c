#include <numeric>

#include "ops/recurrent.h"
#include "rnn/config.h"
#include "rnn/stack.h"

namespace rondel::ops {
namespace {

class CheckLengths : public Step {
 public:
  CheckLengths(const Value& checked, const Value& lengths, int64_t steps)
      : Step({checked}, {lengths}), batch_(lengths.numel()), steps_(steps) {}

  void run(const Frame& frame) const override {
    for (int64_t row = 0; row < batch_; ++row) {
      const int64_t length = at<int64_t>(frame, 0)[row] = at<int64_t>(frame, 1)[row];
      if (length < 0 || length > steps_) return void(frame.fault = {this, length, row});
    }
  }

  std::string explain(const Fault& fault) const override {
    return "sequence_lens[" + std::to_string(fault.where) + "] is " + std::to_string(fault.value) +
           ", expected 0 to " + std::to_string(steps_);
  }

 private:
  int64_t batch_;
  int64_t steps_;
};

// The maps between padded order and the packed order of backend/layer.h.
struct Packing {
  Value starts;     // [steps + 1]
  Value order;      // [batch] the sequence in each place, longest first
  Value places;     // [batch] the place of each sequence
  Value to_packed;  // [steps * batch] the padded row of each packed one
  Value to_padded;  // [steps * batch] and the reverse; 0 for padding in both
};

class SortByLength : public Step {
 public:
  SortByLength(const Packing& packing, const Value& lengths)
      : Step({packing.starts, packing.order, packing.places, packing.to_packed, packing.to_padded},
             {lengths}),
        steps_(packing.starts.numel() - 1),
        batch_(lengths.numel()) {}

  void run(const Frame& frame) const override {
    const auto array = [&](size_t operand) { return at<int64_t>(frame, operand); };
    int64_t* const starts = array(0);
    int64_t* const order = array(1);
    const int64_t* const lengths = array(5);
    std::iota(order, order + batch_, 0);
    std::sort(order, order + batch_,
              [&](int64_t a, int64_t b) { return std::pair(-lengths[a], a) < std::pair(-lengths[b], b); });
    for (int64_t place = 0; place < batch_; ++place) array(2)[order[place]] = place;
    for (const size_t map : {3, 4}) std::fill_n(array(map), steps_ * batch_, 0);
    int64_t row = starts[0] = 0;
    for (int64_t step = 0; step < steps_; starts[++step] = row) {
      for (int64_t place = 0; place < batch_ && step < lengths[order[place]]; ++place, ++row) {
        array(3)[row] = step * batch_ + order[place];
        array(4)[step * batch_ + order[place]] = row;
      }
    }
  }

 private:
  int64_t steps_;
  int64_t batch_;
};

// Writes y, scratch, and h and c in place. Reads x, the weights of each direction, and the starts if any.
class RecurrentStep : public Step {
 public:
  RecurrentStep(const Values& written, const Values& read, const RnnConfig& config, const Schedule& schedule,
                bool reverse, bool is_packed, bool is_ragged)
      : Step(written, read),
        config_(config),
        backend_(read[0].builder().backend()),
        schedule_(schedule),
        reverse_(reverse),
        is_packed_(is_packed),
        is_ragged_(is_ragged) {
    threads = std::min(useful_threads(config, schedule), read[0].builder().threads());
  }

  void run(const Frame& frame) const override {
    Schedule schedule = schedule_;
    if (is_ragged_) schedule.starts = at<int64_t>(frame, addresses.size() - 1);
    while (schedule.steps > 0 && schedule.live(schedule.steps - 1) == 0) --schedule.steps;
    if (schedule.steps == 0) return;
    const float* packed[2] = {};
    LayerWeights<const float> weights[2];
    const size_t directions = config_.directions();
    for (size_t d = 0, next = writes + 1; d < directions; ++d) {
      if (is_packed_) packed[d] = at(frame, next++);
      if (!is_packed_)
        for_each_weight(
            layer_shape(config_, 0), weights[d],
            [&](const char*, const float*& weight, int64_t, int64_t) { weight = at(frame, next++); });
    }
    Stack<float> stack{config_,
                       backend_,
                       {weights, is_packed_ ? 0 : directions},
                       {packed, is_packed_ ? directions : 0},
                       schedule};
    stack.reversed = reverse_;
    Arena<float> arena{at(frame, 1)};
    StackForward<float>(stack, false, threads, arena)
        .run(stack,
             {at(frame, writes), at(frame, 0), at(frame, 2), writes > 3 ? at(frame, 3) : nullptr, nullptr},
             frame.crew);
  }

 private:
  RnnConfig config_;
  const Backend<float>& backend_;
  Schedule schedule_;
  bool reverse_;
  bool is_packed_;
  bool is_ragged_;
};

// One direction's weights, in the order of for_each_weight and with PyTorch's order of gates.
Values weights_for_kernels(const LayerShape& shape, const RecurrentInputs& inputs, int64_t direction) {
  const Axes gates = shape.mode == RnnMode::LSTM  ? Axes{0, 2, 3, 1}
                     : shape.mode == RnnMode::GRU ? Axes{1, 0, 2}
                                                  : Axes{0};
  const auto reordered = [&](const Value& all, int64_t first) {
    Values blocks;
    for (const int64_t gate : gates)
      blocks.push_back(sliced(selected(all, 0, direction), 0, first + gate * shape.hidden, shape.hidden));
    return dense(concatenated(blocks, 0));
  };
  if (!inputs.bias) return {reordered(inputs.w, 0), reordered(inputs.r, 0)};
  return {reordered(inputs.w, 0), reordered(inputs.r, 0), reordered(inputs.bias, 0),
          reordered(inputs.bias, shape.gates())};
}

Value packed_direction(const LayerShape& shape, const RecurrentInputs& inputs, int64_t direction) {
  Builder& builder = inputs.x.builder();
  const std::string recipe = std::string(to_string(shape.mode)) + std::to_string(direction);
  return builder.packed(
      recipe, {inputs.w, inputs.r, inputs.bias}, builder.backend().packed_size(shape), [&](float* packed) {
        const Values values = weights_for_kernels(shape, inputs, direction);
        std::vector<Tensor> tensors;
        LayerWeights<const float> weights;
        for_each_weight(shape, weights, [&](const char*, const float*& weight, int64_t, int64_t) {
          weight = tensors.emplace_back(builder.known(values[tensors.size()])).data();
        });
        builder.backend().pack(shape, weights, packed);
      });
}

}  // namespace

Value checked_lengths(const Value& lengths, int64_t steps) {
  Value checked = lengths.builder().allocate(DType::int64, lengths.shape);
  lengths.builder().emit<CheckLengths>(checked, dense(cast_to(lengths, DType::int64)), steps);
  return checked;
}

RecurrentOutputs fused_recurrent(RnnMode mode, const RecurrentInputs& inputs) {
  Builder& builder = inputs.x.builder();
  const Schedule schedule{inputs.x.shape[0], inputs.x.shape[1]};
  const int64_t directions = inputs.w.shape[0];
  const RnnConfig config{.mode = mode,
                         .input_size = inputs.x.shape[2],
                         .hidden_size = inputs.r.shape[2],
                         .bias = static_cast<bool>(inputs.bias),
                         .bidirectional = directions == 2};
  const LayerShape shape = layer_shape(config, 0);
  const int64_t rows = schedule.rows();
  builder.mixed_sizes.insert(builder.mixed_sizes.end(), {schedule.steps, shape.input, shape.hidden});
  Packing packing;
  if (inputs.lengths) {
    const auto array = [&](int64_t size) { return builder.allocate(DType::int64, {size}); };
    packing = {array(schedule.steps + 1), array(schedule.batch), array(schedule.batch), array(rows),
               array(rows)};
    builder.emit<SortByLength>(packing, inputs.lengths);
  }
  const auto rearranged = [](const Value& x, int64_t axis, const Value& map) {
    return map ? taken(x, axis, map) : x;
  };

  Values read{dense(rearranged(reshaped(inputs.x, {rows, shape.input}), 0, packing.to_packed))};
  const bool is_packed =
      inputs.w.is_constant() && inputs.r.is_constant() && (!inputs.bias || inputs.bias.is_constant());
  for (int64_t d = 0; d < directions; ++d) {
    const Values weights =
        is_packed ? Values{packed_direction(shape, inputs, d)} : weights_for_kernels(shape, inputs, d);
    read.insert(read.end(), weights.begin(), weights.end());
  }
  if (inputs.lengths) read.push_back(packing.starts);

  const float* const stand_in[1] = {};
  Arena<float> counter;
  StackForward<float>({config, builder.backend(), {}, {stand_in, is_packed ? 1U : 0U}, schedule}, false,
                      builder.threads(), counter);
  Values written{builder.allocate(DType::float32, {rows, directions, shape.hidden}),
                 builder.allocate(DType::float32, {counter.used})};
  for (const Value& state : {inputs.h, inputs.c}) {
    if (!state) continue;
    const Value initial = rearranged(state, 1, packing.order);
    written.emplace_back(builder.allocate(DType::float32, state.shape)).buffer->overwritten = true;
    copy_into(written.back(), initial);
  }
  builder.emit<RecurrentStep>(written, read, config, schedule, inputs.reverse, is_packed,
                              static_cast<bool>(inputs.lengths));
  return {reshaped(rearranged(written[0], 0, packing.to_padded),
                   {schedule.steps, schedule.batch, directions, shape.hidden}),
          rearranged(written[2], 1, packing.places),
          inputs.c ? rearranged(written[3], 1, packing.places) : Value()};
}

}  // namespace rondel::ops
