// Standard cells through cuDNN's RNN API, one layer a call.
#include <tuple>

#include "backend/cuda/cudnn_plan.h"
#include "backend/cuda/launcher.h"
#include "backend/cuda/queue.h"
#include "base/arena.h"

namespace rondel::cuda {
namespace {

constexpr int64_t kFloat = sizeof(float);

// Takes a buffer in multiples of 256 bytes, which is more alignment than cuDNN asks of any buffer.
template <class T>
T* take_bytes(Arena<T>& arena, int64_t nbytes) {
  return arena.take(round_up(nbytes, 256) / kFloat);
}

// A state in cuDNN's layout, which leaves out the empty sequences.
template <class T>
struct State {
  T* h;
  T* c;  // null unless the cell has one

  State(const CudnnPlan& plan, Arena<T>& arena)
      : h(take_bytes(arena, plan.directions * plan.sequences * plan.shape.h_size() * kFloat)),
        c(plan.shape.c_size() > 0
              ? take_bytes(arena, plan.directions * plan.sequences * plan.shape.hidden * kFloat)
              : nullptr) {}

  // Copies this state to the layer's if `to_layer`, and from the layer's otherwise.
  void exchange(const CudnnPlan& plan, const WholeLayer<float>& layer, bool to_layer) const {
    for (const auto& [compact, whole, width] :
         {std::tuple(h, layer.h, plan.shape.h_size()), std::tuple(c, layer.c, plan.shape.c_size())}) {
      const bool all_live = plan.sequences == layer.schedule.batch;
      const int64_t count = (all_live ? plan.directions : 1) * plan.sequences * width;
      for (int part = 0; width > 0 && part < (all_live ? 1 : plan.directions); ++part) {
        float* const ours = compact + part * count;
        float* const theirs = whole + part * layer.schedule.batch * width;
        copy(to_layer ? ours : theirs, count * kFloat, to_layer ? theirs : ours);
      }
    }
  }
};

// cuDNN's backward pass needs the weights, the initial state and y again. The tape keeps copies, since the
// caller may have overwritten the last two.
template <class T>
struct Tape {
  T* weights;
  State<T> initial;
  T* y;
  T* reserve;

