#include "backend/cpu/weight_gradients.h"

#include <algorithm>

#include "backend/cpu/product.h"
#include "base/arena.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

// Outputs at a time: whole cache lines of d_output, whole tiles, and a transpose that stays in L2.
constexpr int64_t kOutputBlock = 96;

void add_rows(const RunGradient& run, Range outputs, std::initializer_list<LinearGradient> maps) {
  for (int64_t first = 0; first < run.rows; first += kSumBlock) {
    alignas(64) float sums[kOutputBlock] = {};
    for (int64_t row = first; row < std::min(first + kSumBlock, run.rows); ++row) {
      const float* const terms = run.d_output.row(row) + outputs.begin;
      for_each_vector(outputs.size(), [&](int64_t i, auto lanes) RONDEL_LAMBDA {
        (Vec::load(sums + i) + lanes.load(terms + i)).store(sums + i);
      });
    }
    const bool starts = run.first_run && first == 0;
    for (const LinearGradient& map : maps) {
      if (map.bias == nullptr) continue;
      float* const bias = map.bias + outputs.begin;
      for (int64_t i = 0; i < outputs.size(); ++i) bias[i] = starts ? sums[i] : bias[i] + sums[i];
    }
  }
}

}  // namespace

int64_t run_gradient_scratch(int64_t rows) {
  Arena<float> counter;
  counter.take_padded(kOutputBlock, rows);
  return counter.used;
}

void add_weight_gradients(const RunGradient& run, std::initializer_list<LinearGradient> maps) {
  bool wants_weight = false;
  bool wants_bias = false;
  for (const LinearGradient& map : maps) {
    wants_weight = wants_weight || map.weight != nullptr;
    wants_bias = wants_bias || map.bias != nullptr;
  }
  const Matrix<float> transposed = Arena<float>{run.scratch}.take_padded(kOutputBlock, run.rows);
  for (int64_t first = run.outputs.begin; first < run.outputs.end; first += kOutputBlock) {
    const Range outputs = Range{first, first + kOutputBlock}.below(run.outputs.end);
    if (wants_bias) add_rows(run, outputs, maps);
    if (wants_weight) transpose(run.d_output.from(0, first), run.rows, outputs.size(), transposed);
    for (const LinearGradient& map : maps) {
      if (map.weight == nullptr) continue;
      const Matrix<float> out = Matrix<float>{map.weight, map.input.columns}.from(first);
      multiply({outputs.size(), transposed, map.input, out, run.first_run ? Matrix<float>{} : out},
               {0, map.input.columns});
    }
  }
}

}  // namespace rondel::cpu::RONDEL_ISA
