"""Sends a Call of a module to the kernels, by the route that PyTorch's present modes need."""

import torch
from torch import nn

from rondel.torch import _autocast, _eager, _frozen, _kernels, _ops, _transforms
from rondel.torch._call import Call, Outputs
from rondel.torch._recording import recording
from rondel.torch._routing import is_captured, is_observed, is_transformed, is_vectorized, reason_to_decline


def run(module: nn.Module, given: Call) -> Outputs | None:
    """The results, or None if the call must run on PyTorch's own code."""
    casts = _autocast.applies_to(given)
    call = _autocast.widened(given) if casts else given
    if _declines(module, call):
        return None
    outputs = _run(module, seeded(call))
    return _autocast.narrowed(given, outputs) if casts else outputs


def _declines(module: nn.Module, call: Call) -> bool:
    if any(weight is None for weight in call.weights):
        return True
    if reason_to_decline(call.differentiable(), call.has_variants()):
        return True
    if is_transformed():
        # vmap has its own rules for random numbers. Under grad alone, reaching the kernels takes longer than
        # a step of the stock cell.
        return call.spec.has_dropout() or (call.is_one_step() and not is_vectorized())
    # A mode knows the stock ops, and a scan fuses them. But they would give a frozen layer's weights a
    # gradient.
    return is_observed() and not (getattr(recording, "is_on", False) and _frozen.is_frozen(module))


def seeded(call: Call) -> Call:
    """Adds a dropout seed from PyTorch's generator, so that restoring that generator replays the masks."""
    return call._replace(seed=torch.randint(2**63 - 1, (), device="cpu")) if call.spec.has_dropout() else call


def _run(module: nn.Module, call: Call) -> Outputs:
    captured = is_captured()
    if _frozen.is_frozen(module):
        is_plain = call.x.is_cpu and not captured and not is_transformed()
        is_direct = is_plain and not call._replace(weights=()).needs_gradients()
        if is_direct and (packed := _frozen.packed_weights(module, call.spec, call.weights)):
            return _kernels.forward(call, False, packed)[0]
        call = call._replace(weights=[weight.detach() for weight in call.weights])
    if captured:
        return _ops.run(call)
    return _transforms.run(call) if is_transformed() else _eager.run(call)
