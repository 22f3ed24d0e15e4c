"""Each op's gradient, against PyTorch's in float64."""

import numpy as np
import pytest
import torch
from graphs import floats
from torch.nn import functional

import rondel
from rondel.graph import GraphBuilder, op

CUBE, ROW = (3, 4, 5), (5,)
INDICES = np.array([[3, 0], [3, -1]])
PICKS = np.random.default_rng(0).integers(0, 4, (3, 6, 5))
UNARY = {
    "Abs": torch.abs,
    "Asinh": torch.asinh,
    "Atan": torch.atan,
    "Cosh": torch.cosh,
    "Sinh": torch.sinh,
    "Expm1": torch.expm1,
    "Ceil": torch.ceil,
    "Cos": torch.cos,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Floor": torch.floor,
    "Neg": torch.neg,
    "Relu": torch.relu,
    "Round": torch.round,
    "Sigmoid": torch.sigmoid,
    "Sign": torch.sign,
    "Sin": torch.sin,
    "Softplus": functional.softplus,
    "Tanh": torch.tanh,
    "Gelu": functional.gelu,
    "Elu": functional.elu,
    "LeakyRelu": functional.leaky_relu,
    "HardSwish": functional.hardswish,
    "Identity": torch.clone,
    "HardSigmoid": lambda x: (0.2 * x + 0.5).clamp(0, 1),
    "Softmax": lambda x: x.softmax(-1),
    "LogSoftmax": lambda x: x.log_softmax(-1),
    "Flatten": lambda x: x.flatten(1),
}
POSITIVE = {"Log": torch.log, "Sqrt": torch.sqrt, "Reciprocal": torch.reciprocal}
# Each is given values between -1/2 and 1/2.
SMALL = {
    "Acos": torch.acos,
    "Asin": torch.asin,
    "Atanh": torch.atanh,
    "Tan": torch.tan,
    "Log1p": torch.log1p,
}
BINARY = {
    "Add": torch.add,
    "Sum": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": torch.div,
    "Max": torch.maximum,
    "Min": torch.minimum,
    "PRelu": lambda x, a: torch.where(x > 0, x, x * a),
}
REDUCE = {
    "Sum": torch.sum,
    "Mean": torch.mean,
    "LogSumExp": torch.logsumexp,
    "Max": torch.amax,
    "Min": torch.amin,
    "L2": lambda x, axes: torch.linalg.vector_norm(x, dim=axes),
    "SumSquare": lambda x, axes: (x * x).sum(axes),
}
PRODUCTS = [
    (CUBE, (5, 2)),
    ((4, 5), (3, 5, 2)),
    ((2, 1, 4, 5), (3, 5, 2)),
    (CUBE, ROW),
    (ROW, (3, 5, 2)),
    (ROW, ROW),
    (ROW, (5, 2)),
]

