// What the readers of amp models share.
#pragma once

#include "io/json_field.h"
#include "ops/network_builder.h"

namespace rondel::amps {

using graph::ValueId;
using ops::NetworkBuilder;

// A whole number from 1 up to the limit on an amp's sizes.
int64_t size_in(Field field);
inline int64_t size_or(Field field, int64_t otherwise) { return field ? size_in(field) : otherwise; }

// Nested lists of numbers, as float32. Throws unless they have this shape, where -1 stands for any size.
Tensor tensor_in(Field field, const Shape& shape);

// The positions from `begin` up to `end` along an axis.
ValueId part_of(NetworkBuilder& make, ValueId x, int64_t axis, int64_t begin, int64_t end);
// A causal convolution of x [1, channels, time]. `bias` may be absent.
ValueId causal_conv(NetworkBuilder& make, ValueId x, const Tensor& weights, ValueId bias, int64_t dilation,
                    int64_t groups);
// One recurrent layer on x [time, 1, features], with PyTorch's weights in its order. h and c may be absent.
ValueId recurrent_layer(NetworkBuilder& make, const char* mode, int64_t hidden_size, ValueId x,
                        const std::vector<ValueId>& weights, ValueId h = graph::kAbsent,
                        ValueId c = graph::kAbsent);
// Records the sample rate, which may be written as a float.
void set_rate(NetworkBuilder& make, double rate);

// Each adds the input and the nodes of a whole file, and returns its output.
ValueId read_nam(NetworkBuilder& make, Field file);
ValueId read_rtneural(NetworkBuilder& make, Field file);
ValueId read_guitarml(NetworkBuilder& make, Field file);

}  // namespace rondel::amps
