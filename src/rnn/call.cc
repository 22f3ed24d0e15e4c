#include "rnn/call.h"

#include <algorithm>

#include "base/system.h"
#include "base/team.h"
#include "rnn/config.h"
#include "tensor/recycling.h"

namespace rondel {
namespace {

// The state, or its gradient, in packed order.
template <class T>
struct SortedState {
  int64_t h_size;
  int64_t c_size;
  T* h;
  T* c;

  SortedState(const Stack<T>& stack, Arena<T>& arena)
      : h_size(stack.config.state_size()),
        c_size(layer_shape(stack.config, 0).c_size()),
        h(arena.take(unit_count(stack.config) * stack.schedule.batch * h_size)),
        c(arena.take(unit_count(stack.config) * stack.schedule.batch * c_size)) {}

  void load(const Batch& batch, const Tensor& from_h, const Tensor& from_c) const {
    batch.gather_state(from_h, h_size, h);
    batch.gather_state(from_c, c_size, c);
  }

  void store(const Batch& batch, const Tensor& to_h, const Tensor& to_c) const {
    batch.scatter_state(h, h_size, to_h);
    batch.scatter_state(c, c_size, to_c);
  }
};

// A caller's sequence tensor in packed order: the tensor itself where it is in that order, else a copy.
// No tensor gives null.
template <class T>
class PackedRows {
 public:
  PackedRows(const Batch& batch, const Tensor& tensor, Arena<T>& arena)
      : batch_(batch),
        callers_(tensor.data<T>()),
        width_(tensor.defined() ? tensor.shape().back() : 0),
        copies_(tensor.defined() && !batch.in_order()),
        packed_(copies_ ? arena.take(batch.schedule().rows() * width_) : callers_) {}

  T* data() const { return packed_; }

  void load(const Crew& crew) const {
    if (!copies_) return;
    batch_.gather(callers_, width_, packed_, crew);
    crew.sync();
  }

  void store(const Crew& crew) const {
    if (copies_) batch_.scatter(packed_, width_, callers_, crew);
  }

 private:
  const Batch& batch_;
  T* callers_;
  int64_t width_;
  bool copies_;
  T* packed_;
};

template <class T>
struct ForwardLayout {
  SortedState<T> state;
  PackedRows<T> x;
  PackedRows<T> y;
  T* unwanted_y;
  StackForward<T> layers;

  ForwardLayout(const Stack<T>& stack, const Batch& batch, const RnnInput& input, const RnnOutput& output,
                int threads, Arena<T>& arena)
      : state(stack, arena),
        x(batch, input.x, arena),
        y(batch, output.y, arena),
        unwanted_y(arena.take(output.y.defined() ? 0 : stack.output_count())),
        layers(stack, output.tape.values.defined(), threads, arena) {}
};

template <class T>
struct BackwardLayout {
  SortedState<T> d_state;
  PackedRows<T> x;
  PackedRows<T> dy;
  PackedRows<T> dx;
  T* zero_row;  // stands for every row of a dy that was left out
  StackBackward<T> layers;

