"""Small ONNX models, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import rondel

CONTRIB = "com.microsoft"  # the domain of ONNX Runtime's own ops


class Graph:
    """graph.Add(a, b) adds a node and returns its output's name. An array argument becomes a weight."""

    def __init__(self, prefix="v"):
        self.prefix, self.nodes, self.inputs, self.weights, self.feeds, self.count = prefix, [], [], [], {}, 0

    def fresh(self):
        self.count += 1
        return f"{self.prefix}{self.count}"

    def input(self, value, name=None, shape=None):
        value, name = np.asarray(value), name or self.fresh()
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, kind, value.shape if shape is None else shape))
        self.feeds[name] = value
        return name

    def name_of(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.weights.append(numpy_helper.from_array(array, self.fresh()))
        return self.weights[-1].name

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            names = [self.fresh() for _ in range(outputs)] if isinstance(outputs, int) else outputs
            self.nodes.append(helper.make_node(op, [*map(self.name_of, inputs)], names, **attributes))
            return names[0] if len(names) == 1 else names

        return add

    def proto(self, *outputs):
        ports = [onnx.ValueInfoProto(name=name) for name in outputs]
        return helper.make_graph(self.nodes, self.prefix, self.inputs, ports, self.weights)

    def model(self, *outputs, opset=21):
        opsets = [helper.make_opsetid("", opset)]
        if any(node.domain == CONTRIB for node in self.nodes):
            opsets.append(helper.make_opsetid(CONTRIB, 1))
        return helper.make_model(self.proto(*outputs), opset_imports=opsets, ir_version=10)

    def load(self, *outputs, opset=21, **options):
        return rondel.load(self.model(*outputs, opset=opset).SerializeToString(), **options)

    def check(self, *outputs, opset=21, feeds=None):
        """Returns the model, once it has agreed with ONNX Runtime."""
        model = self.load(*outputs, opset=opset)
        for each in feeds or [self.feeds]:
            assert_agree(model.run(each).values(), peer(self.model(*outputs, opset=opset)).run(None, each))
        return model


def peer(model, exact_int8=False):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if exact_int8:
        # Without VNNI its int8 sums saturate, unless its optimiser is told to avoid that.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(
        model.SerializeToString() if isinstance(model, onnx.ModelProto) else model, options
    )


def assert_agree(ours, theirs, tolerance=2e-5):
    for a, b in zip(ours, theirs, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if a.dtype.kind == "f":
            assert np.linalg.norm(a - b) <= tolerance * max(np.linalg.norm(b), 1e-2)
        else:
            np.testing.assert_array_equal(a, b)


def floats(random, *shape, scale=1.0):
    return np.asarray(scale * random.standard_normal(shape), np.float32)


def frame_model(batch="batch", seed=0):
    """A convolution and a GRU over 16 samples, with the state in "h" and "h_next" and a setting in "gain"."""
    random, graph = np.random.default_rng(seed), Graph()
    size = 1 if isinstance(batch, str | None) else batch
    x = graph.input(floats(random, size, 16), "x", [batch, 16])
    h = graph.input(floats(random, 1, size, 12), "h", [1, batch, 12])
    gain = graph.Cast(graph.input(np.int64(2), "gain"), to=onnx.TensorProto.FLOAT)
    features = graph.Relu(
        graph.Conv(
            graph.Unsqueeze(graph.Mul(x, gain), [1]), floats(random, 9, 1, 5), strides=[4], pads=[2, 2]
        )
    )
    weights = [floats(random, 1, 36, width, scale=0.3) for width in (9, 12)]
    graph.GRU(
        graph.Transpose(features, perm=[2, 0, 1]),
        *weights,
        None,
        None,
        h,
        outputs=["", "h_next"],
        hidden_size=12,
        linear_before_reset=1,
    )
    graph.Sigmoid(graph.MatMul(graph.Squeeze("h_next", [0]), floats(random, 12, 1)), outputs=["y"])
    return graph.model("y", "h_next")


FRAME_STREAMING = {"state": {"h": "h_next"}, "fixed": {"gain": 2}}


def sampler_model():
    """The source of tests/data: a frame model with every kind of step and of entry in a .rondel file."""
    random, g = np.random.default_rng(0), Graph()

    def weights(*shape):
        return floats(random, *shape, scale=0.4)

    x = g.input(floats(random, 1, 16), "x", ["batch", 16])
    h = g.input(floats(random, 1, 1, 6), "h", [1, "batch", 6])
    gain = g.Cast(g.input(np.int64(2), "gain"), to=onnx.TensorProto.FLOAT)
    x = g.Pad(g.Unsqueeze(g.Mul(x, gain), [1]), [2, 2], None, [2], mode="reflect")
    x = g.Gelu(g.Conv(x, weights(9, 1, 5), weights(9), strides=[2], name="/front/Conv"))
    x = g.MaxPool(g.Conv(x, weights(9, 1, 3), group=9, pads=[1, 1]), kernel_shape=[2], strides=[2])
    x = g.Transpose(g.ConvTranspose(x, weights(9, 5, 2)), perm=[2, 0, 1])
    x = g.LayerNormalization(x, weights(5), epsilon=1e-3)
    x = g.Squeeze(g.LSTM(x, weights(1, 16, 5), weights(1, 16, 4), hidden_size=4, clip=2.0), [1])
    g.GRU(
        x,
        weights(1, 18, 4),
        weights(1, 18, 6),
        weights(1, 36),
        None,
        h,
        outputs=["", "h_next"],
        hidden_size=6,
        linear_before_reset=1,
    )
    tied = g.name_of(weights(6, 6))
    g.MatMul(g.Sin(g.MatMul(g.Squeeze("h_next", [0]), tied)), g.Transpose(tied), outputs=["scores"])
    high, low = Graph("high"), Graph("low")
    branches = {
        "then_branch": high.proto(high.Softmax("scores")),
        "else_branch": low.proto(low.Neg("scores")),
    }
    g.Gather(g.If(g.Greater(gain, 1.0), **branches), [5, 0, 1], axis=1, outputs=["y"])
    return g.model("y", "h_next")
