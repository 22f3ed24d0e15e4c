"""Which recurrent layers of a model run on Rondel, and why the others do not."""

from dataclasses import dataclass
from typing import Literal

from torch import nn
from torch.nn.utils import parametrize

from rondel._core import isa
from rondel.torch._module import Accelerated
from rondel.torch._routing import reason_to_decline
from rondel.torch._swap import DROP_INS, modules_of


@dataclass(frozen=True)
class Placement:
    name: str  # as in named_modules(); empty for the model itself
    kind: str
    engine: Literal["rondel", "pytorch"]
    reason: str


class Explanation(list[Placement]):
    """A list that prints as a table."""

    def __repr__(self) -> str:
        rows = [(row.name or "(model)", row.kind, row.engine, row.reason) for row in self]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join(lines) or "no recurrent layers"


def _place(name: str, module: nn.Module, stock: type) -> Placement:
    kind = parametrize.type_before_parametrizations(module)
    if isinstance(module, Accelerated):
        reason = reason_to_decline(module._rondel_weights(), module._rondel_has_variants())
    elif kind is stock:
        reason = "not swapped: call rondel.torch.accelerate"
    else:
        reason = f"a subclass of nn.{stock.__name__}: derive it from rondel.torch.{stock.__name__}"
    if reason:
        return Placement(name, kind.__name__, "pytorch", reason)
    where = "cuda" if any(weight.is_cuda for weight in module.parameters()) else isa()
    return Placement(
        name, kind.__name__, "rondel", f"float32 on {where}" + (", frozen" if module._rondel_frozen else "")
    )


def explain(model: nn.Module) -> Explanation:
    """Says where each recurrent layer would run if it were called now, with input like its weights."""
    return Explanation(
        _place(name, module, stock)
        for name, module in modules_of(model)
        for stock in DROP_INS
        if isinstance(module, stock)
    )
