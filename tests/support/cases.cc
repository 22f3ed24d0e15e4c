#include "support/cases.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "backend/backend.h"
#include "base/fail.h"

namespace rondel::cpu::portable16 {
extern const Backend<float> kBackend;
}

namespace rondel::testing {

Tensor Random::tensor(Shape shape) {
  Tensor result = Tensor::empty(std::move(shape));
  for (float& value : result.values()) value = static_cast<float>(engine_() >> 8U) * 0x1p-23F - 1.0F;
  return result;
}

Case make_case(const RnnConfig& config, int64_t steps, int64_t batch, bool ragged, uint32_t seed) {
  Random random(seed);
  const int64_t units = config.num_layers * config.directions();
  const auto sequences = [&](int64_t features) {
    return random.tensor(config.batch_first ? Shape{batch, steps, features} : Shape{steps, batch, features});
  };
  const auto h = [&] { return random.tensor({units, batch, config.state_size()}); };
  const auto c = [&] {
    return config.mode == RnnMode::LSTM ? random.tensor({units, batch, config.hidden_size}) : Tensor();
  };
  Case test{Rnn(config, seed),
            {.x = sequences(config.input_size), .h = h(), .c = c(), .training = true, .random = {seed, 8}},
            {sequences(config.output_size()), h(), c()}};
  if (ragged) {
    for (int64_t& length : test.input.lengths.emplace(batch)) length = random.between(0, steps);
  }
  return test;
}

Case random_case(uint32_t seed) {
  Random random(seed);
  RnnConfig config{.mode = kModes[seed % 4],
                   .input_size = random.between(1, random.one_in(8) ? 300 : 20),
                   .hidden_size = random.between(1, random.one_in(4) ? 70 : 20),
                   .num_layers = random.between(1, 3),
                   .bias = !random.one_in(4),
                   .batch_first = random.one_in(3),
                   .dropout = random.one_in(3) ? 0.3 : 0.0,
                   .bidirectional = random.one_in(3)};
  if (config.mode == RnnMode::LSTM && random.one_in(2))
    config.proj_size = random.between(0, config.hidden_size - 1);
  const int64_t steps = random.between(1, 9);
  const int64_t batch = random.between(1, random.one_in(8) ? 80 : 13);
  return make_case(config, steps, batch, random.one_in(2), seed);
}

std::vector<Case> threaded_cases() {
  return {
      // Columns, at batch 1 and with a projection.
      make_case({.mode = RnnMode::LSTM, .input_size = 5, .hidden_size = 117}, 70, 1),
      make_case({.mode = RnnMode::LSTM, .input_size = 9, .hidden_size = 230, .proj_size = 101}, 8, 5, true),
      // Units, over several runs and in both directions.
      make_case({.mode = RnnMode::LSTM, .input_size = 5, .hidden_size = 224, .num_layers = 2}, 40, 1),
      make_case({.mode = RnnMode::GRU, .input_size = 4, .hidden_size = 192, .bidirectional = true}, 14, 3),
      // Rows: a few each with the input product hoisted, then many each, over several runs.
      make_case({.mode = RnnMode::GRU, .input_size = 19, .hidden_size = 45, .batch_first = true}, 90, 7),
      make_case({.mode = RnnMode::GRU, .input_size = 7, .hidden_size = 21, .num_layers = 2, .dropout = 0.2},
                13, 171, true),
      make_case({.mode = RnnMode::LSTM, .input_size = 3, .hidden_size = 37, .proj_size = 20}, 17, 90, true),
      // Directions, which then divide further.
      make_case({.mode = RnnMode::RNN_TANH,
                 .input_size = 33,
                 .hidden_size = 50,
                 .num_layers = 3,
                 .dropout = 0.5,
                 .bidirectional = true},
                21, 14, true),
      make_case({.mode = RnnMode::RNN_RELU, .input_size = 3, .hidden_size = 321, .bidirectional = true}, 9,
                3),
      // One step, which packs weights as it goes.
      make_case({.mode = RnnMode::GRU, .input_size = 270, .hidden_size = 130}, 1, 23),
      // And one with so few rows that its gradient packs none.
      make_case({.mode = RnnMode::GRU, .input_size = 701, .hidden_size = 131}, 1, 7),
      // Rows that all last, so that threads need not meet between runs.
      make_case({.mode = RnnMode::LSTM, .input_size = 6, .hidden_size = 33, .num_layers = 2}, 9, 120),
  };
}

Case with_variants(const Case& test, uint32_t choice) {
  RnnConfig config = test.rnn.config();
  Random random(choice);
  config.layer_norm = (choice & 1U) != 0;
  config.recurrent_dropout = (choice & 2U) != 0 ? 0.25 : 0.0;
  Case result{Rnn(config, choice), test.input, test.upstream};
  for (const RnnWeightInfo& info : weight_infos(config)) {
    if (!info.name.starts_with("gain") && !info.name.starts_with("shift_c")) continue;
    // Small gains, or rounding errors would grow from step to step.
    for (float& value : result.rnn.weight(info.name).values())
      value = 0.1F * static_cast<float>(random.between(2, 6));
  }
  Shape shape = test.input.x.shape();
  if ((choice & 4U) != 0) {
    result.input.resets = Tensor::empty({shape[0], shape[1]}, DType::bool_);
    for (bool& reset : result.input.resets.values<bool>()) reset = random.one_in(4);
  }
  if ((choice & 8U) != 0 && config.mode == RnnMode::LSTM) {
    shape.back() = config.directions() * config.hidden_size;
    result.input.return_c_sequence = true;
    result.upstream.c_sequence = random.tensor(shape);
  }
  return result;
}

Case random_variant_case(uint32_t seed) {
  const Case test = random_case(seed);
  // A norm over a few values is ill-conditioned wherever they are close.
  const uint32_t allowed = test.rnn.config().hidden_size < 6 ? ~1U : ~0U;
  return with_variants(test, (seed / 4 % 15 + 1) & allowed);
}

std::vector<Case> threaded_variant_cases() {
  std::vector<Case> cases = threaded_cases();
  const Case by_units = with_variants(cases[2], 8);
  for (Case& test : cases) test = with_variants(test, 15);
  cases.push_back(by_units);
  return cases;
}

std::string describe(const Case& test) {
  const RnnConfig& config = test.rnn.config();
  std::ostringstream text;
  text << to_string(config.mode) << " hidden " << config.hidden_size << " layers " << config.num_layers
       << " directions " << config.directions() << " projection " << config.proj_size << " dropout "
       << config.dropout << " x " << bracketed(test.input.x.shape()) << (test.input.lengths ? " ragged" : "")
       << (config.layer_norm ? " normed" : "") << (config.recurrent_dropout > 0 ? " masked" : "")
       << (test.input.resets.defined() ? " resets" : "");
  return text.str();
}

Tensor to_float64(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  Tensor result = Tensor::empty(tensor.shape(), DType::float64);
  std::ranges::copy(tensor.values(), result.data<double>());
  return result;
}

namespace {

Case convert(const Case& test, const std::function<Tensor(const Tensor&)>& change) {
  std::vector<Tensor> weights;
  for (const Tensor& weight : test.rnn.weights()) weights.push_back(change(weight));
  Case result{Rnn(test.rnn.config(), weights), test.input, test.upstream};
  for (Tensor* tensor : {&result.input.x, &result.input.h, &result.input.c, &result.upstream.y,
                         &result.upstream.h, &result.upstream.c, &result.upstream.c_sequence}) {
    *tensor = change(*tensor);
  }
  return result;
}

}  // namespace

Case to_float64(const Case& test) {
  return convert(test, [](const Tensor& tensor) { return to_float64(tensor); });
}

Case to_device(const Case& test, Device device) {
  Case result = convert(test, [&](const Tensor& tensor) { return tensor.to(device); });
  result.input.resets = test.input.resets.to(device);
  return result;
}

Results run(const Case& test, int threads) { return run(test, RunOptions{threads}); }

Results run(const Case& test, const RunOptions& options) {
  const RnnOutput output = test.rnn.forward(test.input, options);
  const RnnGradients gradients = test.rnn.backward(test.input, output.tape, test.upstream, options);
  Results results{output.y, output.h, output.c, gradients.x, gradients.h, gradients.c};
  results.insert(results.end(), gradients.weights.begin(), gradients.weights.end());
  if (test.input.return_c_sequence) results.push_back(output.c_sequence);
  for (Tensor& result : results) result = result.to(kCpu, {options.stream});
  return results;
}

void expect_agreement(const Case& test, const Results& ours, double tolerance) {
  const Results exact = run(to_float64(test));
  ASSERT_EQ(ours.size(), exact.size());
  for (size_t i = 0; i < exact.size(); ++i) {
    EXPECT_LT(relative_error(ours[i], exact[i]), tolerance) << describe(test) << ", tensor " << i;
  }
}

void for_each_isa(const std::function<void()>& body) {
  const Backend<float>& original = cpu_backend();
  std::vector<const Backend<float>*> backends(cpu_backends().begin(), cpu_backends().end());
#ifdef RONDEL_TEST_PORTABLE16
  backends.push_back(&cpu::portable16::kBackend);
#endif
  for (const Backend<float>* backend : backends) {
    SCOPED_TRACE(backend->name);
    use_cpu_backend(*backend);
    body();
  }
  use_cpu_backend(original);
}

::testing::AssertionResult same_bits(const Tensor& a, const Tensor& b) {
  if (a.defined() != b.defined() || a.shape() != b.shape()) {
    return ::testing::AssertionFailure()
           << "shapes " << bracketed(a.shape()) << " and " << bracketed(b.shape());
  }
  const std::byte* const bytes = a.raw_data();
  const int64_t equal = std::mismatch(bytes, bytes + a.nbytes(), b.raw_data()).first - bytes;
  if (equal == a.nbytes()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "element " << equal / item_size(a.dtype()) << " differs";
}

::testing::AssertionResult same_bits(const Results& a, const Results& b) {
  if (a.size() != b.size()) return ::testing::AssertionFailure() << "different numbers of tensors";
  for (size_t i = 0; i < a.size(); ++i) {
    if (auto result = same_bits(a[i], b[i]); !result) return result << " in tensor " << i;
  }
  return ::testing::AssertionSuccess();
}

double relative_error(const Tensor& ours, const Tensor& exact) {
  double distance = 0;
  double norm = 0;
  for (int64_t i = 0; i < exact.numel(); ++i) {
    distance += std::pow(ours.data()[i] - exact.data<double>()[i], 2);
    norm += std::pow(exact.data<double>()[i], 2);
  }
  return distance == 0 ? 0 : std::sqrt(distance / norm);
}

Tensor slice(const Tensor& tensor, int axis, int64_t begin, int64_t end) {
  if (!tensor.defined()) return {};
  Shape shape = tensor.shape();
  const int64_t outer = axis == 0 ? 1 : shape[0];
  const int64_t inner = axis == 0 ? shape[1] * shape[2] : shape[2];
  const int64_t size = std::exchange(shape[axis], end - begin);
  Tensor result = Tensor::empty(shape);
  for (int64_t i = 0; i < outer; ++i) {
    std::copy_n(tensor.data() + (i * size + begin) * inner, (end - begin) * inner,
                result.data() + i * (end - begin) * inner);
  }
  return result;
}

std::string error_of(const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace rondel::testing