  Tape(const CudnnPlan& plan, int64_t y_bytes, size_t reserve_bytes, Arena<T>& arena)
      : weights(take_bytes(arena, static_cast<int64_t>(plan.weight_bytes))),
        initial(plan, arena),
        y(take_bytes(arena, y_bytes)),
        reserve(reserve_bytes == 0 ? nullptr : take_bytes(arena, static_cast<int64_t>(reserve_bytes))) {}
};

int64_t output_bytes(const CudnnPlan& plan, const Schedule& schedule) {
  return schedule.rows() * plan.directions * plan.shape.h_size() * kFloat;
}

// Calls lay_out(arena) once to count, and once more over scratch memory, which `block` then owns.
template <class LayOut>
auto in_scratch(std::shared_ptr<std::byte>& block, const LayOut& lay_out) {
  Arena<float> counter;
  lay_out(counter);
  block = scratch(counter.used * kFloat);
  Arena<float> arena{reinterpret_cast<float*>(block.get())};
  return lay_out(arena);
}

int64_t tape_size(const LayerShape& shape, const Schedule& schedule, int directions) {
  const CudnnPlan plan(shape, schedule, directions);
  Arena<float> counter;
  Tape<float>(plan, output_bytes(plan, schedule), plan.sizes(CUDNN_FWD_MODE_TRAINING).reserve, counter);
  return counter.used;
}

void forward(const WholeLayer<float>& layer, float* y, float* tape_block) {
  const CudnnPlan plan(layer.shape, layer.schedule, static_cast<int>(layer.weights.size()));
  const bool records = tape_block != nullptr;
  const cudnnForwardMode_t mode = records ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE;
  const CudnnPlan::Sizes sizes = plan.sizes(mode);
  const int64_t y_bytes = records ? output_bytes(plan, layer.schedule) : 0;
  std::shared_ptr<std::byte> block;
  const auto [work, final_state, tape] = in_scratch(block, [&](Arena<float>& arena) {
    Arena<float> kept{tape_block};
    return std::tuple{take_bytes(arena, static_cast<int64_t>(sizes.work)), State<float>(plan, arena),
                      Tape<float>(plan, y_bytes, sizes.reserve, records ? kept : arena)};
  });

  for (const CudnnPlan::Piece& piece : plan.pieces(tape.weights)) {
    copy(layer.weights[piece.direction].*piece.weight + piece.offset, piece.count * kFloat,
         tape.weights + piece.space_offset);
  }
  tape.initial.exchange(plan, layer, false);
  // Since version 8.9.1, cuDNN takes the lengths from the descriptor alone.
  RONDEL_CHECK(cudnnRNNForward, cudnn(), plan.rnn.get(), mode, nullptr, plan.x.get(), layer.x, plan.y.get(),
               y, plan.h.get(), tape.initial.h, final_state.h, plan.c.get(), tape.initial.c, final_state.c,
               plan.weight_bytes, tape.weights, sizes.work, work, sizes.reserve, tape.reserve);
  final_state.exchange(plan, layer, true);
  if (records) copy(y, y_bytes, tape.y);
}

struct BackwardScratch {
  float* work;
  float* reserve;  // a copy, since cuDNN changes it
  float* d_weights;
  float* zero_dy;
  float* unwanted_dx;
  State<float> d_final;
  State<float> d_initial;
};

void backward(const WholeLayer<float>& layer, const float* tape_block, const float* dy, float* dx,
              std::span<const LayerWeights<float>> d_weights) {
  const CudnnPlan plan(layer.shape, layer.schedule, static_cast<int>(layer.weights.size()));
  const CudnnPlan::Sizes sizes = plan.sizes(CUDNN_FWD_MODE_TRAINING);
  const int64_t y_bytes = output_bytes(plan, layer.schedule);
  const auto weight_bytes = static_cast<int64_t>(plan.weight_bytes);
  Arena<const float> kept{tape_block};
  const Tape<const float> tape(plan, y_bytes, sizes.reserve, kept);
  std::shared_ptr<std::byte> block;
  const BackwardScratch own = in_scratch(block, [&](Arena<float>& arena) {
    return BackwardScratch{
        take_bytes(arena, static_cast<int64_t>(sizes.work)),
        take_bytes(arena, static_cast<int64_t>(sizes.reserve)),
        take_bytes(arena, weight_bytes),
        take_bytes(arena, dy == nullptr ? y_bytes : 0),
        take_bytes(arena, dx == nullptr ? layer.schedule.rows() * layer.shape.input * kFloat : 0),
        {plan, arena},
        {plan, arena}};
  });

  copy(tape.reserve, static_cast<int64_t>(sizes.reserve), own.reserve);
  if (dy == nullptr) clear(y_bytes, own.zero_dy);
  own.d_final.exchange(plan, layer, false);
  RONDEL_CHECK(cudnnRNNBackwardData_v8, cudnn(), plan.rnn.get(), nullptr, plan.y.get(), tape.y,
               dy == nullptr ? own.zero_dy : dy, plan.x.get(), dx == nullptr ? own.unwanted_dx : dx,
               plan.h.get(), tape.initial.h, own.d_final.h, own.d_initial.h, plan.c.get(), tape.initial.c,
               own.d_final.c, own.d_initial.c, plan.weight_bytes, tape.weights, sizes.work, own.work,
               sizes.reserve, own.reserve);
  own.d_initial.exchange(plan, layer, true);

  std::vector<CudnnPlan::Piece> wanted = plan.pieces(own.d_weights);
  std::erase_if(wanted, [&](const CudnnPlan::Piece& piece) {
    return d_weights[piece.direction].*piece.gradient == nullptr;
  });
  if (wanted.empty()) return;
  clear(weight_bytes, own.d_weights);  // adding is the only mode that cuDNN has
  RONDEL_CHECK(cudnnRNNBackwardWeights_v8, cudnn(), plan.rnn.get(), CUDNN_WGRAD_MODE_ADD, nullptr,
               plan.x.get(), layer.x, plan.h.get(), tape.initial.h, plan.y.get(), tape.y, plan.weight_bytes,
               own.d_weights, sizes.work, own.work, sizes.reserve, own.reserve);
  for (const CudnnPlan::Piece& piece : wanted) {
    copy(own.d_weights + piece.space_offset, piece.count * kFloat,
         d_weights[piece.direction].*piece.gradient + piece.offset);
  }
}

}  // namespace

constinit const LayerLibrary<float> kCudnnLayers{
    .max_steps = 0xFFFF, .tape_size = tape_size, .forward = forward, .backward = backward};

}  // namespace rondel::cuda
