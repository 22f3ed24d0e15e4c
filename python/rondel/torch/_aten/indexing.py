"""Converters for the ops that read or write by index."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from rondel._core import Term
from rondel.torch._aten.elementwise import detach
from rondel.torch._aten.shapes import cut
from rondel.torch._aten.table import CONVERTERS, Converter, Step, converts, refuse_if


def _positions(step: Step, x: Term, axis: int) -> Term:
    return step.Range(0, step.Gather(step.Shape(x), axis), 1)


def _put_along(
    step: Step, x: Term, axis: int, positions: Term, values: Term, rank: int = 0, reduction: str = "none"
) -> Term:
    """A copy of x in which these positions along the axis are replaced by `values`."""
    rank = rank or step.example(0).dim()
    order = [axis % rank, *(other for other in range(rank) if other != axis % rank)]
    rows = step.ScatterND(
        step.Transpose(x, perm=order),
        step.Unsqueeze(positions, [1]),
        step.Transpose(step.cast(values), perm=order),
        reduction=reduction,
    )
    return step.Transpose(rows, perm=np.argsort(order))


def _flat_index(step: Step, x: Term, indices: Sequence[Term | None]) -> tuple[Term, Term, int]:
    """Merges the indexed axes into one. Returns x in that shape, an index along it, and its place."""
    axes = [axis for axis, each in enumerate(indices) if each is not None]
    examples: Any = step.node.args[1]
    refuse_if(any(examples[axis].meta["val"].dtype == torch.bool for axis in axes), "a mask as an index")
    refuse_if(axes != list(range(axes[0], axes[-1] + 1)), "indexing axes that are not adjacent")
    shape, flat = step.Shape(x), step.cast(0, torch.int64)
    for axis in axes:
        size, index = step.Gather(shape, axis), step.cast(indices[axis], torch.int64)
        flat = flat * size + step.Gather(_positions(step, x, axis), index)
    joined = step.Concat(step.Shape(x, end=axes[0]), [-1], step.Shape(x, start=axes[-1] + 1), axis=0)
    return step.Reshape(x, joined), flat, axes[0]


@converts("index")
def _index(step: Step, x: Term, indices: Sequence[Term | None]) -> Term:
    merged, flat, axis = _flat_index(step, x, indices)
    return step.Gather(merged, flat, axis=axis)


@converts("index_put")
def _index_put(step: Step, x: Term, indices: Any, values: Any, accumulate: bool = False) -> Term:
    nodes: Any = step.node.args[1]
    if len(nodes) == 1 and nodes[0].meta["val"].dtype == torch.bool:
        refuse_if(accumulate or step.example(2).dim(), "anything but a number under a mask")
        added = np.arange(nodes[0].meta["val"].dim(), step.example(0).dim())
        return step.Where(step.Unsqueeze(indices[0], added), step.cast(values), x)
    refuse_if(step.has_gradient, "assignment by indices")
    merged, flat, axis = _flat_index(step, x, indices)
    before, after = step.Shape(merged, end=axis), step.Shape(merged, start=axis + 1)
    values = step.Expand(step.cast(values), step.Concat(before, step.Shape(flat), after, axis=0))
    values = step.Reshape(values, step.Concat(before, [-1], after, axis=0))
    rank = step.example(0).dim() + 1 - sum(each is not None for each in indices)
    put = _put_along(
        step, merged, axis, step.Reshape(flat, [-1]), values, rank, "add" if accumulate else "none"
    )
    return step.Reshape(put, step.Shape(x))


@converts("slice_scatter")
def _put_slice(
    step: Step, x: Term, values: Term, axis: int = 0, start: Any = None, end: Any = None, stride: int = 1
) -> Any:
    if statically_known_true(step.example(1).shape[axis] == step.example(0).shape[axis]):
        return step.cast(values)
    if stride != 1:
        return _put_along(step, x, axis, cut(step, _positions(step, x, axis), 0, start, end, stride), values)
    after = cut(step, cut(step, x, axis, start), axis, step.Gather(step.Shape(values), axis))
    return step.Concat(
        cut(step, x, axis, 0, 0 if start is None else start), step.cast(values), after, axis=axis
    )


@converts("embedding")
def _embedding(
    step: Step, table: Term, ids: Term, padding: int = -1, by_frequency: bool = False, *_: Any
) -> Term:
    refuse_if(by_frequency and step.has_gradient, "scale_grad_by_freq")
    rows = step.Gather(table, ids, allow_negative=0)
    if padding < 0 or not step.has_gradient:
        return rows
    is_padding = step.Equal(step.Unsqueeze(ids, [-1]), step.cast(padding, step.example(1).dtype))
    return step.Where(is_padding, detach(step, rows), rows)


_INDEXING_OPS: dict[str, Converter] = {
    "select": lambda step, x, axis, index: step.Gather(x, index, axis=axis),
    # Unlike indexing with brackets, these four refuse negative indices.
    "index_select": lambda step, x, axis, index: step.Gather(
        x, step.Reshape(index, [-1]), axis=axis, allow_negative=0
    ),
    "gather": lambda step, x, axis, index, **_: step.GatherElements(x, index, axis=axis, allow_negative=0),
    "scatter": lambda step, x, axis, index, values: step.ScatterElements(
        x, index, step.Expand(step.cast(values), step.Shape(index)), axis=axis, allow_negative=0
    ),
    "scatter_add": lambda step, x, axis, index, values: step.ScatterElements(
        x, index, values, axis=axis, reduction="add", allow_negative=0
    ),
    "select_scatter": lambda step, x, values, axis, index: _put_along(
        step, x, axis, step.sizes([index]), step.Unsqueeze(values, [axis])
    ),
}
CONVERTERS.update(_INDEXING_OPS)
