"""What the six drop-in classes share."""

from abc import ABCMeta
from typing import Any, TypeVar

import torch
from torch import nn

from rondel.torch import _frozen

_Module = TypeVar("_Module", bound="DropIn")

SWAPPED = "_rondel_swapped"  # in the namespace of a module that `accelerate` has swapped


def is_swapped(module: nn.Module) -> bool:
    return SWAPPED in module.__dict__


class _DropInType(ABCMeta):  # so that a subclass can also be abstract
    def __instancecheck__(cls, instance: Any) -> bool:
        """A swapped module keeps its class, and also counts as an instance of that class's drop-in."""
        stock = vars(cls).get("_rondel_stock")
        if stock is not None and isinstance(instance, stock) and is_swapped(instance):
            return True
        return super().__instancecheck__(instance)


class DropIn(nn.Module, metaclass=_DropInType):
    """The base class of the drop-in layers and cells."""

    # Private names have a prefix, as users' subclasses share this namespace.
    _rondel_stock: type

    def train(self: _Module, mode: bool = True) -> _Module:
        """Sets training mode, as torch.nn.Module.train does. Entering it also undoes `freeze`."""
        if mode:
            _frozen.thaw(self)
        return super().train(mode)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        state.pop(_frozen.PACKED, None)
        return state

    def _call_impl(self, *args: Any, **kwargs: Any) -> Any:
        # torch.fx treats only torch.nn's own modules as leaves. Make this one a leaf, before any hook runs.
        first = args[0] if args else kwargs.get("input")
        if isinstance(first, torch.fx.Proxy):
            tracer: Any = first.tracer
            return tracer.create_proxy("call_module", tracer.path_of_module(self), args, kwargs)
        return super()._call_impl(*args, **kwargs)
