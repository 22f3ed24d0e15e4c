#include "rondel/io.h"
#include "support/cases.h"
#include "support/files.h"

namespace rondel::testing {
namespace {

NamedTensors state_dict(const Rnn& rnn, const std::string& prefix) {
  NamedTensors tensors;
  for (const RnnWeightInfo& info : weight_infos(rnn.config()))
    tensors[prefix + info.name] = rnn.weight(info.name);
  return tensors;
}

TEST(StateDict, GivesBackAnyLayerOverTheMappedFile) {
  const TemporaryFolder folder;
  for (uint32_t seed = 0; seed < 32; ++seed) {
    const Case test = random_variant_case(seed * 3);
    const RnnConfig& config = test.rnn.config();
    save_safetensors(folder.path / "model", {state_dict(test.rnn, "encoder.rnn.")});
    const Rnn loaded = rnn_from_state_dict(
        load_safetensors(folder.path / "model", {.copy = false}).tensors,
        seed % 2 == 0 ? "encoder.rnn" : "encoder.rnn.",
        {config.mode == RnnMode::RNN_RELU, config.batch_first, config.dropout, config.recurrent_dropout});
    EXPECT_NE(to_string(loaded.weights().back().storage()).find("mapped"), std::string::npos);
    EXPECT_TRUE(same_bits(run({loaded, test.input, test.upstream}), run(test))) << describe(test);
  }
}

TEST(StateDict, NamesWhatIsMissingOrLeftOver) {
  const NamedTensors whole = state_dict(Rnn({RnnMode::GRU, 3, 4, 2}), "rnn.");
  const auto error_with = [&](const std::string& name, const Tensor& tensor) {
    NamedTensors tensors = whole;
    tensors[name] = tensor;
    if (!tensor.defined()) tensors.erase(name);
    return error_of([&] { rnn_from_state_dict(tensors, "rnn"); });
  };
  EXPECT_EQ(error_of([&] { rnn_from_state_dict(whole, "gru"); }),
            "no layer has the prefix \"gru\"; the state dict has \"rnn.\"");
  EXPECT_EQ(error_with("rnn.bias_hh_l1", {}), "the state dict has no \"rnn.bias_hh_l1\"");
  EXPECT_EQ(error_with("rnn.weight_ih_l1", {}),
            "\"rnn.weight_hh_l1\" does not belong to the layer that the other weights describe");
  EXPECT_EQ(error_with("rnn.weight_hh_l0", Tensor::zeros({8, 4})),
            "\"rnn.weight_hh_l0\" has shape [8, 4], expected 1, 3 or 4 gates of 4 rows");
  EXPECT_EQ(error_with("rnn.bias_ih_l0", Tensor::zeros({12}, DType::int8)),
            "\"rnn.bias_ih_l0\" is int8 of shape [12], expected floats of shape [12]");
}

}  // namespace
}  // namespace rondel::testing
