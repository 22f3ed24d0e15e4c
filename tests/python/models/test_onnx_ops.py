"""Ops over seeded grids of attributes, and random graphs of them, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from graphs import Graph, assert_agree, floats, peer
from onnx import TensorProto

import rondel
from rondel.graph import GraphBuilder, op

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
# Each with the parameters that it takes. ONNX Runtime's RNN has other defaults, so all are given.
ACTIVATIONS = {
    "Relu": 0,
    "Tanh": 0,
    "Sigmoid": 0,
    "Affine": 2,
    "LeakyRelu": 1,
    "ThresholdedRelu": 1,
    "ScaledTanh": 2,
    "HardSigmoid": 2,
    "Elu": 1,
    "Softsign": 0,
    "Softplus": 0,
}
DIRECTIONS = ["forward", "reverse", "bidirectional"]


def recurrent(op, random, direction, *, layout=0, lengths=False, fed=False, peepholes=False, **attributes):
    graph, count = Graph(), 1 + (direction == "bidirectional")
    steps, batch, width, hidden = 5, 4, 7, 9
    swap = (lambda x: x.swapaxes(0, 1).copy()) if layout else (lambda x: x)
    weight = graph.input if fed else (lambda x: x)
    inputs = [
        graph.input(swap(floats(random, steps, batch, width))),
        *(weight(floats(random, count, GATES[op] * hidden, size, scale=0.3)) for size in (width, hidden)),
        weight(floats(random, count, 2 * GATES[op] * hidden, scale=0.3)),
        graph.input(np.int32([3, 5, 0, 1])) if lengths else None,
        *(graph.input(swap(floats(random, count, batch, hidden))) for _ in range(1 + (op == "LSTM"))),
        *([weight(floats(random, count, 3 * hidden, scale=0.3))] if peepholes else []),
    ]
    return graph, getattr(graph, op)(
        *inputs,
        outputs=2 + (op == "LSTM"),
        direction=direction,
        hidden_size=hidden,
        layout=layout,
        **attributes,
    )


VARIANTS = [
    *((op, extra) for op in GATES for extra in ({}, {"clip": 0.4})),
    ("GRU", {"linear_before_reset": 1}),
    ("GRU", {"linear_before_reset": 1, "clip": 0.4}),
    ("LSTM", {"peepholes": True}),
    ("LSTM", {"input_forget": 1}),
    ("LSTM", {"peepholes": True, "input_forget": 1, "clip": 0.4}),
]


@pytest.mark.parametrize(("op", "extra"), VARIANTS, ids=str)
def test_recurrent_attributes(op, extra):
    for direction, lengths, fed in itertools.product(DIRECTIONS, [False, True], [False, True]):
        graph, outputs = recurrent(op, np.random.default_rng(0), direction, lengths=lengths, fed=fed, **extra)
        expected = graph.check(*outputs).run(graph.feeds).values()
        # ONNX Runtime refuses layout 1, which only moves axes.
        graph, outputs = recurrent(
            op, np.random.default_rng(0), direction, layout=1, lengths=lengths, fed=fed, **extra
        )
        for ours, theirs in zip(graph.load(*outputs).run(graph.feeds).values(), expected, strict=True):
            np.testing.assert_array_equal(ours, np.moveaxis(theirs, -2, 0))


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("op", GATES)
def test_recurrent_activations(op, name):
    defaults = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}[op]
    for place in range(len(defaults)):
        names = [*defaults[:place], name, *defaults[place + 1 :]] * 2
        parameters = dict(
            zip(
                ["activation_alpha", "activation_beta"][: ACTIVATIONS[name]],
                [[0.3, 0.4], [0.6, 0.2]],
                strict=False,
            )
        )
        graph, outputs = recurrent(
            op, np.random.default_rng(place), "bidirectional", activations=names, clip=30.0, **parameters
        )
        graph.check(*outputs)


@pytest.mark.parametrize("extra", [{}, {"clip": 3.0}], ids=["fused", "general"])
def test_recurrent_edges(extra):
    graph, outputs = recurrent("LSTM", np.random.default_rng(0), "forward", **extra)
    for port in graph.inputs:
        port.type.tensor_type.ClearField("shape")
    model, (x, h, c) = graph.load(*outputs), graph.feeds
    y, last_h, _ = model.run({**graph.feeds, x: graph.feeds[x][:0]}).values()
    assert y.shape == (0, 1, 4, 9)
    np.testing.assert_array_equal(last_h, graph.feeds[h])
    assert model.run({name: graph.feeds[name][:, :0] for name in (x, h, c)})[outputs[0]].shape == (5, 1, 0, 9)
    graph.feeds[x][0, 2, 0] = np.nan
    assert np.isnan(model.run(graph.feeds)[outputs[1]]).any(axis=-1).tolist() == [[False, False, True, False]]

    graph, outputs = recurrent("GRU", np.random.default_rng(0), "forward", lengths=True, **extra)
    graph.feeds[list(graph.feeds)[1]][1] = 6
    with pytest.raises(rondel.Error, match=r'GRU "v\d+": sequence_lens\[1\] is 6, expected 0 to 5'):
        graph.load(*outputs).run(graph.feeds)


def sliding(random, rank):
    kernel, dilations = random.integers(1, 5, rank), random.integers(1, 3, rank)
    sizes = (kernel - 1) * dilations + random.integers(1, 12, rank)
    pads = [int(random.integers(0, size)) for size in [*kernel, *kernel]]
    return sizes, {
        "kernel_shape": kernel.tolist(),
        "dilations": dilations.tolist(),
        "strides": random.integers(1, 4, rank).tolist(),
        "pads": pads,
    }


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("seed", range(60))
def test_convolutions(op, seed):
    random, graph = np.random.default_rng(seed), Graph()
    sizes, attributes = sliding(random, int(random.choice([1, 2, 2, 3])))
    groups, inputs, outputs = [(1, 3, 5), (1, 17, 70), (3, 2, 9), (29, 1, 1), (2, 1, 16), (1, 1, 1)][seed % 6]
    shape = (groups * outputs, inputs) if op == "Conv" else (groups * inputs, outputs)
    if op == "ConvTranspose":
        sizes += 4
        attributes["output_padding"] = [int(random.integers(0, stride)) for stride in attributes["strides"]]
    if seed % 5 == 0:
        del attributes["pads"], attributes["dilations"]
        attributes.update(auto_pad=["SAME_UPPER", "SAME_LOWER", "VALID"][seed % 3], strides=[1] * len(sizes))
        attributes.pop("output_padding", None)
    weights = floats(random, *shape, *attributes["kernel_shape"])
    x = graph.input(floats(random, 1 + seed % 3, groups * inputs, *sizes))
    y = getattr(graph, op)(
        x,
        graph.input(weights) if seed % 7 == 0 else weights,
        floats(random, groups * outputs) if seed % 4 else None,
        group=groups,
        **attributes,
    )
    statistics = [floats(random, groups * outputs) for _ in range(4)]
    graph.check(graph.Tanh(graph.BatchNormalization(y, *statistics[:3], np.abs(statistics[3]) + 50)))


@pytest.mark.parametrize("seed", range(40))
def test_pools(seed):
    random, graph = np.random.default_rng(seed), Graph()
    sizes, attributes = sliding(random, 1 + seed % 2)
    x = graph.input(floats(random, 2, 1 + seed, *(sizes + 3)))
    attributes["ceil_mode"] = seed // 2 % 2
    graph.check(
        *graph.MaxPool(x, outputs=2, **attributes),
        graph.AveragePool(x, count_include_pad=seed // 4 % 2, **attributes),
    )


@pytest.mark.parametrize(
    "equation",
    [
        "btgi,gih->btgh",
        "bij,bjk->bik",
        "ij,kj",
        "i,i",
        "i,j->ji",
        "...ij,j->...i",
        "abc,cd->db",
        "iij,jk->ik",
        "ab,ab->a",
    ],
)
def test_einsum(equation):
    random = np.random.default_rng(0)
    terms = equation.split("->")[0].replace("...", "xy").split(",")
    a, b = (floats(random, *(2 + ord(letter) % 7 for letter in term)) for term in terms)
    for fed in [(True, True), (True, False), (False, True)]:
        graph = Graph()
        y = graph.Einsum(
            *(graph.input(x) if is_fed else x for x, is_fed in zip((a, b), fed, strict=True)),
            equation=equation,
        )
        assert_agree(graph.load(y).run(graph.feeds).values(), [np.einsum(equation, a, b)])


def random_node(graph, random, values):
    """Adds a node on earlier values, and returns its name and shape. Values stay near 1."""
    x, shape = values[-1 - min(int(random.exponential(1.5)), len(values) - 1)]
    rank, kind = len(shape), random.integers(15)
    axis = int(random.integers(rank))
    size = shape[axis]
    resized = lambda new: (*shape[:axis], new, *shape[axis + 1 :])  # noqa: E731
    if kind == 0:
        order = random.permutation(rank).tolist()
        return graph.Transpose(x, perm=order), tuple(shape[i] for i in order)
    if kind == 1:
        target = np.prod(shape)
        first = int(random.choice([n for n in range(1, 13) if target % n == 0]))
        new = (first, *([2, target // first // 2] if target // first % 2 == 0 else [target // first]))
        return graph.Reshape(x, np.int64(new)), new
    if kind == 2:
        start, step = int(random.integers(size)), int(random.choice([1, 1, 2, -1]))
        return graph.Slice(x, [start], [step * 9999], [axis], [step]), resized(len(range(size)[start::step]))
    if kind == 3 and np.prod(shape) < 20_000:
        others = [(y, s) for y, s in values if len(s) == rank and resized(s[axis]) == s]
        y, other = others[random.integers(len(others))]
        return graph.Concat(x, y, axis=axis), resized(size + other[axis])
    if kind == 4 and np.prod(shape[:-1]) < 3000:
        count = int(random.choice([1, 5, 16, 40]))
        return graph.MatMul(x, floats(random, shape[-1], count, scale=shape[-1] ** -0.5)), (
            *shape[:-1],
            count,
        )
    if kind == 5:
        return getattr(graph, random.choice(["ReduceMean", "ReduceMax"]))(x, [axis]), resized(1)
    if kind == 6 and np.prod(shape) < 50_000:
        indices = random.integers(-size, size, 3)
        return graph.Gather(
            x, graph.input(indices) if random.random() < 0.5 else indices, axis=axis
        ), resized(3)
    if kind == 7 and np.prod(shape) < 20_000:
        mode = random.choice(["constant", "edge", "reflect"]) if size > 2 else "constant"
        return graph.Pad(x, [1, 2], None, [axis], mode=str(mode)), resized(size + 3)
    if kind == 8:
        row = graph.Tanh(graph.Gather(x, [0]))
        return graph.ScatterND(x, [[int(random.integers(shape[0]))]], row), shape
    if kind == 9 and rank == 3:
        groups = shape[1] if random.random() < 0.5 else 1
        return graph.Conv(
            x,
            floats(random, shape[1], shape[1] // groups, 3, scale=0.5 * (groups / shape[1]) ** 0.5),
            pads=[1, 1],
            group=groups,
        ), shape
    if kind == 10:
        return graph.Softmax(x, axis=axis), shape
    if kind == 11:
        return getattr(graph, random.choice(["Relu", "Sigmoid", "Neg", "HardSwish", "Sin"]))(x), shape
    fitting = [
        y for y, s in values if len(s) == rank and all(a in (1, b) for a, b in zip(s, shape, strict=True))
    ]
    y = (
        fitting[random.integers(len(fitting))]
        if kind < 14
        else floats(random, *(n if random.random() < 0.5 else 1 for n in shape))
    )
    return graph.Tanh(
        getattr(graph, random.choice(["Add", "Mul", "Sub", "Max"]))(*((x, y) if kind % 2 else (y, x)))
    ), shape


def random_graph(seed):
    random, graph = np.random.default_rng(seed), Graph()
    shape = tuple(int(size) for size in random.choice([1, 2, 3, 8, 13, 32, 45], random.integers(2, 4)))
    values = [(graph.input(floats(random, *shape)), shape)]
    for _ in range(25):
        values.append(random_node(graph, random, values))
    return graph, sorted({values[i][0] for i in [-1, *random.integers(1, len(values), 2)]})


@pytest.mark.parametrize("block", range(10))
def test_random_graphs_whose_views_and_fusions_must_not_show(block):
    for seed in range(30 * block, 30 * block + 30):
        graph, outputs = random_graph(seed)
        alone = graph.load(*outputs, threads=1).run(graph.feeds)
        assert_agree(alone.values(), peer(graph.model(*outputs)).run(None, graph.feeds), 1e-4)
        assert_agree(graph.load(*outputs, threads=3).run(graph.feeds).values(), alone.values(), 0)


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Exp", np.exp),
        ("Log", np.log),
        ("Sin", np.sin),
        ("Cos", np.cos),
        ("Softplus", lambda x: np.logaddexp(x, 0)),
        ("Sqrt", np.sqrt),
    ],
)
def test_functions_over_their_whole_range(op, function):
    sizes = np.concatenate([np.geomspace(1e-44, 1e6, 5000), [0, np.inf, np.nan]])
    graph = Graph()
    x = graph.input(np.float32([*sizes, *-sizes]))
    with np.errstate(all="ignore"):
        expected = function(graph.feeds[x].astype("f8")).astype("f4")
    (y,) = graph.load(getattr(graph, op)(x)).run(graph.feeds).values()
    np.testing.assert_allclose(y, expected, rtol=5e-7, atol=3e-45)


def test_old_opsets():
    random = np.random.default_rng(0)
    for opset in (9, 10):
        graph = Graph()
        x = graph.input(floats(random, 2, 3, 6, 5))
        padded = graph.Pad(graph.Clip(x, min=-0.5), pads=[0, 0, 1, 0, 0, 0, 0, 2], value=1.5)
        cut = (
            graph.Slice(x, starts=[1], ends=[-1], axes=[2]) if opset == 9 else graph.Slice(x, [1], [-1], [2])
        )
        resize = graph.Upsample if opset == 9 else graph.Resize
        graph.check(
            graph.Softmax(padded),
            graph.ReduceSum(cut, axes=[1], keepdims=0),
            *graph.Split(graph.Unsqueeze(x, axes=[0]), axis=3, split=[2, 4], outputs=2),
            *(graph.TopK(x, k=2, outputs=2) if opset == 9 else graph.TopK(x, [2], outputs=2)),
            resize(x, np.float32([1, 1, 2, 1.5])),
            resize(x, np.float32([1, 1, 2, 3]), mode="linear"),
            graph.Cast(graph.Dropout(x, ratio=0.3), to=TensorProto.INT32),
            opset=opset,
        )


ROWS = np.arange(21, dtype="f4").reshape(1, 3, 7)


@pytest.mark.parametrize(
    "make",
    [
        lambda g, x: g.MaxPool(x, kernel_shape=[8], strides=[2]),
        lambda g, x: g.Concat(x, np.zeros((1, 5, 0), "f4"), x, axis=2),
        lambda g, x: g.Slice(x, [-2], [2**63 - 1], [2], [-1]),
        lambda g, x: g.Slice(x, g.Sub([0], g.Shape(x, start=1, end=2)), [7], [2]),
        lambda g, x: g.Gather(floats(np.random.default_rng(0), 9), g.Shape(x)),
        lambda g, x: g.Resize(x, None, np.float32([1, 1, 1.1]), mode="linear"),
        lambda g, x: g.Resize(x, None, None, [1, 9, 46]),
        lambda g, x: g.Resize(
            x, None, None, [1, 41, 21], nearest_mode="floor", coordinate_transformation_mode="asymmetric"
        ),
        lambda g, x: g.Cast(
            g.Pow(g.Cast(x, to=TensorProto.DOUBLE), np.float64([5] * 7)), to=TensorProto.INT64
        ),
        lambda g, x: g.MatMul(g.Cast(x, to=TensorProto.INT64), np.arange(28).reshape(7, 4)),
    ],
)
def test_corners_where_onnx_runtime_sets_the_rule(make):
    graph = Graph()
    graph.check(make(graph, graph.input(ROWS, shape=["a", "b", "c"])))


def test_a_product_of_doubles_needs_no_memory_for_its_terms():
    graph, a = Graph(), np.random.default_rng(0).random((200, 200))
    (y,) = graph.load(graph.MatMul(graph.input(a), a), memory_limit=4 << 20).run(graph.feeds).values()
    np.testing.assert_allclose(y, a @ a)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("op", ["Sin", "Cos"])
def test_sines_are_right_at_any_angle(op, dtype):
    near_zeros = np.arange(1, 2**20, 997) * np.pi / 2
    for x in np.linspace(-9, 9, 9999), near_zeros, -np.geomspace(1e-30, np.finfo(dtype).max / 2, 9999):
        graph = Graph()
        (y,) = graph.load(getattr(graph, op)(graph.input(x.astype(dtype)))).run(graph.feeds).values()
        exact = getattr(np, op.lower())(x.astype(dtype).astype("f8"))
        np.testing.assert_allclose(y, exact, *((3e-7, 1e-12) if dtype == "f4" else (0, 4e-15)))


@pytest.mark.parametrize("length", [1, 2, 7, 20, 64, 97, 400, 1031])
def test_fourier_transforms_of_any_length(length):
    random, graph = np.random.default_rng(length), Graph()
    x, window = floats(random, 2, 3 * length, 2), floats(random, length)
    real = graph.input(x[..., :1].copy())
    outputs = [
        graph.DFT(graph.input(x)),
        graph.DFT(real, np.int64(length), inverse=1),
        graph.STFT(real, np.int64(length), window),
    ]
    spectra = [
        np.fft.fft(x.astype("f8") @ [1, 1j]),
        np.fft.ifft(x[:, :length, 0].astype("f8")),
        np.fft.rfft(x[..., 0].reshape(2, 3, length).astype("f8") * window),
    ]
    exact = [np.stack([z.real, z.imag], -1).astype("f4") for z in spectra]
    assert_agree(graph.load(*outputs).run(graph.feeds).values(), exact, 1e-6)


@pytest.mark.parametrize("size", [1, 2, 3, 5, 16, 17, 40, 96, 97, 300, 1000])
def test_a_row_is_reduced_alike_alone_among_others_and_as_a_column(size):
    x, graph = floats(np.random.default_rng(size), 70, size), Graph()
    x[3, size // 2] = np.nan
    rows = graph.input(x, "x", [None, size])
    columns = graph.input(x.T.copy())
    outputs = [
        op(y, [axis], keepdims=0)
        for op in (graph.ReduceSum, graph.ReduceMax)
        for y, axis in ((rows, 1), (columns, 0))
    ]
    model = graph.load(*outputs)
    sums, column_sums, maxima, column_maxima = model.run(graph.feeds).values()
    np.testing.assert_allclose(sums, x.astype("f8").sum(1), atol=1e-4)
    np.testing.assert_array_equal([sums, maxima, column_maxima], [column_sums, x.max(1), x.max(1)])
    np.testing.assert_array_equal(model.run({**graph.feeds, "x": x[:1]})[outputs[0]], sums[:1])


@pytest.mark.parametrize("size", [1, 2, 10, 32, 33, 70])
def test_argmax_and_argmin_take_the_first_of_ties_and_count_nan_as_largest(size):
    random = np.random.default_rng(size)
    x = random.integers(-9, 9, (500, size)).astype("f4")
    x[random.random(x.shape) < 0.03] = np.nan
    graph = GraphBuilder()
    given = graph.input("x", list(x.shape))
    outputs = {name: op(name, given, axis=1, keepdims=0) for name in ("ArgMax", "ArgMin")}
    found = graph.model({"x": given}, outputs).run({"x": x})
    ordered = np.nan_to_num(x, nan=100)
    np.testing.assert_array_equal(found["ArgMax"], ordered.argmax(1))
    np.testing.assert_array_equal(found["ArgMin"], ordered.argmin(1))
