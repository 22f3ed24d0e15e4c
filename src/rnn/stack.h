// A stack of layers over rows in packed order: directions side by side, and dropout between layers.
//
// This code allocates and throws only where its back end does. Every worker makes the same call of `run`,
// with a schedule of at least one row.
#pragma once

#include <cstdint>
#include <span>

#include "backend/backend.h"
#include "base/arena.h"
#include "rondel/execution.h"
#include "rondel/rnn_config.h"

namespace rondel {

template <class T>
struct Stack {
  const RnnConfig& config;
  const Backend<T>& backend;
  std::span<const LayerWeights<const T>> weights;  // by unit; empty if there is `packed`
  std::span<const T* const> packed;                // by unit; may be empty
  Schedule schedule;
  double dropout = 0.0;  // both 0 unless training
  double recurrent_dropout = 0.0;
  RandomState random = {};
  const LayerLibrary<T>* library = nullptr;  // if set, it runs the layers instead of the back end's loops
  bool reversed = false;  // the only direction goes backwards; for inference without a library
  Precision precision = Precision::ieee;  // of `packed`

  // Values in one layer's output, rows of a state, and values in the masks of recurrent dropout.
  int64_t output_count() const { return schedule.rows() * config.output_size(); }
  int64_t state_rows() const { return config.num_layers * config.directions() * schedule.batch; }
  int64_t h_mask_count() const { return state_rows() * config.state_size(); }
  int64_t tape_size() const;
  // Copies a tape of `rows` rows into one for this stack's schedule, from `first_row` on. Not for a library.
  void insert_tape(const T* part, int64_t rows, T* whole, int64_t first_row) const;

  // The random state at which the dropout on this layer's output starts. Recurrent dropout samples after all
  // the dropout between layers.
  RandomState random_at(int64_t layer) const {
    const int64_t words = dropout > 0.0 ? layer * round_up(output_count(), 4) : 0;
    return {random.seed, random.offset + static_cast<uint64_t>(words)};
  }
  // The random state after all the dropout of this call.
  RandomState random_after() const {
    const int64_t words = recurrent_dropout > 0.0 ? round_up(h_mask_count(), 4) : 0;
    return {random.seed, random_at(config.num_layers - 1).offset + static_cast<uint64_t>(words)};
  }

  // Applies this worker's share of the dropout on this layer's output, or on its gradient. If x is null, y
  // receives the dropout factors.
  void drop(int64_t layer, const T* x, T* y, const WorkerContext& workers) const {
    backend.sample(
        {math::SampleKind::dropout, dtype_of<T>, random_at(layer), output_count(), y, dropout, 0, x},
        workers.share(output_count(), Arena<T>::kLine));
  }

  // Samples the factors of recurrent dropout, [state_rows, state_size], in the order of the caller's h.
  void sample_h_masks(T* factors) const {
    backend.sample({math::SampleKind::dropout, dtype_of<T>, random_at(config.num_layers - 1), h_mask_count(),
                    factors, recurrent_dropout},
                   {0, h_mask_count()});
  }

  // Takes room for two copies of the factors of recurrent dropout: in the caller's order, and in packed
  // order. The room is empty without recurrent dropout.
  Matrix<T> take_h_masks(Arena<T>& arena) const {
    return arena.take_dense(2, recurrent_dropout > 0.0 ? h_mask_count() : 0);
  }

  // Fills the room from `take_h_masks` on the first worker, and returns the factors in packed order, or
  // null if there are none. `order` [batch] gives the caller's index of each sequence, or is null if no
  // sorting is needed.
  const T* sample_packed_h_masks(Matrix<T> room, const int64_t* order, const WorkerContext& workers) const {
    if (room.stride == 0) return nullptr;
    if (workers.rank == 0) {
      sample_h_masks(room.row(0));
      const int64_t width = config.state_size();
      for (int64_t first = 0; first < room.stride; first += schedule.batch * width)
        backend.gather({room.row(0) + first,
                        order,
                        width * int64_t{sizeof(T)},
                        room.row(1) + first,
                        {0, schedule.batch}});
    }
    workers.sync();
    return room.row(1);
  }
};

// The optional resets and recurrent dropout masks of a call. Each may be null.
template <class T>
struct StackVariants {
  const bool* resets[2] = {};  // [rows] for each direction
  const T* h_masks = nullptr;  // [units, batch, state_size]
};

// The multiply-adds of a forward pass, with an allowance for reading the weights.
double work_of(const RnnConfig& config, const Schedule& schedule);

// How many threads the work can keep busy. With `is_adaptive`, each needs less work, since AdaptiveThreading
// shares a job only while the workers are awake.
int useful_threads(const RnnConfig& config, const Schedule& schedule, bool is_adaptive = false);

// The forward pass of a stack, with its working memory.
template <class T>
class StackForward {
 public:
  struct Args {
    const T* x;               // [rows, input_size]
    T* y;                     // [rows, output_size]
    T* h;                     // [units, batch, state_size] the initial state, which becomes the final one
    T* c;                     // [units, batch, hidden_size] updated in place like h, for an LSTM
    T* tape;                  // null unless `records`
    T* c_sequence = nullptr;  // [rows, directions * hidden_size]
    StackVariants<T> variants = {};
  };

  // Takes its working memory from `arena`. That memory is also enough to run a stack with fewer steps.
  StackForward(const Stack<T>& stack, bool records, int threads, Arena<T>& arena);

  void run(const Stack<T>& stack, const Args& args, const WorkerContext& workers) const;

 private:
  T* between_[2];      // the outputs of alternate layers
  Matrix<T> scratch_;  // a row for each direction that runs at the same time
};

// The backward pass of a stack, with its working memory.
template <class T>
class StackBackward {
 public:
  struct Args {
    const T* x;
    const T* tape;
    Matrix<const T> dy;  // [rows, output_size]
    T* dh;               // the final state's gradient; becomes the initial state's if `wants_state`
    T* dc;
    bool wants_state;
    T* dx;                                       // may be null
    std::span<const LayerWeights<T>> d_weights;  // by unit
    const T* dc_sequence;
    StackVariants<T> variants;
  };

  StackBackward(const Stack<T>& stack, bool wants_dx, int threads, Arena<T>& arena);

  void run(const Stack<T>& stack, const Args& args, const WorkerContext& workers) const;

 private:
  T* between_[2];  // the output gradients of alternate layers
  T* reverse_dx_;  // what the reverse direction adds to the gradient of a layer's input
  T* dropped_;     // a layer's input after dropout, recomputed from the output below it
  Matrix<T> scratch_;
};

}  // namespace rondel
