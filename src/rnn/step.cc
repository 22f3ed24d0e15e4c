#include <algorithm>

#include "rnn/call.h"
#include "rnn/config.h"
#include "rnn/frozen.h"
#include "rondel/internal/rnn_step.h"

namespace rondel {
namespace {

void copy_or_clear(const float* from, int64_t count, float* to) {
  from == nullptr ? std::fill_n(to, count, 0.0F) : std::copy_n(from, count, to);
}

int64_t c_size_of(const Stack<float>& stack) { return layer_shape(stack.config, 0).c_size(); }

// Copies a state of `batch` sequences into one for all the stack's sequences, from `first` on.
void insert_state(const Stack<float>& stack, StateArrays<const float> part, int64_t batch,
                  StateArrays<float> whole, int64_t first) {
  const auto insert = [&](const float* from, float* to, int64_t width) {
    for (int64_t layer = 0; width > 0 && layer < stack.config.num_layers; ++layer) {
      copy_or_clear(Matrix<const float>{from, width}.from(layer * batch).data, batch * width,
                    to + (layer * stack.schedule.batch + first) * width);
    }
  };
  insert(part.h, whole.h, stack.config.state_size());
  insert(part.c, whole.c, c_size_of(stack));
}

// Lays out the working memory, and calls body(layout, workers) on the threads that the stack can use, after
// prepare(layout) on this one.
template <class Layout, class Prepare, class Body, class... Args>
void run_step(const Stack<float>& stack, const RunOptions& options, const Prepare& prepare, const Body& body,
              const Args&... args) {
  const Executor executor(kCpu, options, "");
  const int threads = executor.threads_for(useful_threads(stack.config, stack.schedule));
  const Workspace<float, Layout> work([&](int64_t nbytes) { return executor.scratch(nbytes); }, stack,
                                      threads, args...);
  prepare(work);
  executor.run(threads, [&](const WorkerContext& workers) { body(work, workers); });
}

struct ForwardStepLayout {
  float* y;
  StackForward<float> layers;

  ForwardStepLayout(const Stack<float>& stack, int threads, const ForwardStep& step, Arena<float>& arena)
      : y(step.y != nullptr ? step.y : arena.take(stack.output_count())),
        layers(stack, step.tape != nullptr, threads, arena) {}
};

void take_step(const Stack<float>& stack, const ForwardStep& step, const RunOptions& options) {
  run_step<ForwardStepLayout>(
      stack, options,
      [&](const auto& /*work*/) { insert_state(stack, step.state, step.batch, step.next, 0); },
      [&](const auto& work, const WorkerContext& workers) {
        work->layers.run(stack, {step.x, work->y, step.next.h, step.next.c, step.tape}, workers);
      },
      step);
}

// The gradients that are wanted of a backward pass.
struct StepGradients {
  float* dx = nullptr;
  StateArrays<float> d_state = {};
  std::span<float* const> d_weights = {};
};

// Several steps are joined into one step of a larger batch: given their tapes and the gradients of their
// results, they do not depend on each other.
struct BackwardStepLayout {
  float* x;  // these two are used only if there are several steps
  float* tape;
  float* dy;
  StateArrays<float> d_state;
  StackBackward<float> layers;

  BackwardStepLayout(const Stack<float>& stack, int threads, bool joins, const StepGradients& wanted,
                     Arena<float>& arena)
      : x(arena.take(joins ? stack.schedule.batch * stack.config.input_size : 0)),
        tape(arena.take(joins ? stack.tape_size() : 0)),
        dy(arena.take(stack.output_count())),
        d_state{wanted.d_state.h != nullptr ? wanted.d_state.h
                                            : arena.take(stack.state_rows() * stack.config.state_size()),
                wanted.d_state.c != nullptr ? wanted.d_state.c
                                            : arena.take(stack.state_rows() * c_size_of(stack))},
        layers(stack, wanted.dx != nullptr, threads, arena) {}
};

void differentiate_steps(const RnnConfig& config, WeightArrays weights, std::span<const BackwardStep> steps,
                         const StepGradients& wanted, const RunOptions& options) {
  int64_t rows = 0;
  for (const BackwardStep& step : steps) rows += step.batch;
  const auto units = weights_by_unit<const float>(config, weights);
  const auto d_units = weights_by_unit<float>(config, wanted.d_weights);
  const Stack<float> stack{config, cpu_backend(), units, {}, {1, rows}};
  const bool joins = steps.size() > 1;
  const int64_t y_size = config.output_size();
  const auto join = [&](const auto& work) {
    int64_t first = 0;
    for (const BackwardStep& step : steps) {
      copy_or_clear(step.dy, step.batch * y_size, work->dy + first * y_size);
      insert_state(stack, step.d_next, step.batch, work->d_state, first);
      if (joins) {
        std::copy_n(step.x, step.batch * config.input_size, work->x + first * config.input_size);
        stack.insert_tape(step.tape, step.batch, work->tape, first);
      }
      first += step.batch;
    }
  };
  const auto differentiate = [&](const auto& work, const WorkerContext& workers) {
    work->layers.run(stack,
                     {.x = joins ? work->x : steps[0].x,
                      .tape = joins ? work->tape : steps[0].tape,
                      .dy = {work->dy, y_size},
                      .dh = work->d_state.h,
                      .dc = work->d_state.c,
                      .wants_state = wanted.d_state.h != nullptr || wanted.d_state.c != nullptr,
                      .dx = wanted.dx,
                      .d_weights = d_units,
                      .dc_sequence = nullptr,
                      .variants = {}},
                     workers);
  };
  run_step<BackwardStepLayout>(stack, options, join, differentiate, joins, wanted);
}

}  // namespace

void step_forward(const RnnConfig& config, WeightArrays weights, const ForwardStep& step,
                  const RunOptions& options) {
  const auto units = weights_by_unit<const float>(config, weights);
  take_step({config, cpu_backend(), units, {}, {1, step.batch}}, step, options);
}

void step_forward(const FrozenRnn& rnn, const ForwardStep& step, const RunOptions& options) {
  take_step(FrozenRnn::Packed::of(rnn).stack({1, step.batch}), step, options);
}

void step_backward(const RnnConfig& config, WeightArrays weights, const BackwardStep& step, float* dx,
                   StateArrays<float> d_state, const RunOptions& options) {
  differentiate_steps(config, weights, {&step, 1}, {.dx = dx, .d_state = d_state}, options);
}

void weight_gradients_of_steps(const RnnConfig& config, WeightArrays weights,
                               std::span<const BackwardStep> steps, std::span<float* const> d_weights,
                               const RunOptions& options) {
  differentiate_steps(config, weights, steps, {.d_weights = d_weights}, options);
}

}  // namespace rondel
