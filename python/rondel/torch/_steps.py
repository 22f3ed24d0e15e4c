"""The short route for a call of one step, as agents and decoders make: one native call each way."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rondel._core import Error, StepLayout, Stepper
from rondel.torch import _autograd, _eager, _frozen, _kernels
from rondel.torch._call import Call, Gradients, Spec
from rondel.torch._passes import pass_of, untraced
from rondel.torch._routing import is_captured, is_plain_eager

CELL, TIME_MAJOR, BATCH_FIRST = StepLayout.cell, StepLayout.time_major, StepLayout.batch_first


@functools.lru_cache(maxsize=256)
def _stepper(spec: Spec, layout: StepLayout) -> Stepper | None:
    if spec.bidirectional or spec.has_dropout():
        return None
    try:
        return Stepper(_kernels.config(spec), layout, torch)
    except Error:  # sizes past the engine's limits, which the stock code may yet run in another dtype
        return None


class RondelRnnStep(torch.autograd.Function):
    """Puts a step that has already been taken into the graph."""

    @staticmethod
    def forward(ctx: Any, taken: tuple[Any, ...], x: Tensor, h: Any, c: Any, _link: Any) -> tuple[Any, ...]:
        (y, next_h, next_c, tape), weights, ctx.parts = taken
        ctx.save_for_backward(tape, x, h, c, *weights)
        ctx.set_materialize_grads(False)
        return y, next_h, next_c

    @staticmethod
    def backward(ctx: Any, dy: Any, dh: Any, dc: Any) -> tuple[Tensor | None, ...]:
        if torch.compiler.is_dynamo_compiling():
            # Compiled autograd also needs a tensor for the link's gradient.
            *others, _ = untraced(RondelRnnStep.backward, ctx, dy, dh, dc)
            return *others, torch.empty(0) if ctx.needs_input_grad[4] else None
        spec, stepper, owner = ctx.parts
        tape, x, h, c, *weights = ctx.saved_tensors
        wanted = ctx.needs_input_grad[1:4]
        sums = None if owner is None else owner.sums(weights)
        is_plain = not torch.is_grad_enabled() and not is_captured()
        if is_plain and (found := stepper.backward(weights, x, tape, dy, dh, dc, *wanted)):
            if sums is not None:
                sums.add_later(found[3])
            return None, found[0], found[1], found[2], None
        wanted = (*wanted, *([False] * len(weights) if sums is None else sums.wanted))
        gradients = _gradients_as_sequence(Call(spec, weights, x, h, c), tape, (dy, dh, dc), wanted)
        if sums is not None:
            sums.add(gradients[3:])
        return None, *gradients[:3], None


# Function.apply only adds support for torch.func, and that takes as long as a small step.
_record: Any = super(torch.autograd.Function, RondelRnnStep).apply


def _gradients_as_sequence(
    step: Call, tape: Tensor, upstream: Gradients, wanted: Sequence[bool]
) -> Gradients:
    """The general backward pass, on the step as a time-major sequence of length 1."""

    def shaped(*tensors: Tensor | None) -> list[Any]:
        return [None if t is None else t.reshape(-1, tape.shape[0], t.shape[-1]) for t in tensors]

    call = Call(step.spec, step.weights, *shaped(step.x, step.h, step.c))
    found = _autograd.gradients_of(call, tape, [*shaped(*upstream), None], wanted, _eager.backward)
    return [
        None if gradient is None or given is None else gradient.reshape(given.shape)
        for gradient, given in zip(found, step.differentiable(), strict=True)
    ]


def _has_one_step(x: Any, layout: StepLayout) -> bool:
    if not isinstance(x, Tensor) or x.is_nested or x.dim() < 2:
        return False
    return x.shape[-2 if layout is BATCH_FIRST else 0] == 1


def run(
    module: nn.Module, spec: Spec, weights: list[Tensor], layout: StepLayout, x: Any, h: Any, c: Any
) -> tuple[Any, ...] | None:
    """The step's y, h and c, then perhaps more. None unless it is one step on plain float32 CPU tensors."""
    if not is_plain_eager() or (stepper := _stepper(spec, layout)) is None:
        return None
    # The stepper would refuse a longer sequence too, but only after it and a frozen layer had read tensors.
    if layout is not CELL and not _has_one_step(x, layout):
        return None
    may_record = torch.is_grad_enabled()
    if _frozen.is_frozen(module):
        if (packed := _frozen.packed_weights(module, spec, weights)) is None:
            return None
        if (results := stepper.forward(packed, x, h, c, may_record)) is not None or not may_record:
            return results
        weights = [weight.detach() for weight in weights]
    results = stepper.forward(weights, x, h, c, may_record)
    if results is None or results[3] is None:
        return results
    owner = pass_of(stepper, weights)
    inputs = _eager.safe_to_save(weights, x, h, c)
    recorded: tuple[Any, ...] = _record(
        (results, weights, (spec, stepper, owner)), *inputs, None if owner is None else owner.link
    )
    return recorded
