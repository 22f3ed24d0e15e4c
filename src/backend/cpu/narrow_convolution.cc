// Convolutions of few channels, with time along the vector lanes, which are then full on any instruction set.
// The elementwise functions that follow run on each tile while it is still in registers.
#include "backend/cpu/graph_kernels.h"
#include "backend/cpu/tile.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

constexpr int kTimeVectors = !kNativeVectors ? 1 : kLanes == 8 ? 3 : 4;

template <int Channels, int Vectors, class Body>
RONDEL_INLINE void for_each_in_tile(const Body& body) {
  unrolled<Channels>([&](auto c)
                         RONDEL_LAMBDA { unrolled<Vectors>([&](auto v) RONDEL_LAMBDA { body(c, v); }); });
}

template <int Channels, int Vectors, class Lanes>
RONDEL_INLINE void apply_function(const TileFunction& step, int64_t channel, int64_t time, Lanes lanes,
                                  Vec (&sums)[Channels][Vectors]) {
  const auto map = [&](const auto& function) RONDEL_LAMBDA {
    for_each_in_tile<Channels, Vectors>([&](auto c, auto v)
                                            RONDEL_LAMBDA { sums[c][v] = function(sums[c][v], c, v); });
  };
  const auto at = [&](const TimeRows& rows, int c, int v) RONDEL_LAMBDA {
    return lanes.load(rows.data + (channel + c) * rows.stride + time + v * kLanes);
  };
  const auto each = [&](const TimeRows& rows, int c)
                        RONDEL_LAMBDA { return Vec(rows.data[(channel + c) * rows.stride]); };
  const TimeRows a = step.a;
  const TimeRows b = step.b;
  switch (step.function) {
    case math::Function::add:
      if (b.data != nullptr)
        return map([&](Vec x, int c, int v) RONDEL_LAMBDA { return x + at(a, c, v) * each(b, c); });
      if (a.is_uniform) return map([&](Vec x, int c, int) RONDEL_LAMBDA { return x + each(a, c); });
      return map([&](Vec x, int c, int v) RONDEL_LAMBDA { return x + at(a, c, v); });
    case math::Function::multiply:
      if (a.is_uniform) return map([&](Vec x, int c, int) RONDEL_LAMBDA { return x * each(a, c); });
      return map([&](Vec x, int c, int v) RONDEL_LAMBDA { return x * at(a, c, v); });
    case math::Function::leaky:
      return map([&](Vec x, int c, int) RONDEL_LAMBDA { return either(x < Vec(0.0F), x * each(a, c), x); });
    case math::Function::relu:
      return map([](Vec x, int, int) RONDEL_LAMBDA { return math::relu(x); });
    case math::Function::sigmoid:
      return map([](Vec x, int, int) RONDEL_LAMBDA { return math::sigmoid(x); });
    default:
      return map([](Vec x, int, int) RONDEL_LAMBDA { return math::tanh(x); });
  }
}

// Computes `count` tiles of Channels outputs from `channel` on, for Vectors vectors of times.
template <int Channels, int Vectors, class Lanes>
__attribute__((noinline)) void narrow_tiles(const NarrowConvArgs& args, int64_t channel, int64_t count,
                                            int64_t time, Lanes lanes) {
  const int64_t x_stride = args.x.stride;
  const int64_t outputs = args.outputs;
  const int64_t inputs = args.inputs;
  const bool starts_at_bias = args.bias != nullptr && args.kernel > 1;
  for (; count > 0; --count, channel += Channels) {
    Vec sums[Channels][Vectors];
    for_each_in_tile<Channels, Vectors>([&](auto c, auto v) RONDEL_LAMBDA {
      sums[c][v] = v > 0 ? sums[c][0] : Vec(starts_at_bias ? args.bias[channel + c] : 0.0F);
    });
    const float* weights = args.weights + channel;
    for (int64_t tap = 0; tap < args.kernel; ++tap) {
      const float* x = args.x.data + time + tap * args.dilation;
#pragma GCC unroll 1
      for (int64_t left = inputs; left > 0; --left, x += x_stride, weights += outputs) {
        Vec held[Vectors];
        unrolled<Vectors>([&](auto v) RONDEL_LAMBDA { held[v] = lanes.load(x + v * kLanes); });
        unrolled<Channels>([&](auto c) RONDEL_LAMBDA {
          const Vec weight(weights[c]);
          unrolled<Vectors>([&](auto v) RONDEL_LAMBDA { accumulate(sums[c][v], held[v], weight); });
        });
      }
    }
    if (args.bias != nullptr && !starts_at_bias)
      for_each_in_tile<Channels, Vectors>(
          [&](auto c, auto v) RONDEL_LAMBDA { sums[c][v] = Vec(args.bias[channel + c]) + sums[c][v]; });
    for (const TileFunction& step : args.functions) apply_function(step, channel, time, lanes, sums);
    const auto store = [&](Matrix<float> to) RONDEL_LAMBDA {
      for_each_in_tile<Channels, Vectors>([&](auto c, auto v) RONDEL_LAMBDA {
        lanes.store(sums[c][v], to.row(channel + c) + time + v * kLanes);
      });
    };
    store(args.y);
    if (args.copy) store(args.copy);
  }
}

template <int Vectors, class Lanes>
RONDEL_INLINE void narrow_columns(const NarrowConvArgs& args, int64_t time, Lanes lanes) {
  const int64_t rest = args.outputs % 4;
  const int64_t channel = args.outputs - rest;
  if (channel > 0) narrow_tiles<4, Vectors>(args, 0, channel / 4, time, lanes);
  if constexpr (kNativeVectors) {
    if (rest == 3) return narrow_tiles<3, Vectors>(args, channel, 1, time, lanes);
  }
  if (rest > 0) narrow_tiles<1, Vectors>(args, channel, rest, time, lanes);
}

}  // namespace

void convolve_narrow(const NarrowConvArgs& args) {
  const int64_t begin = args.times.begin;
  const int64_t end = args.times.end;
  if (end - begin < kLanes)
    return end > begin ? narrow_columns<1>(args, begin, FirstLanes{end - begin}) : void();
  // The last tile may overlap the one before.
  for (int64_t time = begin; time < end;) {
    const int64_t left = ceil_div(end - time, kLanes);
    const auto take = [&]<int Vectors>() RONDEL_LAMBDA {
      narrow_columns<Vectors>(args, std::min(time, end - Vectors * kLanes), AllLanes{});
      time += Vectors * kLanes;
    };
    const int64_t room = (end - begin) / kLanes;
    // NOLINTBEGIN(bugprone-branch-clone): they are the same without native vectors
    if (std::min(left, room) >= kTimeVectors && (kTimeVectors != 3 || left != 4)) {
      take.template operator()<kTimeVectors>();
    } else if (kNativeVectors && std::min(left, room) >= 2) {
      take.template operator()<(kNativeVectors ? 2 : 1)>();
    } else {
      take.template operator()<1>();
    }
    // NOLINTEND(bugprone-branch-clone)
  }
}

}  // namespace rondel::cpu::RONDEL_ISA