# The shapes of the inputs, and the function in each engine.
CASES = {
    **{name: ([CUBE], lambda x, name=name: op(name, x), theirs) for name, theirs in UNARY.items()},
    **{
        name: ([CUBE], lambda x, name=name: op(name, x * x + 1), lambda x, f=f: f(x * x + 1))
        for name, f in POSITIVE.items()
    },
    **{
        name: ([CUBE], lambda x, name=name: op(name, op("Sin", x) * 0.5), lambda x, f=f: f(x.sin() * 0.5))
        for name, f in SMALL.items()
    },
    **{
        name: ([(3, 1, 5), (4, 1)], lambda a, b, name=name: op(name, a, b), theirs)
        for name, theirs in BINARY.items()
    },
    **{
        f"Reduce{name}": (
            [CUBE],
            lambda x, name=name: op(f"Reduce{name}", x, [0, 2], keepdims=0),
            lambda x, f=f: f(x, (0, 2)),
        )
        for name, f in REDUCE.items()
    },
    **{f"MatMul {shapes}": (shapes, lambda a, b: op("MatMul", a, b), torch.matmul) for shapes in PRODUCTS},
    "Gemm": (
        [(5, 3), (4, 5), (4,)],
        lambda *all: op("Gemm", *all, transA=1, transB=1, alpha=0.5, beta=2.0),
        lambda a, b, c: 0.5 * a.T @ b.T + 2 * c,
    ),
    "Einsum": (
        [CUBE, (5, 4, 2)],
        lambda a, b: op("Einsum", a, b, equation="abc,cbd->db"),
        lambda a, b: torch.einsum("abc,cbd->db", a, b),
    ),
    "Acosh": ([CUBE], lambda x: op("Acosh", x * x + 2), lambda x: (x * x + 2).acosh()),
    "Mod": ([CUBE, ROW], lambda a, b: op("Mod", a, b * b + 1, fmod=1), lambda a, b: a.fmod(b * b + 1)),
    "ReduceProd": ([CUBE], lambda x: op("ReduceProd", x, [0], keepdims=0), lambda x: x.prod(0)),
    "CumSum": ([CUBE], lambda x: op("CumSum", x, 1), lambda x: x.cumsum(1)),
    "CumSum of the later items": (
        [CUBE],
        lambda x: op("CumSum", x, 1, reverse=1, exclusive=1),
        lambda x: x.sum(1, keepdim=True) - x.cumsum(1),
    ),
    "Tile": ([CUBE], lambda x: op("Tile", x, [2, 1, 3]), lambda x: x.tile(2, 1, 3)),
    "Gelu tanh": (
        [CUBE],
        lambda x: op("Gelu", x, approximate="tanh"),
        lambda x: functional.gelu(x, approximate="tanh"),
    ),
    "Pow": ([CUBE, ROW], lambda a, b: op("Pow", a * a + 1, b * 0.2), lambda a, b: (a * a + 1) ** (b * 0.2)),
    "Clip": ([CUBE], lambda x: op("Clip", x, -0.5, 1.0), lambda x: x.clamp(-0.5, 1)),
    "Where": (
        [CUBE, ROW],
        lambda a, b: op("Where", op("Less", a, 0.0), a, b),
        lambda a, b: torch.where(a < 0, a, b),
    ),
    "Cast": ([CUBE], lambda x: op("Cast", op("Sin", op("Cast", x, to="float64")), to="float32"), torch.sin),
    "Transpose": ([CUBE], lambda x: op("Transpose", x, perm=[1, 2, 0]), lambda x: x.permute(1, 2, 0)),
    "Reshape": (
        [CUBE],
        lambda x: op("Reshape", op("Transpose", x), [6, -1]),
        lambda x: x.permute(2, 1, 0).reshape(6, -1),
    ),
    "Squeeze": ([CUBE], lambda x: op("Squeeze", op("Unsqueeze", x, [0, 2]), [0]), lambda x: x[:, None]),
    "Expand": ([(4, 1)], lambda x: op("Expand", x, [*CUBE]), lambda x: x.expand(CUBE)),
    "Slice": ([CUBE], lambda x: op("Slice", x, [1, 4], [3, 0], [1, 2], [1, -2]), lambda x: x[:, 1:3, [4, 2]]),
    "Split": (
        [CUBE],
        lambda x: GraphBuilder(x._graph).add("Split", [x, [1, 3]], 2, axis=1)[1],
        lambda x: x[:, 1:],
    ),
    "Concat": (
        [CUBE, (3, 2, 5)],
        lambda a, b: op("Concat", a, b, a, axis=1),
        lambda a, b: torch.cat([a, b, a], 1),
    ),
    "Pad": ([CUBE], lambda x: op("Pad", x, [1, 2], None, [1]), lambda x: functional.pad(x, (0, 0, 1, 2))),
    **{
        f"Pad {ours}": (
            [CUBE],
            lambda x, mode=ours: op("Pad", x, [1, 2], None, [2], mode=mode),
            lambda x, mode=theirs: functional.pad(x, (1, 2), mode),
        )
        for ours, theirs in {"edge": "replicate", "reflect": "reflect", "wrap": "circular"}.items()
    },
    "Pad that crops": (
        [CUBE],
        lambda x: op("Pad", x, [-1, 2], None, [1]),
        lambda x: functional.pad(x, (0, 0, -1, 2)),
    ),
    "Gather": ([CUBE], lambda x: op("Gather", x, INDICES, axis=1), lambda x: x[:, INDICES]),
    "GatherElements": (
        [CUBE],
        lambda x: op("GatherElements", x, PICKS, axis=1),
        lambda x: x.gather(1, torch.tensor(PICKS)),
    ),
    "LayerNormalization": (
        [CUBE, ROW, ROW],
        lambda *all: op("LayerNormalization", *all),
        lambda x, *rest: functional.layer_norm(x, ROW, *rest),
    ),
    "Conv 1": (
        [(2, 4, 12), (6, 2, 3), (6,)],
        lambda *all: op("Conv", *all, group=2, strides=[2], dilations=[2], pads=[1, 1]),
        lambda *all: functional.conv1d(*all, 2, 1, 2, 2),
    ),
    "Conv 2": (
        [(2, 3, 7, 6), (4, 3, 3, 2)],
        lambda *all: op("Conv", *all, strides=[1, 3], pads=[2, 0, 2, 0]),
        lambda *all: functional.conv2d(*all, None, (1, 3), (2, 0)),
    ),
    "Conv depthwise": (
        [(2, 4, 9), (4, 1, 3)],
        lambda *all: op("Conv", *all, group=4),
        lambda *all: functional.conv1d(*all, groups=4),
    ),
    "Conv pointwise": ([(2, 4, 9), (3, 4, 1)], lambda *all: op("Conv", *all), functional.conv1d),
}


