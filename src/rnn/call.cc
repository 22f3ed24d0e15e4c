#include "rnn/call.h"

#include <algorithm>

#include "rnn/config.h"
#include "system/process.h"

namespace rondel {
namespace {

template <class T, class Value>
void gather(const Stack<T>& stack, const RowMap& map, const Value* from, int64_t width, Value* to,
            const WorkerContext& workers = {}) {
  if (to == nullptr || width == 0 || map.rows == 0) return;
  stack.backend.gather({from, map.index.empty() ? nullptr : map.index.data(), width * int64_t{sizeof(Value)},
                        to, workers.share(map.rows)});
}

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
        h(arena.take(stack.state_rows() * h_size)),
        c(arena.take(stack.state_rows() * c_size)) {}

  void load(const Call<T>& call, const Tensor& from_h, const Tensor& from_c) const {
    gather(call.stack, call.batch.state().to_packed, from_h.data<T>(), h_size, h);
    gather(call.stack, call.batch.state().to_packed, from_c.data<T>(), c_size, c);
  }

  void store(const Call<T>& call, const Tensor& to_h, const Tensor& to_c) const {
    gather(call.stack, call.batch.state().to_callers, h, h_size, to_h.data<T>());
    gather(call.stack, call.batch.state().to_callers, c, c_size, to_c.data<T>());
  }
};

// A caller's sequence tensor in packed order: the tensor itself where it is in that order, else a copy. If
// the tensor is undefined, `data()` is null.
template <class T>
class PackedRows {
 public:
  PackedRows(const Call<T>& call, const Tensor& tensor, Arena<T>& arena)
      : call_(call),
        callers_(tensor.data<T>()),
        width_(tensor.defined() ? tensor.shape().back() : 0),
        copies_(tensor.defined() && !call.batch.in_order()),
        packed_(copies_ ? arena.take(call.stack.schedule.rows() * width_) : callers_) {}

  T* data() const { return packed_; }

  void load(const WorkerContext& workers) const {
    if (!copies_) return;
    gather(call_.stack, call_.batch.rows().to_packed, callers_, width_, packed_, workers);
    workers.sync();
  }

  void store(const WorkerContext& workers) const {
    if (copies_) gather(call_.stack, call_.batch.rows().to_callers, packed_, width_, callers_, workers);
  }

 private:
  const Call<T>& call_;
  T* callers_;
  int64_t width_;
  bool copies_;
  T* packed_;
};

// The resets and the masks of recurrent dropout, in packed order. The backward pass makes them again.
template <class T>
class PackedVariants {
 public:
  PackedVariants(const Call<T>& call, Arena<T>& arena) : call_(call) {
    const Stack<T>& stack = call.stack;
    for (int64_t direction = 0; call.input.resets.defined() && direction < stack.config.directions();
         ++direction) {
      resets_[direction] = reinterpret_cast<bool*>(arena.take(ceil_div(stack.schedule.rows(), sizeof(T))));
    }
    masks_ = stack.take_h_masks(arena);
  }

  // Fills the buffers. Only one thread may call this.
  StackVariants<T> load() const {
    const Stack<T>& stack = call_.stack;
    const bool* const resets = call_.input.resets.template data<bool>();
    gather(stack, call_.batch.rows().to_packed, resets, 1, resets_[0]);
    // The reverse direction crosses a boundary one row earlier: it resets at the step before the marked one.
    if (resets_[1] != nullptr) gather(stack, call_.batch.next_steps(), resets_[0], 1, resets_[1]);
    return {{resets_[0], resets_[1]}, stack.sample_packed_h_masks(masks_, call_.batch.order(), {})};
  }

 private:
  const Call<T>& call_;
  bool* resets_[2] = {};
  Matrix<T> masks_;
};

template <class T>
struct ForwardLayout {
  SortedState<T> state;
  PackedVariants<T> variants;
  PackedRows<T> x;
  PackedRows<T> y;
  PackedRows<T> c_sequence;
  T* unwanted_y;
  StackForward<T> layers;

