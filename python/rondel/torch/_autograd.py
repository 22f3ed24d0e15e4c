"""The backward pass of a Call, shared by the eager autograd function and the registered op."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rondel.torch import _kernels, _loop
from rondel.torch._call import Call, Gradients, call_of

BackwardKernel = Callable[[Call, Tensor, Gradients, Sequence[bool]], Gradients]


def save(ctx: Any, call: Call, tape: Tensor | None) -> None:
    # The tape is saved like any tensor, so activation checkpointing and offloading can drop or move it.
    ctx.spec = call.spec
    ctx.save_for_backward(tape, *call.tensors())
    ctx.set_materialize_grads(False)


def gradients(ctx: Any, upstream: Gradients, wanted: Sequence[bool], kernel: BackwardKernel) -> Gradients:
    """The gradients of the Call that `save` stored in ctx, in the order of `Call.differentiable()`."""
    tape, *tensors = ctx.saved_tensors
    return gradients_of(call_of(ctx.spec, tensors), tape, upstream, wanted, kernel)


def gradients_of(
    call: Call, tape: Tensor, upstream: Gradients, wanted: Sequence[bool], kernel: BackwardKernel
) -> Gradients:
    upstream = [None if gradient is None or gradient._is_zerotensor() else gradient for gradient in upstream]
    if torch.is_grad_enabled() or not all(g is None or torch._C._has_storage(g) for g in upstream):
        return _gradients_by_autograd(call, upstream, wanted)
    if tape.dim() == 1 and len(tape) == 0:  # captured with gradients off, so the forward pass kept nothing
        return _gradients_by_autograd(call, upstream, wanted)
    return kernel(call, tape, upstream, wanted)


def _gradients_by_autograd(call: Call, upstream: Gradients, wanted: Sequence[bool]) -> Gradients:
    """Recomputes the call as a loop of PyTorch ops, and differentiates that.

    This serves create_graph, batched gradients (which have no memory to pass to a kernel), and a call that
    recorded no tape.
    """
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Differentiate with respect to fresh views. Otherwise, if the initial state was computed from these
        # same weights, autograd would also follow that earlier path to them.
        aliases: list[Any] = [None if t is None else t.view_as(t) for t in call.differentiable()]
        aliased = call._replace(x=aliases[0], h=aliases[1], c=aliases[2], weights=aliases[3:])
        outputs = _loop.run(aliased, _kernels.dropout_masks(call))
    used = [(y, dy) for y, dy in zip(outputs, upstream, strict=True) if y is not None and dy is not None]
    used = [(y, dy) for y, dy in used if y.requires_grad]
    if not used:
        return [None] * len(wanted)
    inputs = [alias for alias, want in zip(aliases, wanted, strict=True) if want]
    ys, dys = zip(*used, strict=True)
    found = iter(torch.autograd.grad(ys, inputs, dys, create_graph=create_graph, allow_unused=True))
    return [next(found) if want else None for want in wanted]
