"""A Call as an autograd function, which costs a fraction of what the registered op does per call."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rondel.torch import _autograd, _kernels, _ops
from rondel.torch._call import Call, Outputs, Spec
from rondel.torch._routing import is_captured


class RondelRnn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, spec: Spec, indices: Sequence[Tensor | None], *tensors: Any) -> Outputs:
        call = Call(spec, tensors[3:], *tensors[:3], *indices)
        outputs, tape = _kernels.forward(call, record=True)
        _autograd.save(ctx, call, tape)
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        kernel = _ops.backward if is_captured() else _kernels.backward
        return None, None, *_autograd.gradients(ctx, upstream, ctx.needs_input_grad[2:], kernel)


def _copy_if(wanted: bool, tensor: Tensor | None) -> Any:
    return tensor.clone() if wanted and tensor is not None else tensor


def run(call: Call) -> Outputs:
    if not call.needs_gradients():
        return _kernels.forward(call, record=False)[0]
    # The stock layer does not hold on to these, so its callers may overwrite them before backward.
    copies_x = not call.weights[0].requires_grad
    copies_state = call.sorted_indices is not None or not call.weights[1].requires_grad
    inputs = _copy_if(copies_x, call.x), _copy_if(copies_state, call.h), _copy_if(copies_state, call.c)
    # Autograd cannot save a tensor that was made in inference mode.
    batch_sizes = _copy_if(call.batch_sizes is not None and call.batch_sizes.is_inference(), call.batch_sizes)
    indices = call.lengths, batch_sizes, call.sorted_indices, call.seed, call.resets
    outputs: Outputs = RondelRnn.apply(call.spec, indices, *inputs, *call.weights)
    return outputs
