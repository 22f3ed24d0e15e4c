"""Sums the weight gradients of all the single steps in a pass, with one GEMM for many steps.

A *pass* is the steps that one thread takes with the same weights. Autograd sees each step depend on the
pass's node instead of on the weights, so it runs that node after them all. Meanwhile each step's backward
leaves its part with the pass. A pass ends when a weight changes, when its node has run, or when its graph is
freed.
"""

import operator
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rondel._core import PendingStep, Stepper
from rondel.torch._call import Gradients

_backward_call: Any = torch._C._current_graph_task_id
_will_run: Any = torch._C._will_engine_execute_node


@torch.compiler.disable  # type: ignore[untyped-decorator]
def untraced(
    backward: Callable[..., tuple[Tensor | None, ...]], *arguments: Any
) -> tuple[Tensor | None, ...]:
    """Runs a node's backward outside compiled autograd, which cannot follow what a pass keeps."""
    return backward(*arguments)


def _rows_for_a_gemm(weights: Sequence[Tensor]) -> int:
    """How many rows of steps to gather: enough to repay adding to the totals, which grows with the weights.

    More would leave the cache, and hold tapes that activation checkpointing means to free.
    """
    return min(max(sum(weight.numel() for weight in weights) // 512, 128), 768)


class Sums:
    """The weight gradients of a pass in one call of `backward`, so far."""

    def __init__(self, stepper: Stepper, weights: list[Tensor], wanted: Sequence[bool]) -> None:
        self.stepper, self.weights, self.wanted = stepper, weights, wanted
        self.pending: list[PendingStep] = []
        self.rows, self.most_rows = 0, _rows_for_a_gemm(weights)
        self.totals: Gradients = [None] * len(weights)

    def add(self, gradients: Gradients) -> None:
        self.totals = [
            total if part is None else part if total is None else total + part
            for total, part in zip(self.totals, gradients, strict=True)
        ]

    def add_later(self, step: PendingStep) -> None:
        self.pending.append(step)
        self.rows += step.batch
        if self.rows >= self.most_rows:
            self.flush()

    def flush(self) -> None:
        if self.pending:
            self.add(self.stepper.weight_gradients(self.weights, self.pending, self.wanted))
        self.pending, self.rows = [], 0


class RondelRnnWeights(torch.autograd.Function):
    """A pass's node. It saves no tensor, so it serves any number of calls of `backward`."""

    @staticmethod
    def forward(ctx: Any, *weights: Tensor) -> Tensor:
        ctx.sums, ctx.finished = {}, set()  # by call of `backward`, as those may nest or overlap
        ctx.set_materialize_grads(False)
        return weights[0].new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.compiler.is_dynamo_compiling():
            return tuple(untraced(RondelRnnWeights.backward, ctx, None))
        ctx.finished.add(_backward_call())
        if (sums := ctx.sums.pop(_backward_call(), None)) is None:
            return (None,) * len(ctx.needs_input_grad)
        sums.flush()
        return tuple(sums.totals)


def _marks(weights: Sequence[Tensor]) -> list[int]:
    return [weight._version if weight.requires_grad else -1 for weight in weights]


class Pass:
    """The steps' nodes own this. `link` is the tensor through which they depend on the pass's node."""

    def __init__(self, stepper: Stepper, weights: list[Tensor], marks: list[int]) -> None:
        self.stepper, self.weights, self.marks = stepper, weights, marks
        self.link = RondelRnnWeights.apply(*weights)
        self.node = self.link.grad_fn

    def sums(self, weights: list[Tensor]) -> Sums | None:
        """Those of the present call of `backward`, or None if it does not ask for the weights' gradients."""
        call, node = _backward_call(), self.node
        sums: Sums | None = node.sums.get(call)
        if sums is None and _will_run(node):
            sums = node.sums[call] = Sums(self.stepper, weights, node.needs_input_grad)
        return sums


class _OpenPasses(threading.local):
    def __init__(self) -> None:
        self.by_weight: weakref.WeakValueDictionary[int, Pass] = weakref.WeakValueDictionary()


_open = _OpenPasses()


def pass_of(stepper: Stepper, weights: list[Tensor]) -> Pass | None:
    """The open pass with these weights, or a new one. None if no weight requires a gradient."""
    marks, key = _marks(weights), id(weights[1])
    found = _open.by_weight.get(key)
    if (
        found is not None
        and found.stepper is stepper
        and found.marks == marks
        and all(map(operator.is_, found.weights, weights))
        and not found.node.finished
    ):
        return found
    if max(marks) < 0:
        return None
    found = _open.by_weight[key] = Pass(stepper, weights, marks)
    return found
