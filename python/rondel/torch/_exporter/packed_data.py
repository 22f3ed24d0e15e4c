"""Checks on how a traced module uses the `data` of a PackedSequence.

In PyTorch `data` is [rows, ...], with a row for each real step. In a trace it is the padded
[steps, batch, ...]. An op on each row alone gives the same for both, and its result is marked as packed data
too. An op that changes the first two axes would mix in the padding, and is refused.
"""

from typing import Any

from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree

from rondel._core import Error

_MARK = "_rondel_is_packed_data"
# These methods take only a dtype or a device from their arguments, so only `self` can pass the mark on.
_CONVERSIONS = ("to", "type_as")


def marked(padded: Tensor) -> Tensor:
    data = padded.detach()
    setattr(data, _MARK, True)
    return data


def unmarked(data: Tensor) -> Tensor:
    padded = data.detach()
    vars(padded).pop(_MARK, None)
    return padded


def _marked_in(tree: Any) -> list[Tensor]:
    return [each for each in _pytree.tree_leaves(tree) if isinstance(each, Tensor) and hasattr(each, _MARK)]


def _refusal(use: str) -> Error:
    return Error(
        f"the data of a PackedSequence {use}, and a model has no packed rows. Call pad_packed_sequence "
        "first and mask by the lengths, or count the data's axes from the end, as in dim=-1"
    )


def follow(name: str, args: Any, kwargs: Any, result: Any) -> None:
    """Marks the results of an op on packed data, which must keep its rows."""
    given = _marked_in(args[:1] if name in _CONVERSIONS else (args, kwargs))
    if not given or name.partition("_")[0] == "new":  # new, new_zeros and the like read no values
        return
    for each in _pytree.tree_leaves(result):
        if isinstance(each, Tensor):
            rows = zip(each.shape[:2], given[0].shape[:2], strict=False)
            if each.dim() < 2 or not all(statically_known_true(a == b) for a, b in rows):
                raise _refusal(f"is used as a whole ({name})")
            setattr(each, _MARK, True)


def refuse_as_output(outputs: Any) -> None:
    if _marked_in(outputs):
        raise _refusal("reaches an output")
