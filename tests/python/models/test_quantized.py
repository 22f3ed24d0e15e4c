"""Quantised ops and files, against exact integer sums and against ONNX Runtime."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from graphs import CONTRIB, Graph, assert_agree, floats, peer
from helpers import run_python
from onnxruntime import quantization

import rondel


def codes(random, dtype, *shape):
    """Half of them are at the ends of their range, where a sum of pairs in 16 bits would saturate."""
    limits = np.iinfo(dtype)
    return np.asarray(
        np.clip(random.integers(limits.min - 128, limits.max + 129, shape), limits.min, limits.max), dtype
    )


def integer_matmul(seed):
    """A model of one MatMulInteger, its inputs and its exact result."""
    random, graph = np.random.default_rng(seed), Graph()
    rows, depth, columns = (
        int(random.choice(sizes)) for sizes in ([1, 5, 70], [1, 7, 64, 1001], [1, 17, 100])
    )
    a, b = (
        codes(random, ["u1", "i1"][seed % 2], 2, rows, depth),
        codes(random, ["u1", "i1"][seed // 2 % 2], depth, columns),
    )
    a_zero, b_zero = codes(random, a.dtype), codes(random, b.dtype, *([columns] if seed % 3 else []))
    y = graph.MatMulInteger(
        graph.input(a), graph.input(b) if seed % 5 == 0 else b, graph.input(a_zero), b_zero
    )
    return graph.load(y), graph.feeds, (a.astype("i4") - a_zero) @ (b.astype("i4") - b_zero)


def check_integer_matmuls():
    for seed in range(60):
        model, feeds, exact = integer_matmul(seed)
        np.testing.assert_array_equal(*model.run(feeds).values(), exact, strict=True)


@pytest.mark.parametrize("isa", rondel.available_isas())
def test_integer_sums_are_exact_on_every_instruction_set(isa):
    folders = [str(Path(__file__).parent), str(Path(__file__).parent.parent / "support")]
    run_python(
        f"import sys; sys.path[:0] = {folders}\n"
        "import test_quantized; test_quantized.check_integer_matmuls()",
        {**os.environ, "RONDEL_ISA": isa},
    )


@pytest.mark.parametrize("seed", range(24))
def test_integer_convolutions_are_exact(seed):
    random, graph = np.random.default_rng(seed), Graph()
    rank, groups, inputs = 1 + seed % 2, int(random.choice([1, 1, 3])), int(random.choice([1, 5, 90]))
    kernel, strides, dilations, pads = (
        random.integers(*span, rank).tolist() for span in [(1, 4), (1, 3), (1, 3), (0, 3)]
    )
    x, w = (
        codes(random, "u1", 2, groups * inputs, *[9] * rank),
        codes(random, ["u1", "i1"][seed // 2 % 2], groups * 7, inputs, *kernel),
    )
    x_zero, w_zero = codes(random, x.dtype), codes(random, w.dtype)
    y = graph.ConvInteger(
        graph.input(x), w, x_zero, w_zero, strides=strides, dilations=dilations, pads=pads * 2, group=groups
    )
    exact = [torch.conv1d, torch.conv2d][rank - 1](
        torch.from_numpy(x.astype("f8") - x_zero),
        torch.from_numpy(w.astype("f8") - w_zero),
        None,
        strides,
        pads,
        dilations,
        groups,
    )
    np.testing.assert_array_equal(graph.load(y).run(graph.feeds)[y], exact.int().numpy(), strict=True)


@pytest.mark.parametrize(
    "x", [np.zeros(5), np.linspace(1, 9, 700), np.linspace(-3, -1, 40), np.linspace(-1, 5, 999)]
)
def test_dynamic_quantisation_gives_onnx_runtimes_codes(x):
    graph = Graph()
    graph.check(*graph.DynamicQuantizeLinear(graph.input(x.astype("f4")), outputs=3))


def test_onnx_runtimes_fused_integer_matmuls():
    random, graph = np.random.default_rng(0), Graph()
    a, b = graph.input(floats(random, 2, 3, 40)), random.integers(0, 256, (40, 9)).astype("u1")
    scales, zeros, bias = np.abs(floats(random, 9)), codes(random, "u1", 9), floats(random, 9)
    graph.check(
        graph.DynamicQuantizeMatMul(a, b, scales, zeros, bias, domain=CONTRIB),
        graph.DynamicQuantizeMatMul(a, b, 0.5, domain=CONTRIB),
        graph.MatMulIntegerToFloat(
            graph.input(codes(random, "u1", 3, 40)), b, 0.1, scales, np.uint8(7), zeros, bias, domain=CONTRIB
        ),
    )


def tagger(random):
    graph = Graph()
    x = graph.input(floats(random, 2, 6, 30), "x", ["batch", 6, "time"])
    x = graph.Relu(
        graph.Conv(x, floats(random, 24, 6, 3, scale=0.3), floats(random, 24, scale=0.3), pads=[1, 1])
    )
    weights = [floats(random, 2, 128, *size, scale=0.2) for size in ([24], [32])]
    x = graph.LSTM(graph.Transpose(x, perm=[2, 0, 1]), *weights, hidden_size=32, direction="bidirectional")
    model = graph.model(graph.MatMul(x, floats(random, 32, 11)), opset=17)
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model, graph.feeds


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.left = [feeds]

    def get_next(self):
        return self.left.pop() if self.left else None


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("how", ["dynamic", "QOperator", "QDQ"])
def test_a_file_from_onnx_runtimes_quantiser_is_as_near_the_original_as_there(how, per_channel, tmp_path):
    original, feeds = tagger(np.random.default_rng(0))
    source, path = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    onnx.save(original, source)
    if how == "dynamic":
        quantization.quantize_dynamic(
            source, path, per_channel=per_channel, weight_type=quantization.QuantType.QUInt8
        )
    else:
        quantization.quantize_static(
            source, path, Calibration(feeds), quantization.QuantFormat[how], per_channel=per_channel
        )
    model = rondel.load(path)
    (ours,), (theirs,), (exact,) = (
        model.run(feeds).values(),
        peer(path, exact_int8=how == "dynamic").run(None, feeds),
        peer(original).run(None, feeds),
    )
    assert np.linalg.norm(ours - exact) < 1.2 * np.linalg.norm(theirs - exact)
    assert_agree([ours], [theirs], 0.03)
    model.save(tmp_path / "int8.rondel")
    np.testing.assert_array_equal(*rondel.load(tmp_path / "int8.rondel").run(feeds).values(), ours)


def test_onnx_runtimes_ops_between_codes_are_within_one_code():
    random, graph = np.random.default_rng(0), Graph()
    a, b = ((graph.input(codes(random, "u1", 2, 3, 8)), 0.03, np.uint8(zero)) for zero in (120, 131))
    y = 0.05, np.uint8(100)
    rows, weight = graph.input(codes(random, "u1", 4, 8)), codes(random, "i1", 5, 8) // 2
    bias = random.integers(-999, 999, 5).astype("i4")

    def fused(op, *inputs, **attributes):
        return getattr(graph, op)(*inputs, domain=CONTRIB, **attributes)

    outputs = [
        fused("QLinearAdd", *a, *b, *y),
        fused("QLinearMul", *a, *b, *y),
        fused("QLinearSigmoid", *a, *y),
        fused("QLinearLeakyRelu", *a, *y, alpha=0.2),
        fused("QLinearSoftmax", *a, 1 / 256, np.uint8(0), axis=-1, opset=13),
        fused("QLinearConcat", *y, *a, *b, axis=1),
        fused("QLinearAveragePool", *a, *y, kernel_shape=[2]),
        fused("QLinearGlobalAveragePool", *a, *y, channels_last=0),
        fused("QGemm", rows, *a[1:], weight, 0.01, np.int8(0), bias, *y, transB=1),
    ]
    theirs = peer(graph.model(*outputs)).run(None, graph.feeds)
    for ours, expected in zip(graph.load(*outputs).run(graph.feeds).values(), theirs, strict=True):
        assert ours.dtype == expected.dtype
        np.testing.assert_allclose(ours.astype(int), expected.astype(int), atol=1)
