"""Converters for reductions, running totals, softmax and sorting."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from rondel._core import Term
from rondel.torch._aten.table import CONVERTERS, Converter, Step, converts, op_name, refuse_if


def _reduction(op: str) -> Converter:
    def convert(step: Step, x: Term, dim: Any = None, keepdim: bool = False, **_: Any) -> Any:
        axes = None if dim is None else np.atleast_1d(np.array(dim, np.int64))
        values = getattr(step, f"Reduce{op}")(step.cast(x), axes, keepdims=keepdim)
        if not isinstance(step.example(), tuple | list):
            return values
        return values, getattr(step, f"Arg{op}")(x, axis=dim, keepdims=keepdim)

    return convert


for _key, _name in {
    "sum": "Sum",
    "mean": "Mean",
    "prod": "Prod",
    "amax": "Max",
    "max": "Max",
    "any": "Max",
    "amin": "Min",
    "min": "Min",
}.items():
    CONVERTERS[_key] = _reduction(_name)


@converts("linalg_vector_norm")
def _norm(step: Step, x: Term, order: float = 2, *rest: Any, **options: Any) -> Any:
    refuse_if(order not in (1, 2, np.inf), f"order {order}")
    return _reduction({1: "Sum", 2: "L2", np.inf: "Max"}[order])(
        step, x if order == 2 else step.Abs(x), *rest, **options
    )


@converts("argmax", "argmin")
def _position(step: Step, x: Term, dim: int | None = None, keepdim: bool = False) -> Any:
    op = step.ArgMax if op_name(step.node) == "argmax" else step.ArgMin
    return op(step.Reshape(x, [-1]) if dim is None else x, axis=dim or 0, keepdims=keepdim)


@converts("var")
def _variance(
    step: Step, x: Term, dim: Any = None, *, correction: float | None = None, keepdim: bool = False
) -> Any:
    mean = step.ReduceMean(x, dim)
    count = step.cast(step.Size(x) / step.Size(mean))
    return step.ReduceSumSquare(x - mean, dim, keepdims=keepdim) / (
        count - (1 if correction is None else correction)
    )


converts("softmax", "_softmax")(lambda step, x, axis, *_: step.Softmax(step.cast(x), axis=axis))
converts("log_softmax", "_log_softmax")(lambda step, x, axis, *_: step.LogSoftmax(step.cast(x), axis=axis))
converts("topk")(
    lambda step, x, k, axis=-1, largest=True, *_: step.graph.add(
        "TopK", [x, step.sizes([k])], 2, axis=axis, largest=largest
    )
)


@converts("sort")
def _sort(step: Step, x: Term, dim: int = -1, descending: bool = False, **_: Any) -> Any:
    return step.graph.add("TopK", [x, step.Gather(step.Shape(x), [dim])], 2, axis=dim, largest=descending)


@converts("adaptive_max_pool2d")
def _global_max(step: Step, x: Term, sizes: Sequence[Any]) -> Any:
    refuse_if(list(sizes) != [1, 1], "an output size other than 1")
    return (step.ReduceMax(x, [-2, -1], keepdims=1),)


converts("logsumexp")(
    lambda step, x, axes, keepdim=False: step.ReduceLogSumExp(step.cast(x), axes, keepdims=keepdim)
)
converts("cumsum")(lambda step, x, axis, **_: step.CumSum(step.cast(x), axis))
converts("cumprod")(lambda step, x, axis, **_: step.CumProd(step.cast(x), axis))


def _running(step: Step, x: Term, axis: int, first: Sequence[Term], update: Callable[..., list[Term]]) -> Any:
    """Scans along an axis of x, and returns each state at every position. `first` are scalars."""
    refuse_if(step.has_gradient, "within a step, it")
    order = list(range(step.example(0).dim()))
    order.insert(0, order.pop(axis))
    x = step.Transpose(x, perm=order)
    state = [step.Expand(each, step.Shape(x, start=1)) for each in first]
    results = step.graph.scan(state, [x], lambda state, frames: update(*state, *frames) * 2)
    return [step.Transpose(each, perm=np.argsort(order)) for each in results[len(first) :]]


@converts("logcumsumexp", "_logcumsumexp")
def _log_of_running_sum(step: Step, x: Term, axis: int) -> Any:
    """Adds each term in log space. Subtracting one maximum from all would lose early terms far below it."""

    def update(total: Term, term: Term) -> list[Term]:
        gap = step.Where(step.Equal(total, term), step.cast(0), step.Abs(total - term))  # also for infinities
        return [step.Max(total, term) + step.Log1p(step.Exp(-gap))]

    return _running(step, x, axis, [step.cast(-math.inf)], update)[0]


@converts("cummax", "cummin")
def _running_extreme(step: Step, x: Term, axis: int) -> Any:
    passes = step.GreaterOrEqual if op_name(step.node) == "cummax" else step.LessOrEqual
    zero = step.cast(0, torch.int64)

    def update(best: Term, index: Term, count: Term, value: Term) -> list[Term]:
        is_nan = step.Not(step.Equal(value, value))
        wins = step.Or(step.Or(step.Equal(count, zero), is_nan), passes(value, best))
        return [step.Where(wins, value, best), step.Where(wins, count, index), count + 1]

    return _running(step, x, axis, [step.cast(0), zero, zero], update)[:2]
