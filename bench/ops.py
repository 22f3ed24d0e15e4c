"""Times each ONNX op alone beside ONNX Runtime, on one thread, and lists the slowest first."""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
from engines import session
from onnx import ValueInfoProto, helper, numpy_helper
from timing import best_median

import rondel

RANDOM = np.random.default_rng(0)
UNARY = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish "
    "Hardmax IsInf IsNaN LeakyRelu Log LogSoftmax LpNormalization Mish Neg Reciprocal Relu Round Selu Shrink "
    "Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Tan Tanh ThresholdedRelu Transpose Trilu NonZero"
)
BINARY = "Add Sub Mul Div Max Min Equal Less"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
# An op, its inputs, its attributes, and how many of the inputs are fed. The others are weights.
Case = tuple[str, list[Any], dict[str, Any], int]


def values(*shape: int, dtype: str = "f4") -> Any:
    if dtype[0] == "f":
        return RANDOM.uniform(0.1, 0.9, shape).astype(dtype)
    return RANDOM.integers(0 if dtype == "?" else 1, 2 if dtype == "?" else 100, shape).astype(dtype)


def ints(*numbers: int) -> Any:
    return np.array(numbers, np.int64)


def arithmetic() -> Iterator[Case]:
    x, flags = values(400, 500), values(400, 500, dtype="?")
    yield from ((op, [x + (op == "Acosh")], {}, 1) for op in UNARY.split())
    for dtype in "f4", "f8", "i8", "i4", "u1":
        yield from ((op, [values(400, 500, dtype=dtype)] * 2, {}, 2) for op in BINARY.split())
        yield "Where", [flags, *[values(400, 500, dtype=dtype)] * 2], {}, 3
        yield "Cast", [values(400, 500, dtype=dtype)], {"to": 1 if dtype != "f4" else 7}, 1
        yield "Transpose", [values(400, 500, dtype=dtype)], {}, 1
        yield "ReduceMax", [values(400, 500, dtype=dtype), ints(1)], {}, 1
    yield from ((op, [flags, flags], {}, 2) for op in ("And", "Or", "Xor"))
    yield from ((op, [values(400, 500, dtype="f8")], {}, 1) for op in ("Exp", "Tanh", "Sqrt"))
    yield from ((op, [x, x], {}, 2) for op in ("Pow", "PRelu", "Mean"))
    yield "Not", [flags], {}, 1
    yield "Pow", [x, np.float32(0.3)], {}, 1
    yield "Mod", [x, x.T.reshape(x.shape)], {"fmod": 1}, 2
    yield "Mod", [values(400, 500, dtype="i8"), ints(7)], {}, 1
    for rows, axis in (x, 0), (x, 1), (values(50_000, 4), 1):
        yield from ((f"Reduce{op}", [rows, ints(axis)], {}, 1) for op in REDUCTIONS.split())
        yield "ArgMax", [rows], {"axis": axis}, 1
        yield "CumSum", [rows, np.int64(axis)], {}, 1
        yield "TopK", [rows, ints(3)], {"axis": axis}, 1


def moves() -> Iterator[Case]:
    x, places = values(400, 500), values(400, 500, dtype="i8")
    for axis in 0, 1:
        yield "Concat", [x, x], {"axis": axis}, 2
        yield "Gather", [x, places[0]], {"axis": axis}, 2
        yield "GatherElements", [x, places], {"axis": axis}, 2
        yield "ScatterElements", [x, places, x], {"axis": axis}, 3
        yield "Slice", [x, ints(1), ints(399), ints(axis), ints(2)], {}, 1
    yield "GatherND", [x, places.reshape(-1, 2)], {}, 2
    yield "ScatterND", [x, places[:, :1], x], {}, 3
    yield "Expand", [x[:1], ints(400, 1)], {}, 1
    yield "Tile", [x, ints(2, 2)], {}, 1
    yield "OneHot", [places[0], np.int64(400), np.array([0, 1], "f4")], {}, 1
    yield "ReverseSequence", [values(100, 8, 256), places[0, :8]], {}, 2
    yield from (("Pad", [x, ints(2, 2, 2, 2)], {"mode": mode}, 1) for mode in ("constant", "reflect", "edge"))
    for mode in "nearest", "linear", "cubic":
        yield "Resize", [values(1, 16, 50, 50), None, np.array([1, 1, 2, 2], "f4")], {"mode": mode}, 1


