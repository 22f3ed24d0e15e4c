#include <array>

#include "backend/precision.h"
#include "ops/recurrent.h"
#include "rnn/config.h"
#include "rnn/stack.h"

namespace rondel::ops {
namespace {

template <class T>
using UnitWeights = std::array<LayerWeights<T>, 2 * kMaxGraphRnnLayers>;

// The base of the forward and backward steps. Their operands lie in fixed slots, any of which may be absent.
class StackStep : public Step {
 public:
  // `written` has kFirstRead slots, and then any gradients of weights.
  enum Slot : uint8_t { kScratch, kH, kC, kOut, kCSequenceOut, kNextRandom, kTapeOut, kFirstRead };
  enum Input : uint8_t {
    kX,
    kStarts,
    kOrder,
    kResets,
    kReverseResets,
    kRandom,
    kDy,
    kDcSequence,
    kTape,
    kWeights
  };

  StackStep(const StackCall& call, const Values& written, const Values& read, bool is_packed)
      : Step(present(written), present(read)),
        config_(call.config),
        backend_(call.x.builder().backend()),
        steps_(call.x.shape[0]),
        batch_(call.x.shape[1]),
        reverse_(call.reverse),
        is_packed_(is_packed),
        precision_(is_packed ? call.x.builder().precision : Precision::ieee),
        written_(written.size()) {
    int place = 0;
    for (const Values* list : {&written, &read}) {
      for (const Value& x : *list) places_.push_back(x ? place++ : -1);
    }
    const Size steps = call.x.shape[0];
    const Size batch = call.x.shape[1];
    if (const int most = call.x.builder().threads(); most > 1) {
      estimate.work = computed({steps, batch}, [config = config_](Numbers sizes) {
        return static_cast<int64_t>(std::min(work_of(config, {sizes[0], sizes[1]}), 0x1p52));
      });
      estimate.threads = computed({steps, batch}, [config = config_, most](Numbers sizes) {
        return std::min(useful_threads(config, {sizes[0], sizes[1]}, true), most);
      });
    }
    for (int64_t layer = 0; layer < config_.num_layers; ++layer) {
      const LayerShape shape = layer_shape(config_, layer);
      const Precision kept = precision_for(precision_, shape.h_size(), shape.recurrent_weights());
      const int64_t recurrent = shape.recurrent_weights() * bytes_per_weight(kept);
      estimate.cost.flops += steps * batch * shape.all_weights() * config_.directions() * 2;
      estimate.cost.nbytes += (steps - 1) * recurrent * config_.directions();
      if (steps > 1) estimate.cost.working_set = recurrent;
    }
  }

  // The working memory of a pass. take(stack, threads, arena) constructs the pass, which only counts.
  template <class Take>
  static Value working_memory(const StackCall& call, bool is_packed, const Take& take) {
    Builder& builder = call.x.builder();
    const auto count = [config = call.config, &backend = builder.backend(), threads = builder.threads(),
                        is_packed, take](Numbers sizes) {
      static constexpr const float* kStandIn[1] = {};
      const Stack<float> stack{config,
                               backend,
                               {},
                               {kStandIn, is_packed ? 1U : 0U},
                               {sizes[0], sizes[1]},
                               dropout_of(config),
                               config.recurrent_dropout};
      Arena<float> counter;
      stack.take_h_masks(counter);
      take(stack, threads, counter);
      return counter.used + 1;
    };
    Value scratch = builder.allocate(DType::float32, {computed({call.x.shape[0], call.x.shape[1]}, count)});
    scratch.buffer->is_scratch = true;
    return scratch;
  }

 protected:
  template <class T = float>
  T* out(const Frame& frame, size_t slot) const {
    return places_[slot] < 0 ? nullptr : at<T>(frame, places_[slot]);
  }
  template <class T = float>
  const T* in(const Frame& frame, size_t slot) const {
    return out<T>(frame, written_ + slot);
  }

  template <class T>
  std::span<const LayerWeights<T>> find_weights(const Frame& frame, size_t slot,
                                                UnitWeights<T>& units) const {
    const std::span<LayerWeights<T>> used(units.data(), unit_count(config_));
    for (LayerWeights<T>& unit : used)
      for_each_weight(layer_shape(config_, 0), unit,
                      [&](const char*, T*& weight, int64_t, int64_t) { weight = out(frame, slot++); });
    return used;
  }

