"""`scan`: records one step at each call, and runs the fused loop that belongs to those ops."""

import contextlib
import functools
import warnings
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rondel._core import Error
from rondel.torch import _scan_export
from rondel.torch._fused_scan import FusedScan
from rondel.torch._recording import Recording, Slot, recording, traits, users_line
from rondel.torch._references import References
from rondel.torch._routing import is_captured, is_transformed, reason_to_decline
from rondel.torch._scan_call import ScanCall, StepFunction
from rondel.torch._step_graph import StepGraph, UnfusableError
from rondel.torch._unrecorded import Unrecorded, holders

_MOST_KEPT = 256  # fused loops
# Which of these ops PyTorch uses depends on strides and on what needs a gradient, and so differs between
# steps.
_INCIDENTAL = frozenset(
    "_reshape_alias _unsafe_view add addmm alias bmm clone detach expand mm mv permute squeeze t transpose "
    "unsqueeze view".split()
)

_known: OrderedDict[Any, FusedScan | UnfusableError] = OrderedDict()
_warned: set[str] = set()


def _warn(reason: str, line: str) -> None:
    message = f"rondel.torch.scan runs a plain loop: {reason}, at {line}"
    if message not in _warned:
        _warned.add(message)
        file, _, number = line.rpartition(":")
        warnings.warn_explicit(message, UserWarning, file, int(number))


def _reason_against(tensors: Sequence[Tensor]) -> str | None:
    for tensor in tensors:
        if not tensor.is_cpu or tensor.is_complex() or tensor.is_quantized:
            return f"a tensor is {tensor.dtype} on {tensor.device}"
    # The layers have routes for these two, and a fused loop has none.
    if torch.is_autocast_enabled("cpu"):
        return "autocast is on"
    if is_transformed():
        return "a torch.func transform or forward-mode differentiation is on"
    return reason_to_decline([tensor for tensor in tensors if tensor.is_floating_point()])


class _RecordedStep:
    """One real step of a call, and its recording."""

    def __init__(
        self, call: ScanCall, state: Sequence[Tensor], count: int, watch: Unrecorded | None = None
    ) -> None:
        # Views, since one tensor may be two states, or a state that the step also closes over.
        arguments = [*(each.view_as(each) for each in state), *call.frames(count)]
        self.ops = Recording(arguments, numbers_vary=True, keeps_lines=watch is not None)
        self.watch = watch
        with watch or contextlib.nullcontext():
            self.results = self.ops.call(call.step, arguments[: len(state)], arguments[len(state) :])
        self.slots = tuple(map(self.ops.slot, self.results))
        self.captures = [self.ops.tensors[place] for place in self.ops.captures]

    def _outline(self) -> list[Any]:
        def constants(value: Any) -> Any:
            return (
                None
                if isinstance(value, Slot)
                else tuple(map(constants, value))
                if isinstance(value, tuple)
                else value
            )

        ops = (op for op in self.ops.ops if traits[op.function].name not in _INCIDENTAL)
        return [(op.function, constants(op.arguments), constants(op.options)) for op in ops]

    def is_repeated_by(self, later: "_RecordedStep") -> bool:
        """Whether the next step does the same. It does unless Python keeps count or holds its own state."""

        def is_same(a: Tensor, b: Tensor) -> bool:
            is_new_constant = id(b) not in self.ops.places and not b.requires_grad
            return a is b or (is_new_constant and a.dtype == b.dtype and torch.equal(a, b))

        return (self._outline(), repr(self.ops.numbers), len(self.captures)) == (
            later._outline(),
            repr(later.ops.numbers),
            len(later.captures),
        ) and all(map(is_same, self.captures, later.captures))


