"""Runs a Call in eager mode, as an autograd function, which has far less overhead than the registered op."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rondel.torch import _autograd, _kernels, _ops
from rondel.torch._call import Call, Gradients, Outputs, Spec
from rondel.torch._routing import is_captured


def backward(call: Call, tape: Tensor, upstream: Gradients, wanted: Sequence[bool]) -> Gradients:
    """The backward pass of an eager call, which may itself be captured."""
    return (_ops.backward if is_captured() else _kernels.backward)(call, tape, upstream, wanted)


class RondelRnn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, spec: Spec, indices: Sequence[Tensor | None], *tensors: Any) -> Outputs:
        call = Call(spec, tensors[3:], *tensors[:3], *indices)
        outputs, tape = _kernels.forward(call, record=True)
        _autograd.save(ctx, call, tape)
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, *_autograd.gradients(ctx, upstream, ctx.needs_input_grad[2:], backward)


def _copy_if(wanted: bool, tensor: Tensor | None) -> Any:
    return tensor.clone() if wanted and tensor is not None else tensor


def safe_to_save(
    weights: Sequence[Tensor], x: Tensor, h: Any, c: Any, is_sorted: bool = False
) -> tuple[Any, ...]:
    """x and the state, or copies of those that the caller may overwrite before the backward pass.

    Rondel always saves them. The stock layer does so only for the gradients of its weights, and sorts a copy.
    """
    copies_state = is_sorted or not weights[1].requires_grad
    return _copy_if(not weights[0].requires_grad, x), _copy_if(copies_state, h), _copy_if(copies_state, c)


def run(call: Call) -> Outputs:
    if not call.needs_gradients():
        return _kernels.forward(call, record=False)[0]
    inputs = safe_to_save(call.weights, call.x, call.h, call.c, call.sorted_indices is not None)
    # Autograd cannot save a tensor that was made in inference mode.
    batch_sizes = _copy_if(call.batch_sizes is not None and call.batch_sizes.is_inference(), call.batch_sizes)
    indices = call.lengths, batch_sizes, call.sorted_indices, call.seed, call.resets
    outputs: Outputs = RondelRnn.apply(call.spec, indices, *inputs, *call.weights)
    return outputs