  ForwardLayout(const Call<T>& call, const RnnOutput& output, int threads, Arena<T>& arena)
      : state(call.stack, arena),
        variants(call, arena),
        x(call, call.input.x, arena),
        y(call, output.y, arena),
        c_sequence(call, output.c_sequence, arena),
        unwanted_y(arena.take(output.y.defined() ? 0 : call.stack.output_count())),
        layers(call.stack, output.tape.values.defined(), threads, arena) {}
};

template <class T>
struct BackwardLayout {
  SortedState<T> d_state;
  PackedVariants<T> variants;
  PackedRows<T> x;
  PackedRows<T> dy;
  PackedRows<T> dc_sequence;
  PackedRows<T> dx;
  T* zero_row;  // stands for every row of a dy that was left out
  StackBackward<T> layers;

  BackwardLayout(const Call<T>& call, const RnnOutputGradients& upstream, const RnnGradients& gradients,
                 int threads, Arena<T>& arena)
      : d_state(call.stack, arena),
        variants(call, arena),
        x(call, call.input.x, arena),
        dy(call, upstream.y, arena),
        dc_sequence(call, upstream.c_sequence, arena),
        dx(call, gradients.x, arena),
        zero_row(arena.take(call.stack.config.output_size())),
        layers(call.stack, gradients.x.defined(), threads, arena) {}
};

// Asks for huge pages under a tensor that is about to be written, since the caller's allocator may not have.
void prepare_to_fill(const Tensor& tensor) {
  if (tensor.device() == kCpu) system::prefer_huge_pages(tensor.raw_data(), tensor.nbytes());
}

template <class T>
void clear(const Stack<T>& stack, T* values, int64_t count) {
  gather<T, T>(stack, {1}, nullptr, count, values);
}

}  // namespace

template <class T>
Shape Call<T>::tape_shape() const {
  if (stack.library != nullptr) return {stack.tape_size()};
  // Sized by the rows of x with their padding, so that the shape does not depend on the values of `lengths`.
  return {batch.rows().to_callers.rows, tape_width(stack.config)};
}

template <class T>
RnnOutput Call<T>::allocate_output() const {
  const RnnConfig& config = stack.config;
  const auto [dtype, device] = batch.place();
  RnnOutput output{.y = Tensor::empty(batch.sequence_shape(config.output_size()), dtype, device),
                   .h = Tensor::empty(batch.h_shape(), dtype, device)};
  if (has_c(config.mode)) output.c = Tensor::empty(batch.c_shape(), dtype, device);
  if (input.return_c_sequence) output.c_sequence = Tensor::empty(batch.c_sequence_shape(), dtype, device);
  if (input.training) output.tape.values = Tensor::recycled(tape_shape(), dtype, device);
  return output;
}

template <class T>
void Call<T>::forward(RnnOutput& output) const {
  const RnnConfig& config = stack.config;
  batch.check("output.", "y", output.y, config.output_size(), output.h, output.c);
  batch.check_c_sequence("output.c_sequence", output.c_sequence);
  if (output.tape.values.defined())
    check_tensor(config, "output.tape", output.tape.values, tape_shape(), batch.place());
  const int threads = executor.threads_for(useful_threads(config, stack.schedule));
  const auto scratch = [&](int64_t nbytes) { return executor.scratch(nbytes); };
  const Workspace<T, ForwardLayout<T>> work(scratch, *this, output, threads);
  prepare_to_fill(output.y);

  work->state.load(*this, input.h, input.c);
  const typename StackForward<T>::Args args{.x = work->x.data(),
                                            .y = output.y.defined() ? work->y.data() : work->unwanted_y,
                                            .h = work->state.h,
                                            .c = work->state.c,
                                            .tape = output.tape.values.data<T>(),
                                            .c_sequence = work->c_sequence.data(),
                                            .variants = work->variants.load()};
  executor.run(threads, [&](const WorkerContext& workers) {
    work->x.load(workers);
    if (stack.schedule.rows() > 0) work->layers.run(stack, args, workers);
    work->y.store(workers);
    work->c_sequence.store(workers);
  });
  work->state.store(*this, output.h, output.c);
  output.tape.training = input.training;
  output.tape.random = stack.random;
  output.random = stack.random_after();
}