  // Calls body(stack, variants, arena).
  template <class Body>
  void with_stack(const Frame& frame, const Body& body) const {
    Stack<float> stack{config_,
                       backend_,
                       {},
                       {},
                       {frame[steps_], frame[batch_]},
                       dropout_of(config_),
                       config_.recurrent_dropout};
    stack.reversed = reverse_;
    stack.precision = precision_;
    stack.schedule.starts = in<int64_t>(frame, kStarts);
    while (stack.schedule.steps > 0 && stack.schedule.live(stack.schedule.steps - 1) == 0)
      --stack.schedule.steps;
    if (const auto* const random = in<RandomState>(frame, kRandom)) stack.random = *random;
    Arena<float> arena{out(frame, kScratch)};
    const StackVariants<float> variants{
        {in<bool>(frame, kResets), in<bool>(frame, kReverseResets)},
        stack.sample_packed_h_masks(stack.take_h_masks(arena), in<int64_t>(frame, kOrder), frame.workers)};
    if (is_packed_) {
      const float* packed[2 * kMaxGraphRnnLayers];
      for (int64_t unit = 0; unit < unit_count(config_); ++unit) packed[unit] = in(frame, kWeights + unit);
      stack.packed = {packed, static_cast<size_t>(unit_count(config_))};
      return body(stack, variants, arena);
    }
    UnitWeights<const float> weights;
    stack.weights = find_weights(frame, written_ + kWeights, weights);
    body(stack, variants, arena);
  }

  RnnConfig config_;

 private:
  static Values present(Values values) {
    std::erase(values, Value());
    return values;
  }
  static double dropout_of(const RnnConfig& config) { return config.num_layers > 1 ? config.dropout : 0; }

  const Backend<float>& backend_;
  BoundSize steps_;
  BoundSize batch_;
  bool reverse_;
  bool is_packed_;
  Precision precision_;
  size_t written_;
  std::vector<int> places_;  // each slot's operand index, or -1 if it is absent
};

class ForwardStep : public StackStep {
 public:
  using StackStep::StackStep;

  void run(const Frame& frame) const override {
    with_stack(frame, [&](const Stack<float>& stack, const StackVariants<float>& variants,
                          Arena<float>& arena) {
      if (auto* const next = out<RandomState>(frame, kNextRandom); next != nullptr && frame.workers.rank == 0)
        *next = stack.random_after();
      if (stack.schedule.steps == 0) return;
      float* const tape = out(frame, kTapeOut);
      StackForward<float>(stack, tape != nullptr, static_cast<int>(frame[threads]), arena)
          .run(stack,
               {in(frame, kX), out(frame, kOut), out(frame, kH), out(frame, kC), tape,
                out(frame, kCSequenceOut), variants},
               frame.workers);
    });
  }
};

class BackwardStep : public StackStep {
 public:
  BackwardStep(const StackCall& call, const Values& written, const Values& read, bool wants_state)
      : StackStep(call, written, read, false),
        wants_state_(wants_state),
        dy_stride_(read[kDy].shape[0] == 1 ? 0 : call.config.output_size()) {
    estimate.cost.flops *= 2;
  }

  void run(const Frame& frame) const override {
    with_stack(
        frame, [&](const Stack<float>& stack, const StackVariants<float>& variants, Arena<float>& arena) {
          UnitWeights<float> units;
          const std::span<const LayerWeights<float>> d_weights = find_weights(frame, kFirstRead, units);
          if (stack.schedule.steps == 0) return frame.workers.rank == 0 ? clear(d_weights) : void();
          float* const dx = out(frame, kOut);
          StackBackward<float>(stack, dx != nullptr, static_cast<int>(frame[threads]), arena)
              .run(stack,
                   {in(frame, kX),
                    in(frame, kTape),
                    {in(frame, kDy), dy_stride_},
                    out(frame, kH),
                    out(frame, kC),
                    wants_state_,
                    dx,
                    d_weights,
                    in(frame, kDcSequence),
                    variants},
                   frame.workers);
        });
  }

 private:
  void clear(std::span<const LayerWeights<float>> units) const {
    for (int64_t unit = 0; unit < std::ssize(units); ++unit) {
      for_each_weight(layer_shape(config_, unit / config_.directions()), units[unit],
                      [](const char*, float* weight, int64_t rows, int64_t columns) {
                        if (weight != nullptr)
                          std::fill_n(weight, rows * std::max<int64_t>(columns, 1), 0.0F);
                      });
    }
  }