  BackwardLayout(const Stack<T>& stack, const Batch& batch, const RnnInput& input,
                 const RnnOutputGradients& upstream, const RnnGradients& gradients, int threads,
                 Arena<T>& arena)
      : d_state(stack, arena),
        x(batch, input.x, arena),
        dy(batch, upstream.y, arena),
        dx(batch, gradients.x, arena),
        zero_row(arena.take(stack.config.output_size())),
        layers(stack, gradients.x.defined(), threads, arena) {}
};

Tensor recycled_tensor(const Shape& matrix, DType dtype) {
  return {Storage::recycled(matrix[0] * matrix[1] * item_size(dtype)), matrix, dtype};
}

// The caller's allocator may have left a large tensor that is about to be written on small pages.
void prepare_to_fill(const Tensor& tensor) {
  system::prefer_huge_pages(tensor.storage().data(), tensor.nbytes());
}

}  // namespace

RnnOutput allocate_output(const RnnConfig& config, const Batch& batch, DType dtype, bool with_tape) {
  return {.y = Tensor::empty(batch.sequence_shape(config.output_size()), dtype),
          .h = Tensor::empty(batch.h_shape(), dtype),
          .c = config.mode == RnnMode::LSTM ? Tensor::empty(batch.c_shape(), dtype) : Tensor(),
          .tape = {with_tape ? recycled_tensor(batch.tape_shape(), dtype) : Tensor()}};
}

template <class T>
void call_forward(const Stack<T>& stack, const Batch& batch, const RnnInput& input, RnnOutput& output,
                  const RunOptions& options) {
  const RnnConfig& config = stack.config;
  batch.check("output.", "y", output.y, config.output_size(), output.h, output.c);
  check_tensor(config, "output.tape", output.tape.values, batch.tape_shape(), dtype_of<T>);
  const int threads = useful_threads(config, stack.schedule, requested_threads(options));
  const Workspace<T, ForwardLayout<T>> work(scratch_storage, stack, batch, input, output, threads);
  prepare_to_fill(output.y);

  work->state.load(batch, input.h, input.c);
  T* const y = output.y.defined() ? work->y.data() : work->unwanted_y;
  const typename StackForward<T>::Args args{work->x.data(), y, work->state.h, work->state.c,
                                            output.tape.values.data<T>()};
  run_on_threads(threads, options.borrow_openmp, [&](const Crew& crew) {
    work->x.load(crew);
    if (stack.schedule.rows() > 0) work->layers.run(stack, args, crew);
    work->y.store(crew);
  });
  work->state.store(batch, output.h, output.c);
  output.tape.training = input.training;
  output.tape.random = input.random;
  output.random = stack.random_at(config.num_layers - 1);
}

template <class T>
void call_backward(const Stack<T>& stack, const Batch& batch, const RnnInput& input, const Tensor& tape,
                   const RnnOutputGradients& upstream, const RnnGradients& gradients,
                   const RunOptions& options) {
  const RnnConfig& config = stack.config;
  if (!tape.defined()) fail_in(config, "the tape is missing: set `training` in the input of forward");
  check_tensor(config, "tape", tape, batch.tape_shape(), dtype_of<T>);
  batch.check("upstream.", "y", upstream.y, config.output_size(), upstream.h, upstream.c);
  batch.check("gradients.", "x", gradients.x, config.input_size, gradients.h, gradients.c);
  if (!gradients.weights.empty()) check_weights(config, gradients.weights, dtype_of<T>, " in gradients");
  const int threads = useful_threads(config, stack.schedule, requested_threads(options));
  const Workspace<T, BackwardLayout<T>> work(scratch_storage, stack, batch, input, upstream, gradients,
                                             threads);
  const std::vector<LayerWeights<T>> d_weights = weights_by_unit<T>(config, gradients.weights);
  const bool has_rows = stack.schedule.rows() > 0;
  prepare_to_fill(gradients.x);
  for (const Tensor& gradient : gradients.weights) {
    prepare_to_fill(gradient);
    if (!has_rows) std::ranges::fill(gradient.values<T>(), T(0));
  }

  work->d_state.load(batch, upstream.h, upstream.c);
  std::fill_n(work->zero_row, config.output_size(), T(0));
  const typename StackBackward<T>::Args args{
      .x = work->x.data(),
      .tape = tape.data<T>(),
      .dy = upstream.y.defined() ? Matrix<const T>{work->dy.data(), config.output_size()}
                                 : Matrix<const T>{work->zero_row, 0},
      .dh = work->d_state.h,
      .dc = work->d_state.c,
      .wants_state = gradients.h.defined() || gradients.c.defined(),
      .dx = work->dx.data(),
      .d_weights = d_weights};
  run_on_threads(threads, options.borrow_openmp, [&](const Crew& crew) {
    work->x.load(crew);
    work->dy.load(crew);
    if (has_rows) work->layers.run(stack, args, crew);
    work->dx.store(crew);
  });
  work->d_state.store(batch, gradients.h, gradients.c);
}

template void call_forward(const Stack<float>&, const Batch&, const RnnInput&, RnnOutput&, const RunOptions&);
template void call_forward(const Stack<double>&, const Batch&, const RnnInput&, RnnOutput&,
                           const RunOptions&);
template void call_backward(const Stack<float>&, const Batch&, const RnnInput&, const Tensor&,
                            const RnnOutputGradients&, const RnnGradients&, const RunOptions&);
template void call_backward(const Stack<double>&, const Batch&, const RnnInput&, const Tensor&,
                            const RnnOutputGradients&, const RnnGradients&, const RunOptions&);

}  // namespace rondel
