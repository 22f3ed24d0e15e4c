"""Converters for the ops that reshape, cut, join, pad or fill tensors."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from rondel._core import Term
from rondel.torch._aten.table import CONVERTERS, Converter, Step, converts, dtype_of, refuse_if

_END = 2**63 - 1


@converts("view", "reshape", "_unsafe_view")
def _view(step: Step, x: Term, shape: Sequence[Any]) -> Term:
    refuse_if(isinstance(shape, torch.dtype), "a view as another dtype")
    return step.Reshape(x, step.sizes(shape), allowzero=1)


@converts("squeeze")
def _squeeze(step: Step, x: Term, axes: Any = None) -> Term:
    shape = step.example(0).shape
    listed = range(len(shape)) if axes is None else np.atleast_1d(axes).tolist()
    ones = [axis for axis in listed if shape and isinstance(shape[axis], int) and shape[axis] == 1]
    return step.Squeeze(x, ones) if ones else x


@converts("as_strided")
def _restride(step: Step, x: Term, *_: Any) -> Term:
    def layout(tensor: Any) -> list[str]:
        return [
            str(tensor.storage_offset()),
            *(
                "1" if str(size) == "1" else f"{size} {stride}"
                for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
            ),
        ]

    refuse_if(layout(step.example(0)) != layout(step.example()), "moving values")
    return x


@converts("slice")
def cut(step: Step, x: Term, axis: int = 0, start: Any = None, end: Any = None, stride: int = 1) -> Term:
    return step.Slice(
        x,
        step.sizes([0 if start is None else start]),
        step.sizes([_END if end is None else end]),
        [axis],
        [stride],
    )


@converts("t", "transpose")
def _transpose(step: Step, x: Term, first: int = 0, second: int = -1) -> Term:
    order = list(range(step.example().dim()))
    if not order:
        return x
    order[first], order[second] = order[second], order[first]
    return step.Transpose(x, perm=order)


@converts("copy")
def _copy(step: Step, x: Term, values: Any, *_: Any) -> Any:
    is_whole = str(getattr(step.example(1), "shape", None)) == str(step.example(0).shape)
    return step.cast(values) if is_whole else step.Expand(step.cast(values), step.Shape(x))


@converts("stack")
def _stack(step: Step, parts: Sequence[Term], axis: int = 0) -> Term:
    return step.Concat(*(step.Unsqueeze(step.cast(part), [axis]) for part in parts), axis=axis)


def _filled(number: float | None, sizes_at: int | None) -> Converter:
    """For an op that fills a new tensor. Its last argument is the number, unless `number` is given."""

    def convert(step: Step, *args: Any, **_: Any) -> Term:
        shape = step.Shape(args[0]) if sizes_at is None else step.sizes(args[sizes_at])
        return step.Expand(step.cast(args[-1] if number is None else number), shape)

    return convert


def _pad(mode: str) -> Converter:
    def convert(step: Step, x: Term, pads: Sequence[Any], value: float = 0) -> Term:
        axes = [-1 - i for i in range(len(pads) // 2)]
        return step.Pad(x, step.sizes([*pads[::2], *pads[1::2]]), step.cast(value), axes, mode=mode)

    return convert


@converts("arange")
def _arange(step: Step, *bounds: Any, **_: Any) -> Term:
    start, end, stride = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    # PyTorch counts the values in float64 for any dtype of floats.
    dtype = torch.float64 if dtype_of(step.example()).is_floating_point else None
    values: Term = step.cast(step.Range(*(step.cast(each, dtype) for each in (start, end, stride))))
    return values


_SHAPE_OPS: dict[Any, Converter] = {
    "sym_size": lambda step, x, axis: step.Gather(step.Shape(x), axis),
    # The tracer only asserts that this is not negative.
    "sym_storage_offset": lambda step, x: step.cast(0),
    "sym_numel": lambda step, x: step.Size(x),
    "permute": lambda step, x, order: step.Transpose(x, perm=[axis % len(order) for axis in order]),
    "unsqueeze": lambda step, x, axis: step.Unsqueeze(x, [axis]),
    "expand": lambda step, x, shape, **_: step.Expand(
        x, step.sizes([1 if isinstance(size, int) and size < 0 else size for size in shape])
    ),
    "repeat": lambda step, x, counts: step.Tile(step.Expand(x, [1] * len(counts)), step.sizes(counts)),
    "flip": lambda step, x, axes: step.Slice(
        x, [-1] * len(axes), [-_END] * len(axes), axes, [-1] * len(axes)
    ),
    "cat": lambda step, parts, axis=0: step.Concat(*map(step.cast, parts), axis=axis),
    "split_with_sizes": lambda step, x, sizes, axis=0: step.graph.add(
        "Split", [x, step.sizes(sizes)], len(sizes), axis=axis
    ),
    "unfold": lambda step, x, axis, size, stride: step.graph.add(
        "rondel.Unfold", [x, step.sizes([size])], axis=axis, step=stride
    )[0],
    "full": _filled(None, 0),
    "ones": _filled(1, 0),
    "new_ones": _filled(1, 1),
    "new_full": _filled(None, 1),
    "ones_like": _filled(1, None),
    **dict.fromkeys(["zeros", "empty"], _filled(0, 0)),
    **dict.fromkeys(["new_zeros", "new_empty"], _filled(0, 1)),
    **dict.fromkeys(["zeros_like", "empty_like", "zero"], _filled(0, None)),
    **dict.fromkeys(["full_like", "fill"], _filled(None, None)),
    "constant_pad_nd": _pad("constant"),
    **{
        f"{name}_pad{rank}d": _pad(mode)
        for name, mode in [("reflection", "reflect"), ("replication", "edge")]
        for rank in (1, 2, 3)
    },
    operator.getitem: lambda step, results, index: results[index],
}
CONVERTERS.update(_SHAPE_OPS)
converts("_local_scalar_dense", "item")(lambda step, x: step.cast(step.Reshape(x, step.sizes([]))))
