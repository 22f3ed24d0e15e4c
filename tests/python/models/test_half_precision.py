"""float16 and bfloat16 graphs compute in float32, from their inputs to their outputs."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import rondel

X = np.float16([3, 300])  # whose square overflows
HEAD = "square = Mul(x, x)"
BODIES = {
    "next op": f"{HEAD} y = Sqrt(square)",
    "moved": f"""{HEAD} both = Concat<axis = 0>(square, x) picks = Constant<value = int64[2] {{0, 1}}>()
        picked = Gather(both, picks) y = Sqrt(picked)""",
    "constants": """c = Constant<value = int64[2] {3, 300}>() half = Cast<to = 10>(c) square = Mul(half, half)
        y = Sqrt(square)""",
    "branch": f"""{HEAD} top = ReduceMax<keepdims = 0>(x) go = Cast<to = 9>(top)
        chosen = If(go) <then_branch = a () => (float16[2] p) {{ p = Identity(square) }},
                         else_branch = b () => (float16[2] q) {{ q = Identity(x) }}>
        y = Sqrt(chosen)""",
    "loop": """n = Constant<value = int64 {1}>()
        square = Loop(n, "", x) <body = b (int64 i, bool c, float16[2] v) => (bool more, float16[2] w) {
            more = Identity(c) w = Mul(v, v) }>
        y = Sqrt(square)""",
    "matmul": """axis = Constant<value = int64[2] {1, 2}>() m = Unsqueeze(x, axis) square = MatMul(m, m)
        root = Sqrt(square) y = Squeeze(root, axis)""",
}


def run(body, x=X, kind="float16"):
    text = f'<ir_version: 8, opset_import: ["" : 17]> g ({kind}[2] x) => ({kind}[2] y) {{ {body} }}'
    return rondel.load(onnx.parser.parse_model(text).SerializeToString()).run({"x": x})["y"]


@pytest.mark.parametrize("name", BODIES)
def test_nothing_overflows_between_ops(name):
    np.testing.assert_array_equal(run(BODIES[name]), X, strict=True)


def test_bfloat16_is_not_rounded_between_ops():
    x = np.array([1, 512], ml_dtypes.bfloat16)
    y = run("one = Div(x, x) more = Add(x, one) y = Sub(more, x)", x, "bfloat16")
    assert np.asarray(rondel.cast(y, "float32")).tolist() == [1, 1]


def test_a_cast_does_round():
    assert run(f"{HEAD} half = Cast<to = 10>(square) y = Sqrt(half)").tolist() == [3, np.inf]
