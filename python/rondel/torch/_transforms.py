"""Runs a Call under torch.func's vmap, grad, vjp and jacrev.

vmap joins its members into one batch where they share the weights, and otherwise runs them in turn. The
backward pass repeats the forward pass, since a tape could not be divided between members.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rondel.torch import _eager, _kernels, _loop
from rondel.torch._call import TENSOR_FIELDS, Call, Gradients, Outputs, Spec, call_of
from rondel.torch._routing import is_transformed, transforms_fit_kernels

# The functions here take `Call.tensors()`.
_BATCH_SIZES = Call._fields.index("batch_sizes") - 2
_OUTPUTS = 4


@dataclass(frozen=True)
class _Settings:
    """What is not a tensor, in a class that the transforms do not look into."""

    spec: Spec
    wanted: Sequence[bool] = ()  # for a backward pass, in the order of Call.differentiable()

    def call(self, tensors: Sequence[Any]) -> Call:
        return call_of(self.spec, tensors)


def _batch_axis(tensor: Tensor) -> int:
    """Counted from the end. Only lengths and resets have no features after it."""
    return -2 if tensor.is_floating_point() else -1


def _map_members(
    run: Callable[[Sequence[Any]], Sequence[Any]], size: int, axes: Sequence[Any], tensors: Sequence[Any]
) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """A vmap rule that runs one member at a time."""
    each = [[t] * size if axis is None else t.unbind(axis) for t, axis in zip(tensors, axes, strict=True)]
    results = zip(*map(run, zip(*each, strict=True)), strict=True)
    stacked = tuple(None if parts[0] is None else torch.stack(parts) for parts in results)
    return stacked, tuple(None if tensor is None else 0 for tensor in stacked)


def _join_members(
    run: Callable[[Sequence[Any]], Sequence[Any]],
    size: int,
    axes: Sequence[Any],
    tensors: Sequence[Any],
    weights: int,
) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """A vmap rule that runs all the members as one batch. The weights start at index `weights`."""

    def join(tensor: Any, axis: int | None) -> Any:
        if tensor is None:
            return None
        members = tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
        batch = _batch_axis(tensor)
        return members.movedim(0, batch - 1).flatten(batch - 1, batch)

    joined = run([*map(join, tensors[:weights], axes), *tensors[weights:]])
    split = tuple(None if tensor is None else tensor.unflatten(-2, (size, -1)) for tensor in joined)
    return split, tuple(None if tensor is None else tensor.dim() - 3 for tensor in split)


def _can_join(axes: Sequence[Any], tensors: Sequence[Any]) -> bool:
    return tensors[_BATCH_SIZES] is None and tensors[0].numel() > 0 and set(axes[TENSOR_FIELDS:]) == {None}


def _gradients_by_vjp(settings: _Settings, *arguments: Any) -> tuple[Tensor | None, ...]:
    """What _Backward gives, from torch.func.vjp of PyTorch's own ops, which any transform can follow."""
    upstream, call = arguments[:_OUTPUTS], settings.call(arguments[_OUTPUTS:])

    def loop(x: Tensor, h: Any, c: Any, *weights: Tensor) -> Outputs:
        return _loop.run(call._replace(x=x, h=h, c=c, weights=weights))

    return _pulled_back(loop, call.differentiable(), settings.wanted, upstream)


def _pulled_back(
    function: Callable[..., Sequence[Any]],
    arguments: Sequence[Any],
    wanted: Sequence[bool],
    upstream: Gradients,
) -> tuple[Tensor | None, ...]:
    """The gradients of the wanted arguments, from those of the results that have one."""

    def of_wanted(*varied: Tensor) -> list[Tensor]:
        given = iter(varied)
        results = function(
            *[next(given) if want else each for each, want in zip(arguments, wanted, strict=True)]
        )
        return [y for y, dy in zip(results, upstream, strict=True) if dy is not None]

    pull_back = torch.func.vjp(of_wanted, *[a for a, want in zip(arguments, wanted, strict=True) if want])[1]
    found = iter(pull_back([dy for dy in upstream if dy is not None]))
    return tuple(next(found) if want else None for want in wanted)


class _Saving(torch.autograd.Function):
    """A function of settings and tensors, all of which its backward pass needs."""

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.settings = inputs[0]
        ctx.save_for_backward(*inputs[1:])
        ctx.set_materialize_grads(False)


class RondelRnnTransformed(_Saving):
    @staticmethod
    def forward(settings: _Settings, *tensors: Any) -> Outputs:
        return _kernels.forward(settings.call(tensors), record=False)[0]

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        needs = ctx.needs_input_grad[1:]
        settings = _Settings(ctx.settings.spec, (*needs[:3], *needs[TENSOR_FIELDS:]))
        differentiate = _Backward.apply if transforms_fit_kernels() else _gradients_by_vjp
        found = differentiate(settings, *upstream, *ctx.saved_tensors)
        return None, *found[:3], *[None] * (TENSOR_FIELDS - 3), *found[3:]

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], settings: _Settings, *tensors: Any) -> Any:
        def member(own: Sequence[Any]) -> Outputs:
            return (run if is_transformed() else _eager.run)(settings.call(own))

        if _can_join(axes[1:], tensors):
            return _join_members(member, info.batch_size, axes[1:], tensors, TENSOR_FIELDS)
        return _map_members(member, info.batch_size, axes[1:], tensors)


class _Backward(_Saving):
    """From the four gradients of a Call's results, and the Call, to its wanted gradients."""

    @staticmethod
    def forward(settings: _Settings, *arguments: Any) -> tuple[Tensor | None, ...]:
        call = settings.call(arguments[_OUTPUTS:])
        upstream = [None if dy is None or dy._is_zerotensor() else dy for dy in arguments[:_OUTPUTS]]
        tape = _kernels.forward(call, record=True)[1]
        assert tape is not None
        return tuple(_kernels.backward(call, tape, upstream, settings.wanted))

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        gradients = functools.partial(_gradients_by_vjp, ctx.settings)
        return None, *_pulled_back(gradients, ctx.saved_tensors, ctx.needs_input_grad[1:], upstream)

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], settings: _Settings, *arguments: Any) -> Any:
        def member(own: Sequence[Any]) -> Any:
            return _Backward.apply(settings, *own)

        if _can_join(axes[1 + _OUTPUTS :], arguments[_OUTPUTS:]) and not any(settings.wanted[3:]):
            return _join_members(member, info.batch_size, axes[1:], arguments, _OUTPUTS + TENSOR_FIELDS)
        return _map_members(member, info.batch_size, axes[1:], arguments)


def run(call: Call) -> Outputs:
    outputs: Outputs = RondelRnnTransformed.apply(_Settings(call.spec), *call.tensors())
    return outputs
