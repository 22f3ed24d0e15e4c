#include "backend/cpu/weight_gradients.h"

#include <algorithm>

#include "backend/cpu/gemm.h"
#include "base/arena.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

// Outputs are taken this many at a time, which gives whole cache lines of d_output, whole tiles, and a
// transpose that stays in L2.
constexpr int64_t kOutputBlock = 96;

// Sums rows in groups of 16. The terms of a bias gradient often cancel, and short sums lose less accuracy.
template <int Vectors, class Lanes>
RONDEL_INLINE void sum_rows(Matrix<const float> terms, int64_t rows, Lanes lanes, float* to) {
  constexpr int64_t group = 16;
  Vec total[Vectors];
  unrolled<Vectors>([&](auto v) RONDEL_LAMBDA { total[v] = Vec(0.0F); });
  for (int64_t first = 0; first < rows; first += group) {
    Vec sums[Vectors];
    unrolled<Vectors>([&](auto v) RONDEL_LAMBDA { sums[v] = Vec(0.0F); });
    for (int64_t row = first; row < std::min(first + group, rows); ++row) {
      unrolled<Vectors>([&](auto v)
                            RONDEL_LAMBDA { sums[v] = sums[v] + lanes.load(terms.row(row) + v * kLanes); });
    }
    unrolled<Vectors>([&](auto v) RONDEL_LAMBDA { total[v] = total[v] + sums[v]; });
  }
  unrolled<Vectors>([&](auto v) RONDEL_LAMBDA { total[v].store(to + v * kLanes); });
}

void add_to_biases(const RunGradient& run, Interval outputs, std::initializer_list<LinearGradient> maps) {
  for (int64_t first = 0; first < run.rows; first += kSumBlock) {
    const Matrix<const float> terms = run.d_output.from(first, outputs.begin);
    const int64_t rows = std::min(kSumBlock, run.rows - first);
    alignas(64) float sums[kOutputBlock];
    int64_t done = 0;
    for (constexpr int wide = 6; done + wide * kLanes <= outputs.size(); done += wide * kLanes) {
      sum_rows<wide>(terms.from(0, done), rows, AllLanes{}, sums + done);
    }
    for_each_vector(outputs.size() - done, [&](int64_t i, auto lanes) RONDEL_LAMBDA {
      sum_rows<1>(terms.from(0, done + i), rows, lanes, sums + done + i);
    });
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
    const Interval outputs = Interval{first, first + kOutputBlock}.below(run.outputs.end);
    if (wants_bias) add_to_biases(run, outputs, maps);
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
