#include "backend/cuda/cudnn_plan.h"

#include <limits>

#include "backend/cuda/queue.h"

namespace rondel::cuda {
namespace {

template <class Owner, class Create>
void create(Owner& owner, Create function) {
  typename Owner::pointer made = nullptr;
  check(function(&made), "creating a descriptor");
  owner.reset(made);
}

int checked_int(int64_t size) {
  if (size > std::numeric_limits<int>::max()) fail("cuda: a size of ", size, " is too large for cuDNN");
  return static_cast<int>(size);
}

// The persistent kernel keeps the recurrent weights in registers. It needs both biases, and these sizes are
// the limits of its backward pass.
cudnnRNNAlgo_t algorithm_for(const LayerShape& shape, bool ragged) {
  const bool fits =
      shape.bias && shape.projection == 0 && !ragged && shape.hidden <= (shape.cell.gates == 1 ? 256 : 128);
  return fits ? CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H : CUDNN_RNN_ALGO_STANDARD;
}

static_assert(int{CUDNN_RNN_RELU} == static_cast<int>(RnnMode::RNN_RELU) &&
              int{CUDNN_RNN_TANH} == static_cast<int>(RnnMode::RNN_TANH) &&
              int{CUDNN_LSTM} == static_cast<int>(RnnMode::LSTM) &&
              int{CUDNN_GRU} == static_cast<int>(RnnMode::GRU));

}  // namespace

CudnnPlan::CudnnPlan(const LayerShape& layer, const Schedule& schedule, int direction_count)
    : shape(layer), directions(direction_count), sequences(schedule.live(0)) {
  std::vector<int> lengths(checked_int(sequences));
  for (int64_t step = schedule.steps - 1, done = 0; step >= 0; --step) {
    for (; done < schedule.live(step); ++done) lengths[done] = checked_int(step + 1);
  }
  const bool ragged = lengths.back() != lengths.front();

  create(no_dropout, cudnnCreateDropoutDescriptor);
  RONDEL_CHECK(cudnnSetDropoutDescriptor, no_dropout.get(), cudnn(), 0.0F, nullptr, 0, 0);
  create(rnn, cudnnCreateRNNDescriptor);
  // The default math allows TF32; FMA math does not.
  const bool tf32 = current_queue().precision == Precision::tf32;
  RONDEL_CHECK(cudnnSetRNNDescriptor_v8, rnn.get(), algorithm_for(shape, ragged),
               static_cast<cudnnRNNMode_t>(shape.mode),
               shape.bias ? CUDNN_RNN_DOUBLE_BIAS : CUDNN_RNN_NO_BIAS,
               directions == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT,
               CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH,
               checked_int(shape.input), checked_int(shape.hidden), checked_int(shape.h_size()), 1,
               no_dropout.get(), ragged ? CUDNN_RNN_PADDED_IO_DISABLED : CUDNN_RNN_PADDED_IO_ENABLED);
  RONDEL_CHECK(cudnnGetRNNWeightSpaceSize, cudnn(), rnn.get(), &weight_bytes);

  const auto describe_rows = [&](auto& descriptor, int64_t width) {
    create(descriptor, cudnnCreateRNNDataDescriptor);
    RONDEL_CHECK(cudnnSetRNNDataDescriptor, descriptor.get(), CUDNN_DATA_FLOAT,
                 ragged ? CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED : CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED,
                 lengths.front(), checked_int(sequences), checked_int(width), lengths.data(), nullptr);
  };
  describe_rows(x, shape.input);
  describe_rows(y, directions * shape.h_size());

  const auto describe_state = [&](auto& descriptor, int64_t width) {
    create(descriptor, cudnnCreateTensorDescriptor);
    const int sizes[]{directions, checked_int(sequences), checked_int(width)};
    const int strides[]{checked_int(sequences * width), checked_int(width), 1};
    RONDEL_CHECK(cudnnSetTensorNdDescriptor, descriptor.get(), CUDNN_DATA_FLOAT, 3, sizes, strides);
  };
  describe_state(h, shape.h_size());
  describe_state(c, shape.hidden);
}

CudnnPlan::Sizes CudnnPlan::sizes(cudnnForwardMode_t mode) const {
  Sizes result;
  RONDEL_CHECK(cudnnGetRNNTempSpaceSizes, cudnn(), rnn.get(), mode, x.get(), &result.work, &result.reserve);
  return result;
}

// cuDNN numbers a layer's matrices by gate, in PyTorch's order: the input's, the recurrent ones, then the
// projection.
std::vector<CudnnPlan::Piece> CudnnPlan::pieces(const float* space) const {
  using Gradients = LayerWeights<float>;
  using Weights = LayerWeights<const float>;
  const int gates = shape.cell.gates;
  decltype(h) matrix;
  decltype(h) bias;
  create(matrix, cudnnCreateTensorDescriptor);
  create(bias, cudnnCreateTensorDescriptor);

  std::vector<Piece> found;
  const auto add = [&](Piece piece, int first_id, int count, bool is_bias) {
    for (int id = first_id; id < first_id + count; ++id, piece.offset += piece.count) {
      void* addresses[2] = {};
      RONDEL_CHECK(cudnnGetRNNWeightParams, cudnn(), rnn.get(), piece.direction, weight_bytes, space, id,
                   matrix.get(), &addresses[0], bias.get(), &addresses[1]);
      piece.space_offset = static_cast<const float*>(addresses[is_bias ? 1 : 0]) - space;
      if (id > first_id && found.back().space_offset + found.back().count == piece.space_offset) {
        found.back().count += piece.count;
      } else {
        found.push_back(piece);
      }
    }
  };
  for (int direction = 0; direction < directions; ++direction) {
    add({direction, &Gradients::ih, &Weights::ih, 0, 0, shape.hidden * shape.input}, 0, gates, false);
    add({direction, &Gradients::hh, &Weights::hh, 0, 0, shape.hidden * shape.h_size()}, gates, gates, false);
    add({direction, &Gradients::bias_ih, &Weights::bias_ih, 0, 0, shape.hidden}, 0, shape.bias ? gates : 0,
        true);
    add({direction, &Gradients::bias_hh, &Weights::bias_hh, 0, 0, shape.hidden}, gates,
        shape.bias ? gates : 0, true);
    add({direction, &Gradients::hr, &Weights::hr, 0, 0, shape.projection * shape.hidden}, 2 * gates,
        shape.projection > 0 ? 1 : 0, false);
  }
  return found;
}

}  // namespace rondel::cuda
