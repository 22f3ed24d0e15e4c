#include "rnn/stack.h"

#include <algorithm>

#include "rnn/config.h"

namespace rondel {
namespace {

// A stack's tape holds, for each layer in turn, the tape of each direction and then the layer's output.
// The last layer's output is left out.
template <class T>
class StackTape {
 public:
  StackTape(const RnnConfig& config, int64_t rows, T* block)
      : shape_(layer_shape(config, 0)), directions_(config.directions()), rows_(rows), block_(block) {}

  LayerTape<T> of(int64_t layer, int64_t direction) const {
    return LayerTape<T>::over(at(layer, direction), shape_, rows_);
  }
  T* output(int64_t layer) const { return at(layer, directions_); }

 private:
  T* at(int64_t layer, int64_t index) const {
    const int64_t layer_width = directions_ * (shape_.tape_width() + shape_.h_size());
    return block_ == nullptr ? nullptr : block_ + rows_ * (layer * layer_width + index * shape_.tape_width());
  }

  LayerShape shape_;
  int64_t directions_;
  int64_t rows_;
  T* block_;
};

// Directions share nothing until the layer ends, so each takes half the crew where halves are even
// enough. Calls body(direction, crew, scratch row), and syncs the whole crew after.
template <class Body>
void for_each_direction(const RnnConfig& config, const Crew& crew, const Body& body) {
  if (config.bidirectional && crew.size > 1 && crew.size != 3) {
    body(crew.side(), crew.half(), crew.side());
    crew.sync();
    return;
  }
  for (int direction = 0; direction < config.directions(); ++direction) {
    body(direction, crew, 0);
    crew.sync();
  }
}

// Scratch for any one layer, given as size_of(shape), in each direction that may run at the same time.
template <class T, class SizeOf>
Matrix<T> take_scratch(const RnnConfig& config, int threads, Arena<T>& arena, const SizeOf& size_of) {
  const int64_t size =
      std::max(size_of(layer_shape(config, 0)), size_of(layer_shape(config, config.num_layers - 1)));
  return arena.take_padded(threads > 1 ? config.directions() : 1, size);
}

template <class T>
Matrix<T> unit_state(T* state, int64_t unit, int64_t batch, int64_t width) {
  return Matrix<T>{state, width}.from(unit * batch);
}

template <class T>
bool wants_any(const LayerWeights<T>& wanted) {
  return wanted.ih != nullptr || wanted.hh != nullptr || wanted.bias_ih != nullptr ||
         wanted.bias_hh != nullptr || wanted.hr != nullptr;
}

}  // namespace

int useful_threads(const RnnConfig& config, const Schedule& schedule, int requested) {
  constexpr double multiply_adds_per_thread = 1 << 20;  // about 25 microseconds
  constexpr double rows_to_read_weights = 3;
  const double weights =
      static_cast<double>(layer_shape(config, 0).all_weights()) +
      static_cast<double>(config.num_layers - 1) * static_cast<double>(layer_shape(config, 1).all_weights());
  const double work = (static_cast<double>(schedule.rows()) + rows_to_read_weights) * weights *
                      static_cast<double>(config.directions());
  // A small layer's step is too short to divide, and passing its gates to another core costs more than the
  // products that could be shared.
  constexpr double small_layer = 48 << 10;
  const bool is_small = weights <= small_layer * static_cast<double>(config.num_layers);
  const double independent = is_small ? static_cast<double>(schedule.batch * config.directions()) : work;
  return static_cast<int>(
      std::clamp<double>(std::min(work / multiply_adds_per_thread, independent), 1, requested));
}

template <class T>
StackForward<T>::StackForward(const Stack<T>& stack, bool records, int threads, Arena<T>& arena) {
  for (int layer = 0; layer < 2; ++layer) {
    const bool needed = layer + 1 < stack.config.num_layers && (!records || stack.dropout > 0.0);
    between_[layer] = arena.take(needed ? stack.output_count() : 0);
  }
  scratch_ = take_scratch(stack.config, threads, arena, [&](const LayerShape& shape) {
    return stack.backend.forward_scratch(shape, stack.schedule, !stack.packed.empty());
  });
}

template <class T>
void StackForward<T>::run(const Stack<T>& stack, const Args& args, const Crew& crew) const {
  const RnnConfig& config = stack.config;
  const int64_t batch = stack.schedule.batch;
  const StackTape<T> tape(config, stack.schedule.rows(), args.tape);
  const T* x = args.x;
  for (int64_t layer = 0; layer < config.num_layers; ++layer) {
    const LayerShape shape = layer_shape(config, layer);
    const bool last = layer + 1 == config.num_layers;
    T* const y = last ? args.y : args.tape != nullptr ? tape.output(layer) : between_[layer % 2];
    for_each_direction(config, crew, [&](int direction, const Crew& members, int scratch_row) {
      const int64_t unit = layer * config.directions() + direction;
      stack.backend.forward({.shape = shape,
                             .schedule = stack.schedule,
                             .reverse = direction == 1,
                             .weights = stack.packed.empty() ? stack.weights[unit] : LayerWeights<const T>{},
                             .packed = stack.packed.empty() ? nullptr : stack.packed[unit],
                             .x = {x, shape.input},
                             .y = {y + direction * shape.h_size(), config.output_size()},
                             .h = unit_state(args.h, unit, batch, shape.h_size()),
                             .c = unit_state(args.c, unit, batch, shape.c_size()),
                             .tape = tape.of(layer, direction)},
                            scratch_.row(scratch_row), members);
    });
    x = y;
    if (!last && stack.dropout > 0.0) {
      stack.drop(layer, y, between_[layer % 2], crew);
      crew.sync();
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
  reverse_dx_ = arena.take(config.bidirectional ? widest_dx : 0);
  dropped_ = arena.take(stack.dropout > 0.0 ? inner : 0);
  scratch_ = take_scratch(config, threads, arena, [&](const LayerShape& shape) {
    return stack.backend.backward_scratch(shape, stack.schedule, threads);
  });
}

template <class T>
void StackBackward<T>::run(const Stack<T>& stack, const Args& args, const Crew& crew) const {
  const RnnConfig& config = stack.config;
  const int64_t batch = stack.schedule.batch;
  const StackTape<const T> tape(config, stack.schedule.rows(), args.tape);
  const int64_t first_wanted = std::ranges::find_if(args.d_weights, wants_any<T>) - args.d_weights.begin();
  const int64_t lowest = args.dx != nullptr || args.wants_state ? 0 : first_wanted / config.directions();
  Matrix<const T> dy = args.dy;
  for (int64_t layer = config.num_layers - 1; layer >= lowest; --layer) {
    const LayerShape shape = layer_shape(config, layer);
    const bool was_dropped = layer > 0 && stack.dropout > 0.0;
    const T* x = layer == 0 ? args.x : tape.output(layer - 1);
    if (was_dropped) {
      stack.drop(layer - 1, x, dropped_, crew);
      crew.sync();
      x = dropped_;
    }
    T* const dx = layer == lowest ? args.dx : between_[(layer - 1) % 2];
    for_each_direction(config, crew, [&](int direction, const Crew& members, int scratch_row) {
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
                              .d_weights = args.d_weights[unit]},
                             scratch_.row(scratch_row), members);
    });
    if (dx == nullptr) break;
    // The same share as `drop` takes, so no barrier is needed between the two.
    const Range mine = crew.share(stack.schedule.rows() * shape.input, Arena<T>::kLine);
    if (config.bidirectional) {
      for (int64_t i = mine.begin; i < mine.end; ++i) dx[i] += reverse_dx_[i];
    }
    if (was_dropped) stack.drop(layer - 1, dx, dx, crew);
    crew.sync();
    dy = {dx, shape.input};
  }
}

template class StackForward<float>;
template class StackForward<double>;
template class StackBackward<float>;
template class StackBackward<double>;

}  // namespace rondel
