// The bodies of the GPU's kernels. They are plain C++, so tests also run them on the host.
//
// A row kernel has `rows()` independent rows of up to `width` values, and a block of threads takes each. An
// element kernel has `count` independent elements.
#pragma once

#include <variant>

#include "backend/step_backward.h"
#include "backend/step_forward.h"
#include "math/sample_layout.h"

namespace rondel::cuda {

// One stage of a row kernel, for the first `rows` sequences.
template <class Work>
struct Stage {
  int64_t rows = 0;
  Work work = {};
};

// The largest of the three.
RONDEL_INLINE int64_t most(int64_t a, int64_t b, int64_t c) { return a > b && a > c ? a : b > c ? b : c; }

// All that a sequence does between two GEMMs: the end of one step, and the start of the next.
struct ForwardStep {
  struct Projected {
    Matrix<const float> y;
    Matrix<float> h;
  };

  RnnMode mode;
  int64_t width;  // of the gates
  LayerNorms<float> norms;
  const float* bias_ih;  // null if there is none, or a norm adds it
  const float* bias_hh;
  Stage<CellRows<float>> cell = {};
  Stage<Projected> projected = {};
  Stage<StepStart<float>> start = {};

  RONDEL_INLINE int64_t rows() const { return most(cell.rows, projected.rows, start.rows); }

  template <class Row>
  RONDEL_INLINE void apply(int64_t index) const {
    if (index < cell.rows) {
      CellRows<float> work = cell.work;
      if (work.norms != nullptr) work.norms = &norms;  // the copy that came to the GPU
      if (bias_ih != nullptr) {
        Row::for_each(width, [&](int64_t i, auto /*lanes*/) {
          work.input.row(index)[i] += bias_ih[i];
          work.recurrent.row(index)[i] += bias_hh[i];
        });
      }
      math::visit_cell(mode, [&]<class Cell>(Cell) { work.apply<Cell, Row>(index); });
    }
    if (index < projected.rows) {
      const Projected& work = projected.work;
      Row::for_each(work.h.stride,
                    [&](int64_t i, auto /*lanes*/) { work.h.row(index)[i] = work.y.row(index)[i]; });
    }
    if (index < start.rows) start.work.apply<Row>(index);
  }
};

// All that a sequence does between two GEMMs of the backward pass.
struct BackwardStep {
  RnnMode mode;
  int64_t width;
  LayerNorms<float> norms;
  Stage<StepStartGradient<float>> start = {};
  Stage<ProjectedGradient<float>> projected = {};
  Stage<CellGradientRows<float>> cell = {};

  RONDEL_INLINE int64_t rows() const { return most(cell.rows, projected.rows, start.rows); }

  template <class Row>
  RONDEL_INLINE void apply(int64_t index) const {
    if (index < start.rows) start.work.apply<Row>(index);
    if (index < projected.rows) projected.work.apply<Row>(index);
    if (index < cell.rows) {
      CellGradientRows<float> work = cell.work;
      if (work.norms != nullptr) work.norms = &norms;
      math::visit_cell(mode, [&]<class Cell>(Cell) { work.apply<Cell, Row>(index); });
    }
  }
};

// The element kernel of Backend::sample, from element `first` on.
struct SampleElements {
  int64_t count;
  int64_t first;
  math::SampleArgs sample;

  RONDEL_INLINE void apply(int64_t i) const {
    math::visit_any_rule(sample, [&](const auto& rule) { math::sample_element(sample, rule, first + i); });
  }
};

// The element kernel of Backend::gather, which moves values of type T.
template <class T>
struct GatherElements {
  int64_t count;
  int64_t width;
  const T* from;
  const int64_t* index;  // on the GPU
  T* to;

  RONDEL_INLINE void apply(int64_t i) const {
    const int64_t source = index[i / width];
    to[i] = source < 0 ? T(0) : from[source * width + i % width];
  }
};

// to += from, or to = 1 if there is no `from`.
struct AddElements {
  int64_t count;
  const float* from;
  float* to;

  RONDEL_INLINE void apply(int64_t i) const { to[i] = from == nullptr ? 1.0F : to[i] + from[i]; }
};

using RowKernel = std::variant<ForwardStep, BackwardStep>;
using ElementKernel =
    std::variant<SampleElements, GatherElements<uint8_t>, GatherElements<uint32_t>, AddElements>;

}  // namespace rondel::cuda
