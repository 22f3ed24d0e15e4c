#include "rnn/stack.h"

#include <algorithm>

#include "rnn/config.h"

namespace rondel {
namespace {

// A stack's tape holds, for each layer in turn, the library's tape or that of each direction, and then the
// layer's output. The last layer's output is left out.
template <class T>
class StackTape {
 public:
  StackTape(const Stack<std::remove_const_t<T>>& stack, T* block)
      : shape_(layer_shape(stack.config, 0)),
        rows_(stack.schedule.rows()),
        output_(stack.output_count()),
        block_(block) {
    const auto directions = static_cast<int>(stack.config.directions());
    first_ = later_ = directions * rows_ * shape_.tape_width();
    if (stack.library == nullptr || rows_ == 0) return;
    // Libraries want their buffers aligned.
    constexpr int64_t alignment = 64;
    const auto size_of = [&](int64_t layer) {
      return round_up(stack.library->tape_size(layer_shape(stack.config, layer), stack.schedule, directions),
                      alignment);
    };
    output_ = round_up(output_, alignment);
    first_ = size_of(0);
    later_ = stack.config.num_layers > 1 ? size_of(1) : 0;
  }

  int64_t end_of(int64_t layer) const { return first_ + layer * (output_ + later_); }

  T* of(int64_t layer) const { return at(layer == 0 ? 0 : end_of(layer - 1) + output_); }
  LayerTape<T> of(int64_t layer, int64_t direction) const {
    return LayerTape<T>::over(Matrix<T>{of(layer), rows_ * shape_.tape_width()}.from(direction).data, shape_,
                              rows_);
  }
  T* output(int64_t layer) const { return at(end_of(layer)); }

 private:
  T* at(int64_t offset) const { return block_ == nullptr ? nullptr : block_ + offset; }

