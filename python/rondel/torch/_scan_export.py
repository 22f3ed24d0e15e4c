"""`scan` under `export`: the loop is one op in the trace, and its step is kept aside until conversion."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from rondel._core import Error, Term
from rondel.torch._aten import Step, converts
from rondel.torch._fused_scan import add_scan
from rondel.torch._recording import Recording, recording
from rondel.torch._routing import is_compiling
from rondel.torch._scan_call import ScanCall
from rondel.torch._step_graph import StepGraph, UnfusableError

# Its `steps` lists the step, the number of states and the direction of each traced scan.
_export = threading.local()


@contextmanager
def keeping_steps() -> Iterator[None]:
    """The scope of one trace and its conversion."""
    _export.steps = []
    try:
        yield
    except UnfusableError as error:
        raise Error("a scan cannot be exported: {}, at {}".format(*error.args)) from error
    finally:
        del _export.steps


def is_exporting() -> bool:
    return hasattr(_export, "steps")


@torch.library.custom_op("rondel::scan", mutates_args=())
def _scan(index: int, tensors: Sequence[Tensor]) -> list[Tensor]:
    raise Error("rondel::scan exists only in the traces of rondel.torch.export")


@_scan.register_fake
def _scan_sizes(index: int, tensors: Sequence[Tensor]) -> list[Tensor]:
    step, states, _ = _export.steps[index]
    outputs = [node.meta["val"] for node in step.results[states:]]
    stacks = [tensors[states].new_empty((tensors[states].shape[0], *y.shape), dtype=y.dtype) for y in outputs]
    return [*(each.new_empty(each.shape) for each in tensors[:states]), *stacks]


def run(call: ScanCall) -> Sequence[Tensor]:
    """Traces the call, or runs the plain loop where `export` runs the module to check the model."""
    if not is_compiling() or getattr(recording, "is_on", False):
        return call.loop()
    states = len(call.state)
    with disable_proxy_modes_tracing():
        arguments = [
            *(each.new_empty(each.shape) for each in call.state),
            *(x.new_empty(x.shape[1:]) for x in call.sequences),
        ]
        recorded = Recording(arguments, keeps_lines=True)
        slots = list(map(recorded.slot, recorded.call(call.step, arguments[:states], arguments[states:])))
        if recorded.problem:
            raise Error("a scan cannot be exported: {}, at {}".format(*recorded.problem))
        if any(each.is_complex() for each in recorded.tensors):
            raise Error(
                "a scan with complex values cannot be exported; write its step on the real and imaginary "
                "parts, as two real tensors"
            )
        step = StepGraph(recorded, slots)
    if step.noise:
        raise Error("a scan that samples noise cannot be exported; pass the noise in with its inputs")
    _export.steps.append((step, states, call.reverse))
    captures = [recorded.tensors[place] for place in recorded.captures]
    results: list[Tensor] = _scan(len(_export.steps) - 1, [*call.state, *call.sequences, *captures])
    return results


def first_sequence(node: Any) -> Tensor:
    """The tracer's value for the first input of a traced scan."""
    index, tensors = node.args
    _, states, _ = _export.steps[index]
    sequence: Tensor = tensors[states].meta["val"]
    return sequence


@converts("scan")
def _convert(conversion: Step, index: int, terms: Sequence[Any]) -> list[Term]:
    step, states, reverse = _export.steps[index]
    return add_scan(
        conversion.graph,
        step,
        states,
        dict(zip([*step.arguments, *step.captures], terms, strict=True)),
        reverse,
        has_gradient=False,
    )
