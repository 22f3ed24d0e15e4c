#include "cuda/devices.h"
#include "rondel/rnn_stream.h"

namespace rondel::testing {
namespace {

RONDEL_CUDA_SUITE(CudaLayers);

// cuDNN's activations are approximations, whose errors are absolute rather than relative.
constexpr double kCudnnTolerance = 1e-4;

TEST_P(CudaLayers, StandardCellsMatchTheReference) {
  for (uint32_t seed = 0; seed < 80; ++seed) {
    const Case test = random_case(seed);
    EXPECT_NO_THROW(expect_agreement(test, run(to_device(test, kCuda)), on_gpu() ? kCudnnTolerance : 1e-5))
        << describe(test);
  }
}

TEST_P(CudaLayers, VariantsMatchTheReference) {
  for (uint32_t seed = 0; seed < 120; ++seed) {
    const Case test = random_variant_case(seed);
    expect_agreement(test, run(to_device(test, kCuda)));
  }
}

TEST_P(CudaLayers, LargerLayersMatchTheReference) {
  for (const Case& test : threaded_cases())
    expect_agreement(test, run(to_device(test, kCuda)), on_gpu() ? kCudnnTolerance : 1e-5);
  for (const Case& test : threaded_variant_cases()) expect_agreement(test, run(to_device(test, kCuda)));
}

TEST_P(CudaLayers, DrawTheMasksOfTheCpu) {
  const Case test = with_variants(make_case({RnnMode::GRU, 3, 11, 3, true, true, 0.3, true}, 6, 5, true), 2);
  const Case moved = to_device(test, kCuda);
  const RnnDropoutMasks expected = test.rnn.dropout_masks(test.input);
  const RnnDropoutMasks masks = moved.rnn.dropout_masks(moved.input);
  EXPECT_TRUE(same_bits(masks.recurrent.to(kCpu), expected.recurrent));
  for (int layer = 0; layer < 2; ++layer)
    EXPECT_TRUE(same_bits(masks.between_layers[layer].to(kCpu), expected.between_layers[layer]));
  EXPECT_EQ(moved.rnn.forward(moved.input).random, test.rnn.forward(test.input).random);
}

TEST_P(CudaLayers, LeaveOutWhatIsNotGivenOrWanted) {
  for (const uint32_t choice : {0, 15}) {
    Case test =
        with_variants(make_case({RnnMode::LSTM, 3, 9, 2, true, false, 0.0, true, 4}, 5, 4, true), choice);
    test.input.h = test.input.c = test.upstream.y = test.upstream.c = {};
    const Case moved = to_device(test, kCuda);
    const Results all = run(moved);
    expect_agreement(test, all, kCudnnTolerance);

    // Twice from one tape.
    const RnnTape tape = moved.rnn.forward(moved.input).tape;
    for (const size_t wanted : {0, 1}) {
      RnnGradients one{.weights = std::vector<Tensor>(test.rnn.weights().size())};
      one.weights[wanted] = Tensor::zeros(all[6 + wanted].shape(), DType::float32, kCuda);
      moved.rnn.backward_into(moved.input, tape, moved.upstream, one);
      EXPECT_LT(relative_error(one.weights[wanted].to(kCpu), to_float64(all[6 + wanted])), 1e-6);
    }
  }
}

TEST_P(CudaLayers, InferWithoutATape) {
  for (uint32_t seed = 0; seed < 24; ++seed) {
    Case test = seed < 12 ? random_case(seed) : random_variant_case(seed * 5);
    test.input.training = false;
    const Case moved = to_device(test, kCuda);
    const Case exact = to_float64(test);
    EXPECT_LT(relative_error(moved.rnn.forward(moved.input).y.to(kCpu), exact.rnn.forward(exact.input).y),
              kCudnnTolerance)
        << describe(test);
  }
}

TEST_P(CudaLayers, TakeEmptyBatchesAndKeepTheState) {
  for (const auto& [steps, batch] : {std::pair{0, 3}, {4, 0}}) {
    const Case test = make_case({RnnMode::LSTM, 3, 9, 2}, steps, batch);
    EXPECT_TRUE(same_bits(run(to_device(test, kCuda)), run(test)));
  }
}

TEST_P(CudaLayers, UseTf32OnlyWhenItIsChosen) {
  const Case plain = make_case({RnnMode::LSTM, 256, 256}, 3, 32);
  EXPECT_EQ(error_of([&] { run(plain, {.precision = Precision::tf32}); }),
            "precision is tf32, which needs a GPU; on the cpu it is one of: ieee, fp16, bf16, int8");
  if (!on_gpu()) return;
  const Case narrow = make_case({RnnMode::LSTM, 256, 64}, 3, 32);  // which cuDNN has another kernel for
  expect_agreement(narrow, run(to_device(narrow, kCuda)), 3e-5);
  for (const Case& test : {plain, with_variants(plain, 4)}) {
    const Tensor exact = run(to_float64(test))[3];
    EXPECT_LT(relative_error(run(to_device(test, kCuda))[3], exact), 3e-5);
    const double error =
        relative_error(run(to_device(test, kCuda), {.precision = Precision::tf32})[3], exact);
    EXPECT_LT(error, 3e-3);  // it may be exact too: cuDNN and cuBLAS only allow TF32, and do not promise it
  }
}

TEST_P(CudaLayers, RefuseMixedDevices) {
  const Case test = make_case({RnnMode::GRU, 3, 9}, 2, 2);
  const Rnn moved = test.rnn.to(kCuda);
  EXPECT_EQ(error_of([&] { moved.forward(test.input); }), "GRU: x is on cpu, expected cuda:0");
  EXPECT_EQ(error_of([&] { FrozenRnn{moved}; }), "GRU: the weights are on cuda:0, freezing expects cpu");
  EXPECT_EQ(error_of([&] { to_float64(test).rnn.to(kCuda); }),
            "GRU: the weights are float64 on cuda:0, expected float32 on cpu or cuda, or float64 on cpu");
}

}  // namespace
}  // namespace rondel::testing