@pytest.mark.parametrize("name", CASES)
def test_a_gradient(name, tmp_path):
    (shapes, ours, theirs), random, graph = CASES[name], np.random.default_rng(0), GraphBuilder()
    values = {f"x{i}": floats(random, *shape, scale=2) for i, shape in enumerate(shapes)}
    tensors = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in values.values()]
    expected = theirs(*tensors)
    dy = floats(random, *expected.shape)
    expected.backward(torch.tensor(dy))

    inputs = {key: graph.input(key, value.shape) for key, value in values.items()}
    y = ours(*inputs.values())
    gradients = graph.gradients([y], [graph.constant(dy)], [*inputs.values()])
    graph.model(inputs, {"y": y, **dict(zip(inputs, gradients, strict=True))}).save(tmp_path / "m.rondel")
    results = rondel.load(tmp_path / "m.rondel").run(values).values()
    for found, wanted in zip(results, [expected, *(tensor.grad for tensor in tensors)], strict=True):
        np.testing.assert_allclose(found, wanted.detach(), rtol=2e-5, atol=2e-5)


def test_every_gradient_is_among_them():
    ops = {
        name[len("rondel.") : -len("Gradient")] for name in rondel.model_ops() if name.endswith("Gradient")
    }
    # Squeeze's case has the first, and the tests of the layers and of scans have the rest.
    assert ops - {name.split()[0] for name in CASES} == {
        "Unsqueeze",
        "RNN",
        "GRU",
        "LSTM",
        "Recurrent",
        "Dropout",
        "Normal",
        "Uniform",
    }


def test_mistakes_are_named():
    graph = GraphBuilder()
    x, other = graph.input("x", ["batch", 4]), graph.input("other", [4])
    for make, message in [
        (lambda: op("Sparsemax", x), 'no op "Sparsemax"'),
        (lambda: op("MatMul", x, np.ones((3, 2), "f4")), "MatMul: the summed sizes are 4 and 3"),
        (lambda: x + GraphBuilder().input("x", [1]), "another graph"),
        (lambda: graph.model({"x": x}, {"y": x + other}), "not among the 1 listed"),
        (
            lambda: graph.gradients([op("Hardmax", other)], [other], [other]),
            "Hardmax: this op has no gradient",
        ),
    ]:
        with pytest.raises(rondel.Error, match=message):
            make()
