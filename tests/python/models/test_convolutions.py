"""Winograd's convolutions and fused pools, against PyTorch in float64 and against the same ops apart."""

import numpy as np
import pytest
import torch
from graphs import Graph, assert_agree, floats

import rondel


@pytest.mark.parametrize("seed", range(30))
def test_wide_3x3_convolutions_match_float64(seed):
    random, graph = np.random.default_rng(seed), Graph()
    inputs, outputs = (int(random.choice([24, 33, 64, 150])) for _ in range(2))
    dilations, pads = random.integers(1, 4, 2).tolist(), random.integers(0, 5, 2).tolist()
    filters, bias = floats(random, outputs, inputs, 3, 3, scale=0.1), floats(random, outputs)
    x = graph.input(np.zeros((1, inputs, 1, 1), "f4"), "x", [None, inputs, None, None])
    y = graph.Relu(graph.Conv(x, filters, bias, dilations=dilations, pads=pads * 2))
    alone, shared = (graph.load(y, threads=threads) for threads in (1, 3))
    for batch in 1, 3, 2:
        least = np.maximum(2 * (np.array(dilations) - pads) + 1, 1)
        value = floats(random, batch, inputs, *(least + random.integers(0, random.choice([2, 30], 2))))
        exact = torch.conv2d(
            *(torch.from_numpy(a).double() for a in (value, filters, bias)), 1, pads, dilations
        )
        ours = alone.run({"x": value})[y]
        assert_agree([ours], [exact.relu().float().numpy()], 1e-6)
        np.testing.assert_array_equal(shared.run({"x": value})[y], ours)
        np.testing.assert_array_equal(alone.run({"x": value[-1:]})[y], ours[-1:])


@pytest.mark.parametrize("seed", range(60))
def test_a_pool_after_a_convolution_gives_the_bits_that_it_gives_alone(seed):
    random, graph = np.random.default_rng(seed), Graph()
    rank, channels = [2, 2, 1, 3][seed % 4], int(random.choice([2, 32, 40]))
    x = graph.input(np.zeros([1] * (2 + rank), "f4"), "x", [None, channels, *[None] * rank])
    how = {"dilations": random.integers(1, 3, rank).tolist(), "pads": [2] * 2 * rank}
    convolve = graph.ConvTranspose if seed % 7 == 0 else graph.Conv
    y = convolve(x, floats(random, channels, channels, *[3] * rank, scale=0.1), **how)
    if seed % 3 > 0:
        y = graph.LeakyRelu(y if seed % 3 == 1 else graph.Mul(y, floats(random, channels, *[1] * rank)))
    strides = random.integers(1, 4, rank)
    window = {"strides": strides.tolist(), "kernel_shape": random.integers(1, strides + 1).tolist()}
    pool = graph.MaxPool if seed % 5 else graph.AveragePool
    z = graph.Tanh(pool(y, ceil_mode=int(random.integers(2)), **window))
    longest = [5000, 90, 16][rank - 1]
    feeds = [
        {"x": floats(random, batch, channels, *random.integers(6, longest, rank))} for batch in (1, 3, 2)
    ]
    apart = graph.check(z, y, feeds=feeds[:1])  # an output is never fused away
    for threads in 1, 3:
        fused = graph.load(z, threads=threads)
        for feed in feeds:
            np.testing.assert_array_equal(fused.run(feed)[z], apart.run(feed)[z])


def test_a_pooled_convolution_never_holds_its_whole_output():
    random, graph = np.random.default_rng(0), Graph()
    x = graph.input(floats(random, 1, 1, 256, 256))
    y = floats(random, 32, 1, 3, 3)
    y = graph.MaxPool(graph.Relu(graph.Conv(x, y, pads=[1] * 4)), kernel_shape=[4, 4], strides=[4, 4])
    model = graph.load(y, threads=1)
    rows = rondel.profile(lambda: model.run(graph.feeds))
    assert sum(row.nbytes for row in rows) < 32 * 256 * 256 * 4
