"""Which recurrent layers of a model run on Rondel, and why the others do not."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn
from torch.nn.utils import parametrize

from rondel._core import Error, isa
from rondel.torch._drop_in import DropIn
from rondel.torch._frozen import is_frozen
from rondel.torch._module import has_variants
from rondel.torch._overrides import DROP_INS, has_own_loop, is_accelerated, stock_class
from rondel.torch._routing import reason_to_decline

_RECURRENT_NAMES = {"RNNBase", "RNNCellBase", *(stock.__name__ for stock in DROP_INS)}


@dataclass(frozen=True)
class Placement:
    """Where one recurrent layer runs, and why. `kind` is the name of the layer's class."""

    name: str  # as in named_modules(); empty for the model itself
    kind: str
    engine: Literal["rondel", "pytorch"]
    reason: str


class Explanation(list[Placement]):
    """The result of `explain`: a list of Placements that prints as a table."""

    def __repr__(self) -> str:
        rows = [(row.name or "(model)", row.kind, row.engine, row.reason) for row in self]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join(lines) or "no recurrent layers"


def modules_of(model: nn.Module) -> list[tuple[str, nn.Module]]:
    if not isinstance(model, nn.Module):
        raise Error(f"model is a {type(model).__name__}, expected a torch.nn.Module")
    return list(model.named_modules())


def _is_recurrent(module: nn.Module) -> bool:
    """PyTorch's quantised and scripted layers count too, which share only a name with the stock ones."""
    if isinstance(module, torch.jit.ScriptModule):
        return getattr(module, "original_name", None) in _RECURRENT_NAMES
    return any(
        kind.__name__ in _RECURRENT_NAMES and kind.__module__.startswith("torch.")
        for kind in type(module).__mro__
    )


def _reason_for_pytorch(module: nn.Module) -> str | None:
    if isinstance(module, torch.jit.ScriptModule):
        return "it is compiled by TorchScript"
    if stock_class(module) is None:
        return f"it is a {type(module).__module__}.{type(module).__name__}, not a stock layer"
    if not isinstance(module, DropIn) and has_own_loop(module):
        return "its forward does not call the stock one: see rondel.torch.scan"
    if not is_accelerated(module):
        return "not swapped: call rondel.torch.accelerate"
    return reason_to_decline(module.parameters(), has_variants(module))


def _place(name: str, module: nn.Module) -> Placement:
    kind = getattr(module, "original_name", parametrize.type_before_parametrizations(module).__name__)
    if reason := _reason_for_pytorch(module):
        return Placement(name, kind, "pytorch", reason)
    where = "cuda" if any(weight.is_cuda for weight in module.parameters()) else isa()
    return Placement(name, kind, "rondel", f"float32 on {where}" + (", frozen" if is_frozen(module) else ""))


def explain(model: nn.Module) -> Explanation:
    """Says whether each recurrent layer in `model` would run on Rondel or on PyTorch, and why.

    The answer is for a call made now, on input with the dtype and device of the layer's weights.
    """
    return Explanation(_place(name, module) for name, module in modules_of(model) if _is_recurrent(module))