  LayerShape shape_;
  int64_t rows_;
  int64_t output_;
  int64_t first_;
  int64_t later_;
  T* block_;
};

// Directions share nothing until the layer ends, so each takes half of the workers, unless the halves would
// be too uneven. Calls body(direction, workers, scratch row), and then syncs all the workers.
template <class Body>
void for_each_direction(const RnnConfig& config, const WorkerContext& workers, const Body& body) {
  if (config.bidirectional && workers.size > 1 && workers.size != 3) {
    body(workers.side(), workers.half(), workers.side());
    workers.sync();
    return;
  }
  for (int direction = 0; direction < config.directions(); ++direction) {
    body(direction, workers, 0);
    workers.sync();
  }
}

// Takes a row of scratch for each direction that may run at the same time, large enough for any one layer.
// size_of(shape) gives a layer's need.
template <class T, class SizeOf>
Matrix<T> take_scratch(const Stack<T>& stack, int threads, Arena<T>& arena, const SizeOf& size_of) {
  const RnnConfig& config = stack.config;
  if (stack.library != nullptr) return {};
  const int64_t size =
      std::max(size_of(layer_shape(config, 0)), size_of(layer_shape(config, config.num_layers - 1)));
  return arena.take_padded(threads > 1 ? config.directions() : 1, size);
}

template <class T>
Matrix<T> unit_state(T* state, int64_t unit, int64_t batch, int64_t width) {
  return Matrix<T>{state, width}.from(unit * batch);
}

// One direction's columns of the last layer's c_sequence, or of its gradient.
template <class T>
Matrix<T> c_columns(const RnnConfig& config, T* sequence, int64_t layer, int direction) {
  return Matrix<T>{layer + 1 == config.num_layers ? sequence : nullptr,
                   config.directions() * config.hidden_size}
      .from(0, direction * config.hidden_size);
}

template <class T>
WholeLayer<T> whole_layer(const Stack<T>& stack, int64_t layer, const T* x, T* h, T* c) {
  const LayerShape shape = layer_shape(stack.config, layer);
  const int64_t first = layer * stack.config.directions();
  const int64_t batch = stack.schedule.batch;
  return {shape,
          stack.schedule,
          stack.weights.subspan(first, stack.config.directions()),
          x,
          unit_state(h, first, batch, shape.h_size()).data,
          unit_state(c, first, batch, shape.c_size()).data};
}

template <class T>
bool wants_any(const LayerShape& shape, const LayerWeights<T>& wanted) {
  bool any = false;
  for_each_weight(shape, wanted,
                  [&](const char*, T* gradient, int64_t, int64_t) { any = any || gradient != nullptr; });
  return any;
}

double weights_per_direction(const RnnConfig& config) {
  return static_cast<double>(layer_shape(config, 0).all_weights()) +
         static_cast<double>(config.num_layers - 1) *
             static_cast<double>(layer_shape(config, 1).all_weights());
}

}  // namespace

double work_of(const RnnConfig& config, const Schedule& schedule) {
  constexpr double rows_to_read_weights = 3;
  return (static_cast<double>(schedule.rows()) + rows_to_read_weights) * weights_per_direction(config) *
         static_cast<double>(config.directions());
}

int useful_threads(const RnnConfig& config, const Schedule& schedule, bool is_adaptive) {
  const double multiply_adds_per_thread = is_adaptive ? 1 << 18 : 1 << 20;  // about 6 or 25 microseconds
  const double work = work_of(config, schedule);
  // A small layer's step is too short to divide, and passing its gates to another core costs more than the
  // GEMMs that could be shared.
  const bool is_small =
      weights_per_direction(config) <= static_cast<double>(kWeightsWorthABarrier * config.num_layers);
  const double independent = is_small ? static_cast<double>(schedule.batch * config.directions()) : work;
  return static_cast<int>(
      std::clamp<double>(std::min(work / multiply_adds_per_thread, independent), 1, kMaxThreads));
}

template <class T>
int64_t Stack<T>::tape_size() const {
  return StackTape<T>(*this, nullptr).end_of(config.num_layers - 1);
}

template <class T>
void Stack<T>::insert_tape(const T* part, int64_t rows, T* whole, int64_t first_row) const {
  Stack shorter = *this;
  shorter.schedule = {1, rows};
  const StackTape<const T> from(shorter, part);
  const StackTape<T> to(*this, whole);
  const auto insert = [&](Matrix<const T> plane, Matrix<T> place) {
    std::copy_n(plane.data, rows * plane.stride, place.row(first_row));
  };
  for (int64_t layer = 0; layer < config.num_layers; ++layer) {
    for (int direction = 0; direction < config.directions(); ++direction) {
      const LayerTape<const T> planes = from.of(layer, direction);
      const LayerTape<T> places = to.of(layer, direction);
      insert(planes.saved, places.saved);
      insert(planes.h, places.h);
      insert(planes.c, places.c);
      insert(planes.unprojected, places.unprojected);
      insert(planes.masked_h, places.masked_h);
      insert(planes.norms, places.norms);
    }
    if (layer + 1 < config.num_layers)
      insert({from.output(layer), config.output_size()}, {to.output(layer), config.output_size()});
  }
}

template <class T>
StackForward<T>::StackForward(const Stack<T>& stack, bool records, int threads, Arena<T>& arena) {
  for (int layer = 0; layer < 2; ++layer) {
    const bool needed = layer + 1 < stack.config.num_layers && (!records || stack.dropout > 0.0);
    between_[layer] = arena.take(needed ? stack.output_count() : 0);
  }
  scratch_ = take_scratch(stack, threads, arena, [&](const LayerShape& shape) {
    return stack.backend.forward_scratch(shape, stack.schedule, !stack.packed.empty());
  });
}

template <class T>
void StackForward<T>::run(const Stack<T>& stack, const Args& args, const WorkerContext& workers) const {
  const RnnConfig& config = stack.config;
  const int64_t batch = stack.schedule.batch;
  const StackTape<T> tape(stack, args.tape);
  const T* x = args.x;
  for (int64_t layer = 0; layer < config.num_layers; ++layer) {
    const LayerShape shape = layer_shape(config, layer, stack.precision);
    const bool last = layer + 1 == config.num_layers;
    T* const y = [&] {
      if (last) return args.y;
      if (args.tape != nullptr) return tape.output(layer);
      return between_[layer % 2];
    }();
    const auto run_direction = [&](int direction, const WorkerContext& direction_workers, int scratch_row) {
      const int64_t unit = layer * config.directions() + direction;
      stack.backend.forward({.shape = shape,
                             .schedule = stack.schedule,
                             .reverse = direction == 1 || stack.reversed,
                             .weights = stack.packed.empty() ? stack.weights[unit] : LayerWeights<const T>{},
                             .packed = stack.packed.empty() ? nullptr : stack.packed[unit],
                             .x = {x, shape.input},
                             .y = {y + direction * shape.h_size(), config.output_size()},
                             .h = unit_state(args.h, unit, batch, shape.h_size()),
                             .c = unit_state(args.c, unit, batch, shape.c_size()),
                             .tape = tape.of(layer, direction),
                             .resets = args.variants.resets[direction],
                             .h_mask = unit_state(args.variants.h_masks, unit, batch, shape.h_size()),
                             .c_sequence = c_columns(config, args.c_sequence, layer, direction)},
                            scratch_.row(scratch_row), direction_workers);
    };
    if (stack.library != nullptr) {
      stack.library->forward(whole_layer(stack, layer, x, args.h, args.c), y, tape.of(layer));
    } else {
      for_each_direction(config, workers, run_direction);
    }
    x = y;
    if (!last && stack.dropout > 0.0) {
      stack.drop(layer, y, between_[layer % 2], workers);
      workers.sync();
      x = between_[layer % 2];
    }
  }
}

template <class T>
StackBackward<T>::StackBackward(const Stack<T>& stack, bool wants_dx, int threads, Arena<T>& arena) {
  const RnnConfig& config = stack.config;
  const int64_t inner = config.num_layers > 1 ? stack.output_count() : 0;
  between_[0] = arena.take(inner);
  between_[1] = arena.take(config.num_layers > 2 ? inner : 0);
  const int64_t widest_dx = std::max(inner, wants_dx ? stack.schedule.rows() * config.input_size : 0);
  reverse_dx_ = arena.take(config.bidirectional && stack.library == nullptr ? widest_dx : 0);
  dropped_ = arena.take(stack.dropout > 0.0 ? inner : 0);
  scratch_ = take_scratch(stack, threads, arena, [&](const LayerShape& shape) {
    return stack.backend.backward_scratch(shape, stack.schedule, threads);
  });
}

template <class T>
void StackBackward<T>::run(const Stack<T>& stack, const Args& args, const WorkerContext& workers) const {
  const RnnConfig& config = stack.config;
  const int64_t batch = stack.schedule.batch;
  const StackTape<const T> tape(stack, args.tape);
  const auto is_wanted = [&](const LayerWeights<T>& unit) { return wants_any(layer_shape(config, 0), unit); };
  const int64_t first_wanted = std::ranges::find_if(args.d_weights, is_wanted) - args.d_weights.begin();
  const int64_t lowest = args.dx != nullptr || args.wants_state ? 0 : first_wanted / config.directions();
  Matrix<const T> dy = args.dy;
  for (int64_t layer = config.num_layers - 1; layer >= lowest; --layer) {
    const LayerShape shape = layer_shape(config, layer);
    const bool was_dropped = layer > 0 && stack.dropout > 0.0;
    const T* x = layer == 0 ? args.x : tape.output(layer - 1);
    if (was_dropped) {
      stack.drop(layer - 1, x, dropped_, workers);
      workers.sync();
      x = dropped_;
    }
    T* const dx = layer == lowest ? args.dx : between_[(layer - 1) % 2];
    const auto run_direction = [&](int direction, const WorkerContext& direction_workers, int scratch_row) {
      const int64_t unit = layer * config.directions() + direction;
      stack.backend.backward({.shape = shape,
                              .schedule = stack.schedule,
                              .reverse = direction == 1,
                              .weights = stack.weights[unit],
                              .x = {x, shape.input},
                              .tape = tape.of(layer, direction),
                              .dy = dy.from(0, direction * shape.h_size()),
                              .dh = unit_state(args.dh, unit, batch, shape.h_size()),
                              .dc = unit_state(args.dc, unit, batch, shape.c_size()),
                              .wants_dh = args.wants_state,
                              .dx = {direction == 1 && dx != nullptr ? reverse_dx_ : dx, shape.input},
                              .d_weights = args.d_weights[unit],
                              .resets = args.variants.resets[direction],
                              .h_mask = unit_state(args.variants.h_masks, unit, batch, shape.h_size()),
                              .dc_sequence = c_columns(config, args.dc_sequence, layer, direction)},
                             scratch_.row(scratch_row), direction_workers);
    };
    if (stack.library != nullptr) {
      stack.library->backward(whole_layer(stack, layer, x, args.dh, args.dc), tape.of(layer),
                              dy.stride == 0 ? nullptr : dy.data, dx,
                              args.d_weights.subspan(layer * config.directions(), config.directions()));
    } else {
      for_each_direction(config, workers, run_direction);
    }
    if (dx == nullptr) break;
    // The same share as `drop` takes, so no barrier is needed between the two.
    const Interval mine = workers.share(stack.schedule.rows() * shape.input, Arena<T>::kLine);
    if (config.bidirectional && stack.library == nullptr) stack.backend.add(reverse_dx_, dx, mine);
    if (was_dropped) stack.drop(layer - 1, dx, dx, workers);
    workers.sync();
    dy = {dx, shape.input};
  }
}

template struct Stack<float>;
template struct Stack<double>;
template class StackForward<float>;
template class StackForward<double>;
template class StackBackward<float>;
template class StackBackward<double>;

}  // namespace rondel
