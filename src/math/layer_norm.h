// Layer norm over one row: y = (x - mean) / sqrt(variance + 1e-5) * gain + bias, with the biased variance.
#pragma once

#include "math/pointwise.h"
#include "math/row.h"

namespace rondel::math {

template <class T>
struct LayerNorm {
  int64_t size;
  const T* gain;
  const T* bias;  // may be null

  template <class V, class Lanes>
  RONDEL_INLINE V affine(V standard, Lanes lanes, int64_t i) const {
    return mul_add(standard, lanes.load(gain + i), load_if<V>(bias != nullptr, lanes, bias, i));
  }

  // `y` may be `x`. If `standard` is not null, it receives the values before gain and bias, and `scale`
  // receives the inverse standard deviation. Those are all that `backward` needs.
  template <class Row>
  RONDEL_INLINE void forward(const T* x, T* y, T* standard, T* scale) const {
    using V = typename Row::Value;
    const auto count = static_cast<T>(size);
    const V mean(Row::sum(size, [&](int64_t i, auto lanes) RONDEL_LAMBDA { return lanes.load(x + i); }) /
                 count);
    const T squares = Row::sum(size, [&](int64_t i, auto lanes) RONDEL_LAMBDA {
      const V deviation = lanes.load(x + i) - mean;
      return deviation * deviation;
    });
    const T factor = 1 / square_root(squares / count + T(1e-5));
    Row::for_each(size, [&](int64_t i, auto lanes) RONDEL_LAMBDA {
      const V value = (lanes.load(x + i) - mean) * V(factor);
      lanes.store(affine(value, lanes, i), y + i);
      if (standard == nullptr) return;
      lanes.store(value, standard + i);
      if (i == 0) *scale = factor;
    });
  }

  // `gain_terms` receives this row's part of the gain's gradient; its part of the bias's gradient is `dy`
  // itself. With `adds`, the result is added to `dx`.
  template <class Row>
  RONDEL_INLINE void backward(const T* standard, T scale, const T* dy, T* gain_terms, T* dx,
                              bool adds) const {
    using V = typename Row::Value;
    const auto count = static_cast<T>(size);
    const auto d_standard = [&](int64_t i, auto lanes)
                                RONDEL_LAMBDA { return lanes.load(dy + i) * lanes.load(gain + i); };
    const V mean(Row::sum(size, d_standard) / count);
    const V slope(Row::sum(size,
                           [&](int64_t i, auto lanes)
                               RONDEL_LAMBDA { return d_standard(i, lanes) * lanes.load(standard + i); }) /
                  count);
    Row::for_each(size, [&](int64_t i, auto lanes) RONDEL_LAMBDA {
      const V value = lanes.load(standard + i);
      const V centred = mul_add(-value, slope, d_standard(i, lanes) - mean);
      lanes.store(flush_tiny(mul_add(centred, V(scale), load_if<V>(adds, lanes, dx, i))), dx + i);
      lanes.store(lanes.load(dy + i) * value, gain_terms + i);
    });
  }
};

}  // namespace rondel::math