def layers() -> Iterator[Case]:
    image, channels, codes = values(1, 32, 60, 60), values(32), values(200, 256, dtype="u1")
    for dtype in "f4", "f8", "i8", "i4":
        yield "MatMul", [values(128, 256, dtype=dtype), values(256, 256, dtype=dtype)], {}, 1
    yield "MatMul", [values(8, 100, 64), values(8, 64, 100)], {}, 2
    yield "MatMulInteger", [codes, values(256, 256, dtype="i1")], {}, 1
    yield "MatMulInteger", [codes, values(256, 256, dtype="i1")], {}, 2
    yield "ConvInteger", [values(1, 32, 60, 60, dtype="u1"), values(32, 32, 3, 3, dtype="u1")], {}, 1
    yield "DynamicQuantizeLinear", [image], {}, 1
    yield "QuantizeLinear", [image, np.float32(0.1), np.uint8(3)], {}, 1
    yield "DequantizeLinear", [codes, np.float32(0.1), np.uint8(3)], {}, 1
    for filters in (32, 32, 3, 3), (32, 32, 1, 1), (32, 1, 5, 5), (2, 32, 3, 3):
        yield "Conv", [image, values(*filters)], {"group": 32 // filters[1]}, 1
    yield "Conv", [values(1, 1, 16_000), values(1, 1, 65)], {}, 1
    yield "ConvTranspose", [image, values(32, 16, 4, 4)], {"strides": [2, 2]}, 1
    yield "ConvTranspose", [values(1, 32, 2000), values(32, 1, 20)], {"strides": [5]}, 1
    yield from (
        (op, [image], {"kernel_shape": [2, 2], "strides": [2, 2]}, 1) for op in ("MaxPool", "AveragePool")
    )
    yield from ((op, [image], {}, 1) for op in ("GlobalMaxPool", "GlobalAveragePool"))
    yield "BatchNormalization", [image, *[channels] * 4], {}, 1
    yield "InstanceNormalization", [image, channels, channels], {}, 1
    yield "LayerNormalization", [values(400, 500), values(500)], {}, 1
    for length in 512, 400:
        yield "DFT", [values(100, length, 1)], {}, 1
        yield "STFT", [values(1, 16_000, 1), np.int64(160), values(length)], {}, 1


def seconds_for(op: str, inputs: list[Any], attributes: dict[str, Any], fed: int) -> tuple[float, float]:
    """The time of a call in ONNX Runtime, and in Rondel."""
    names = ["" if x is None else f"x{k}" for k, x in enumerate(inputs)]
    feeds = {name: np.ascontiguousarray(x) for name, x in zip(names[:fed], inputs, strict=False)}
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    weights = [
        numpy_helper.from_array(np.asarray(x), name)
        for name, x in zip(names[fed:], inputs[fed:], strict=True)
        if name
    ]
    outputs = ["y0", "y1", "y2"][: {"TopK": 2, "DynamicQuantizeLinear": 3}.get(op, 1)]
    node = helper.make_node(op, names, outputs, **attributes)
    graph = helper.make_graph([node], op, ports, [ValueInfoProto(name=name) for name in outputs], weights)
    file = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10
    ).SerializeToString()
    theirs, ours = session(file, 1), rondel.load(file, threads=1)
    return best_median(lambda: theirs.run(None, feeds), 2, 0.01), best_median(
        lambda: ours.run(feeds), 2, 0.01
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", help="by default, all")
    wanted = parser.parse_args().ops
    rows = []
    for case in (*arithmetic(), *moves(), *layers()):
        op, inputs, attributes, _ = case
        if not wanted or op in wanted:
            theirs, ours = seconds_for(*case)
            given = [
                f"{x.dtype} {x.tolist() if x.size < 3 else list(x.shape)}"
                for x in inputs[:2]
                if x is not None
            ]
            rows.append(
                (
                    theirs / ours,
                    op,
                    ", ".join([*given, *map(str, attributes.values())]),
                    theirs * 1e6,
                    ours * 1e6,
                )
            )
    print("| Op | Inputs | ONNX Runtime, us | Rondel, us | Speed-up |\n|---|---|--:|--:|--:|")
    for ratio, op, given_text, theirs, ours in sorted(rows):
        print(f"| {op} | {given_text} | {theirs:.0f} | {ours:.0f} | {ratio:.2f} |")
    print(f"\nGeometric mean of {len(rows)}: {np.exp(np.mean(np.log([row[0] for row in rows]))):.2f}")


if __name__ == "__main__":
    main()