  bool wants_state_;
  int64_t dy_stride_;
};

Value packed_unit(const StackCall& call, int64_t unit) {
  Builder& builder = call.x.builder();
  const LayerShape shape = layer_shape(call.config, unit / call.config.directions(), builder.precision);
  const std::string recipe = std::string(to_string(shape.mode)).append(to_string(shape.precision)) +
                             bracketed({unit, shape.projection, shape.layer_norm});
  return builder.packed(recipe, call.sources(unit), builder.backend().packed_size(shape), [&](float* packed) {
    const Values values = call.weights(unit);
    std::vector<Tensor> tensors;
    LayerWeights<const float> weights;
    for_each_weight(shape, weights, [&](const char*, const float*& weight, int64_t, int64_t) {
      weight = tensors.emplace_back(builder.known(values[tensors.size()])).data();
    });
    check_range(shape, weights);
    builder.backend().pack(shape, weights, packed);
  });
}

// The operands that both passes read, in the order of StackStep::Input.
Values stack_inputs(const StackCall& call, const Packing& packing, bool is_packed) {
  Values read{packing.packed(call.x), packing.starts, packing.order};
  read.resize(StackStep::kWeights);
  if (call.random) read[StackStep::kRandom] = dense(call.random);
  if (call.resets) {
    Value resets = unsqueezed(call.resets, 2);
    if (packing.live) resets = where(packing.live, resets, like(resets, 0));
    read[StackStep::kResets] = packing.packed(resets);
    // The reverse direction meets each boundary one step before the marked one, so its resets are shifted.
    const Values shifted{sliced(resets, 0, 1, packing.steps - 1),
                         expanded(like(resets, 0), {1, packing.batch, 1})};
    if (call.config.bidirectional) read[StackStep::kReverseResets] = packing.packed(concatenated(shifted, 0));
  }
  for (int64_t unit = 0; unit < unit_count(call.config); ++unit) {
    for (const Value& weight : is_packed ? Values{packed_unit(call, unit)} : call.weights(unit))
      read.push_back(dense(weight));
  }
  return read;
}

}  // namespace

StackOutputs fused_stack(const StackCall& call, bool wants_c_sequence, bool records) {
  Builder& builder = call.x.builder();
  const RnnConfig& config = call.config;
  const Packing packing(call.x.shape[0], call.x.shape[1], call.lengths);
  bool is_packed = !records;
  for (int64_t unit = 0; unit < unit_count(config); ++unit)
    is_packed = is_packed &&
                std::ranges::all_of(call.sources(unit), [](const Value& x) { return !x || x.is_constant(); });
  const Values read = stack_inputs(call, packing, is_packed);

  const auto rows_of = [&](bool is_wanted, int64_t width) {
    return is_wanted ? builder.allocate(DType::float32, {packing.steps * packing.batch, width}) : Value();
  };
  const Value y = rows_of(true, config.output_size());
  const Value c_sequence = rows_of(wants_c_sequence, config.directions() * config.hidden_size);
  const Value tape = rows_of(records, tape_width(config));
  const Value random = call.random ? builder.allocate(DType::uint64, {2}) : Value();
  const Value h = packing.sorted(call.h);
  const Value c = call.c ? packing.sorted(call.c) : Value();
  const Value scratch = StackStep::working_memory(
      call, is_packed, [records](const Stack<float>& stack, int threads, Arena<float>& arena) {
        StackForward<float>(stack, records, threads, arena);
      });
  builder.emit<ForwardStep>(call, Values{scratch, h, c, y, c_sequence, random, tape}, read, is_packed);
  return {packing.padded(y),
          packing.unsorted(h),
          c ? packing.unsorted(c) : c,
          c_sequence ? packing.padded(c_sequence) : c_sequence,
          random,
          tape};
}

Values fused_stack_gradients(const StackCall& call, const StackOutputs& upstream,
                             const std::vector<bool>& wanted) {
  Builder& builder = call.x.builder();
  const Packing packing(call.x.shape[0], call.x.shape[1], call.lengths);
  const Value zero = like(call.x, 0);
  Values read = stack_inputs(call, packing, false);
  // Without an upstream gradient, one row of zeros stands for all the rows of dy.
  read[StackStep::kDy] =
      upstream.y ? packing.packed(upstream.y) : dense(expanded(zero, {1, call.config.output_size()}));
  if (upstream.c_sequence) read[StackStep::kDcSequence] = packing.packed(upstream.c_sequence);
  read[StackStep::kTape] = dense(upstream.tape);

  const Value scratch = StackStep::working_memory(
      call, false, [wants_dx = wanted[0]](const Stack<float>& stack, int threads, Arena<float>& arena) {
        StackBackward<float>(stack, wants_dx, threads, arena);
      });
  const Value dh = packing.sorted(upstream.h ? upstream.h : expanded(zero, call.h.shape));
  const Value dc = call.c ? packing.sorted(upstream.c ? upstream.c : expanded(zero, call.c.shape)) : Value();
  const Value dx = wanted[0] ? builder.allocate(DType::float32, read[StackStep::kX].shape) : Value();
  Values written{scratch, dh, dc, dx};
  written.resize(StackStep::kFirstRead);
  for (size_t k = 3; k < wanted.size(); ++k)
    written.push_back(wanted[k] ? builder.allocate(DType::float32, read[StackStep::kWeights + k - 3].shape)
                                : Value());
  builder.emit<BackwardStep>(call, written, read, wanted[1] || wanted[2]);

  Values gradients{dx ? packing.padded(dx) : dx, packing.unsorted(dh), dc ? packing.unsorted(dc) : dc};
  gradients.insert(gradients.end(), written.begin() + StackStep::kFirstRead, written.end());
  return gradients;
}

}  // namespace rondel::ops