template <class T>
void Call<T>::backward(const Tensor& tape, const RnnOutputGradients& upstream,
                       const RnnGradients& gradients) const {
  const RnnConfig& config = stack.config;
  if (!tape.defined()) fail_in(config, "the tape is missing: set `training` in the input of forward");
  check_tensor(config, "tape", tape, tape_shape(), batch.place());
  batch.check("upstream.", "y", upstream.y, config.output_size(), upstream.h, upstream.c);
  batch.check_c_sequence("upstream.c_sequence", upstream.c_sequence);
  batch.check("gradients.", "x", gradients.x, config.input_size, gradients.h, gradients.c);
  if (!gradients.weights.empty()) check_weights(config, gradients.weights, batch.place(), " in gradients");
  const int threads = executor.threads_for(useful_threads(config, stack.schedule));
  const auto scratch = [&](int64_t nbytes) { return executor.scratch(nbytes); };
  const Workspace<T, BackwardLayout<T>> work(scratch, *this, upstream, gradients, threads);
  const std::vector<LayerWeights<T>> d_weights = weights_by_unit<T>(config, gradients.weights);
  const bool has_rows = stack.schedule.rows() > 0;
  prepare_to_fill(gradients.x);
  for (const Tensor& gradient : gradients.weights) {
    prepare_to_fill(gradient);
    if (!has_rows) clear(stack, gradient.data<T>(), gradient.numel());
  }

  work->d_state.load(*this, upstream.h, upstream.c);
  if (!upstream.y.defined()) clear(stack, work->zero_row, config.output_size());
  const typename StackBackward<T>::Args args{
      .x = work->x.data(),
      .tape = tape.data<T>(),
      .dy = upstream.y.defined() ? Matrix<const T>{work->dy.data(), config.output_size()}
                                 : Matrix<const T>{work->zero_row, 0},
      .dh = work->d_state.h,
      .dc = work->d_state.c,
      .wants_state = gradients.h.defined() || gradients.c.defined(),
      .dx = work->dx.data(),
      .d_weights = d_weights,
      .dc_sequence = work->dc_sequence.data(),
      .variants = work->variants.load()};
  executor.run(threads, [&](const WorkerContext& workers) {
    work->x.load(workers);
    work->dy.load(workers);
    work->dc_sequence.load(workers);
    if (has_rows) work->layers.run(stack, args, workers);
    work->dx.store(workers);
  });
  work->d_state.store(*this, gradients.h, gradients.c);
}

template <class T>
RnnDropoutMasks Call<T>::dropout_masks() const {
  const RnnConfig& config = stack.config;
  const Place place = batch.place();
  RnnDropoutMasks masks;
  const Storage packed = executor.scratch(stack.output_count() * int64_t{sizeof(T)});
  T* const factors = reinterpret_cast<T*>(packed.data());
  for (int64_t layer = 0; stack.dropout > 0.0 && layer + 1 < config.num_layers; ++layer) {
    const Tensor& mask = masks.between_layers.emplace_back(
        Tensor::empty(batch.sequence_shape(config.output_size()), place.dtype, place.device));
    stack.drop(layer, nullptr, factors, WorkerContext{});
    gather(stack, batch.rows().to_callers, factors, config.output_size(), mask.data<T>());
  }
  if (stack.recurrent_dropout > 0.0) {
    masks.recurrent = Tensor::empty(batch.h_shape(), place.dtype, place.device);
    stack.sample_h_masks(masks.recurrent.data<T>());
  }
  return masks;
}

template struct Call<float>;
template struct Call<double>;

}  // namespace rondel