def _code_of(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__code__", type(function))


def _fuse(
    call: ScanCall, first: _RecordedStep, done: list[list[Tensor]], wants_gradient: list[bool]
) -> FusedScan:
    """Makes the fused loop. Records any second step to check the first, and appends its results to `done`."""
    line, states, second = users_line(), len(call.state), first
    if call.steps > 1:
        second = _RecordedStep(call, first.results[:states], 1, Unrecorded(call.function))
        done.append(second.results)
    if second.ops.problem:
        raise UnfusableError(*second.ops.problem)
    graph = StepGraph(second.ops, second.slots)
    assert second.watch is not None
    second.watch.check(second.ops, graph.varying_places)
    if second is not first and not first.is_repeated_by(second):
        raise UnfusableError(
            "the step does other things at its second call, so it keeps state outside `state`", line
        )
    try:
        return FusedScan(graph, states, call.reverse, wants_gradient, lambda reason: _warn(reason, line))
    except Error as error:
        raise UnfusableError(str(error), line) from error


def _run(call: ScanCall) -> Sequence[Tensor]:
    # An outer scan fuses an inner loop with its own step.
    if call.steps == 0 or getattr(recording, "is_on", False):
        return call.loop()
    if reason := "PyTorch is tracing" if is_captured() else _reason_against([*call.state, *call.sequences]):
        _warn(reason, users_line())
        return call.loop()
    # A lone step is not repeated, so it may change Python's state, and its loop serves no longer call.
    is_lone = call.steps == 1
    references = None if is_lone else References(call.function)
    first = _RecordedStep(call, call.state, 0, Unrecorded(None) if is_lone else None)
    done = [first.results]
    reason = _reason_against(first.captures)
    if problem := first.ops.problem or (reason and (reason, users_line())):
        _warn(*problem)
        return call.loop(done)

    tensors = [*call.state, *call.sequences, *first.captures]
    wants_gradient = [each.requires_grad and torch.is_grad_enabled() for each in tensors]
    given = (*first.ops.tensors[: first.ops.argument_count], *first.captures)
    kinds = tuple([(each.shape, each.dtype) for each in given])
    key = (
        _code_of(call.function),
        call.reverse,
        references and references.changes(),
        len(call.state),
        kinds,
        tuple(wants_gradient),
        first.slots,
        first.ops.autograd_marks(),
        holders(first.ops),
        *first.ops.ops,
    )
    fused = _known.pop(key, None)
    if fused is None:
        try:
            fused = _fuse(call, first, done, wants_gradient)
        except UnfusableError as error:
            fused = UnfusableError(*error.args)  # without the traceback, which holds tensors
    _known[key] = fused
    while len(_known) > _MOST_KEPT:
        _known.popitem(last=False)
    if isinstance(fused, UnfusableError):
        _warn(*fused.args)
        return call.loop(done)
    if first.ops.random_state is not None:  # so that the first call draws as later ones do
        torch.default_generator.set_state(first.ops.random_state)
    try:
        return fused(tensors, first.ops.numbers)
    except Error as error:
        reason = str(error)
    results = call.loop(done)  # which raises PyTorch's own error for bad values
    _warn(reason, users_line())
    return results


@torch.compiler.disable  # type: ignore[untyped-decorator]
def scan(
    step: StepFunction,
    state: Any,
    inputs: Any,
    lengths: Any = None,
    resets: Any = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Runs `step` along the first axis of `inputs` as one fused loop, with gradients. It equals this:

    ```python
    ys = []
    for frame in inputs:
        state, y = step(state, frame)
        ys.append(y)
    return state, torch.stack(ys)
    ```

    Each of `state`, `inputs` and `y` is a tensor, or a tuple or dict of tensors. `step` is any function or
    module, and what it closes over gets its gradient. To be fused, it must keep all that changes from step
    to step in `state` or `inputs`.

    `lengths` [batch] gives the steps of each sequence: past them the state stays and y is zero. `resets`
    [steps, batch] marks the steps before which the state is zeroed. With either, the batch is the first axis
    of the state and of y. `reverse` runs from the last step to the first.

    A step that cannot be fused runs as the plain loop, with one warning that says why.
    """
    call = ScanCall(step, state, inputs, lengths, resets, reverse)
    return call.result(_scan_export.run(call) if _scan_export.is_exporting() else _run(call))
