"""A frozen layer's packed weights, and detecting any change to the weights that they were packed from.

PyTorch's version counters miss writes through `.data`, NumPy and some fused optimisers. So a weight's storage
is marked copy-on-write, with no second owner: the first access that could write then removes the mark, and
copies nothing. Memory that can be written from outside PyTorch is compared with a copy at each call instead.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rondel import _core
from rondel.torch import _kernels
from rondel.torch._call import Spec
from rondel.torch._routing import reason_to_decline

_is_marked: Any = torch._C._is_cow_tensor  # type: ignore[attr-defined]


def _has_aliases(weight: Tensor) -> bool:
    """Whether its memory may be written through an address taken earlier, as DLPack's consumers do."""
    if not hasattr(torch._C, "_storage_Use_Count"):  # an older PyTorch, which cannot tell
        return True
    storage = weight.untyped_storage()
    # A storage that is not resizable is mapped, borrowed or viewed by NumPy.
    if not storage.resizable() or storage.is_shared():
        return True
    expected_holders = 3  # the weight, its watch, and `storage`
    is_held: bool = weight._use_count() > 1  # type: ignore[attr-defined]
    return is_held or torch._C._storage_Use_Count(storage._cdata) > expected_holders


def _mark(weight: Tensor) -> bool:
    """Marks the weight's storage copy-on-write, unless a write could then go unseen."""
    if _has_aliases(weight):
        return False
    try:
        torch._lazy_clone(weight)
    except RuntimeError:  # an allocator that does not support it
        return False
    return True


def _bits(weight: Tensor) -> Any:
    return np.from_dlpack(weight).view(np.int32)


class _Watch:
    """Remembers a weight, to tell later whether a tensor is still that weight with the same values."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight.detach()
        self.bits: Any = None if _mark(weight) else _bits(self.weight).copy()  # None while it is marked

    def is_current(self, weight: Tensor | None) -> bool:
        if weight is None or weight.dtype is not torch.float32 or not weight.is_cpu:
            return False
        if not weight.is_set_to(self.weight):
            return False
        if (bits := self.bits) is None:
            return bool(_is_marked(weight))
        is_same = np.array_equal(_bits(self.weight), bits)
        if is_same and _mark(weight):  # the aliases have gone
            self.bits = None
        return is_same


class PackedWeights:
    """A cache of a layer's weights in the kernels' layout, packed again whenever they change."""

    def __init__(self) -> None:
        self._held: tuple[object, list[_Watch], _core.FrozenRnn] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies start empty. This is for parametrised modules, whose deepcopy skips __getstate__."""
        return PackedWeights, ()

    def current(self, spec: Spec, weights: Sequence[Tensor], precision: str) -> _core.FrozenRnn | None:
        held = self._held
        if held is None or held[0] != (spec, precision) or not all(map(_Watch.is_current, held[1], weights)):
            return None
        return held[2]

    def pack(self, spec: Spec, weights: Sequence[Tensor], precision: str) -> _core.FrozenRnn:
        self._held = None  # or the old watches would count as aliases
        watches = [*map(_Watch, weights)]
        # Pack from clones, since taking a weight's address would remove its mark.
        packed = _kernels.pack(spec, [watch.weight.clone() for watch in watches], precision)
        self._held = (spec, precision), watches, packed
        return packed


# The keys under which a module's __dict__ holds its frozen state. The first two are pickled with the module,
# so they must not be renamed.
_FROZEN, _PRECISION, PACKED = "_rondel_frozen", "_rondel_precision", "_rondel_packed"


def is_frozen(module: nn.Module) -> bool:
    return _FROZEN in module.__dict__


def precision_of(module: nn.Module) -> str | None:
    return module.__dict__.get(_PRECISION)


def set_frozen(module: nn.Module, precision: str | None) -> None:
    vars(module).update({_FROZEN: True, _PRECISION: precision})


def thaw(module: nn.Module) -> None:
    for name in (_FROZEN, _PRECISION, PACKED):
        vars(module).pop(name, None)


def packed_weights(module: nn.Module, spec: Spec, weights: Sequence[Tensor]) -> _core.FrozenRnn | None:
    """The module's weights as they are now, packed. None unless they are float32 tensors on the CPU."""
    cache: PackedWeights = module.__dict__.get(PACKED) or module.__dict__.setdefault(PACKED, PackedWeights())
    precision = precision_of(module) or _core.default_precision()
    if packed := cache.current(spec, weights, precision):
        return packed
    if not all(weight is not None and weight.is_cpu for weight in weights) or reason_to_decline(weights):
        return None
    return cache.pack(spec, weights, precision)
