"""Finds what a step does that its ATen ops do not show, and that a fused loop would therefore leave out."""

import sys
from collections.abc import Container
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

from rondel.torch._recording import Recording, Slot, traits, users_line
from rondel.torch._snapshot import Snapshot, random_states
from rondel.torch._step_graph import UnfusableError

_READERS = (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__)
_TENSOR: Any = Tensor
_EDITS = {_TENSOR.data.__set__: "assigns to .data", Tensor.detach_: "calls detach_()"}


class Unrecorded(TorchFunctionMode):
    """Watches one recorded call of a step. `check` then raises UnfusableError for anything that it found.

    If `step` is None, Python's state is not watched.
    """

    def __init__(self, step: Any) -> None:
        super().__init__()
        self._calls: list[tuple[Any, Tensor, str]] = []
        self._python_state = None if step is None else (random_states(), Snapshot(step, "step"))

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _READERS or func in _EDITS:
            self._calls.append((func, args[0], users_line()))
        return func(*args, **(kwargs or {}))

    def check(self, recorded: Recording, varying_places: Container[int]) -> None:
        for func, tensor, line in self._calls:
            if func in _EDITS:
                raise UnfusableError(f"it {_EDITS[func]}", line)
            if recorded.places.get(id(tensor)) in varying_places:
                reason = f"Python reads a value that changes from step to step ({func.__name__})"
                raise UnfusableError(reason, line)
        if self._python_state is not None:
            states, snapshot = self._python_state
            if random_states() != states:
                raise UnfusableError("it draws from Python's or NumPy's random numbers", users_line())
            if name := snapshot.change():
                raise UnfusableError(f"it keeps state outside `state`, as it changes {name}", users_line())
        _check_gradients(recorded)


def holders(recorded: Recording) -> tuple[int, ...]:
    """The number of references to each tensor that a step took or made.

    It is part of a fused loop's key, so that a step is checked again once it starts to keep tensors, as it
    does when a hook is added to collect them.
    """
    captures = set(recorded.captures)
    return tuple([sys.getrefcount(each) for k, each in enumerate(recorded.tensors) if k not in captures])


def _check_gradients(recorded: Recording) -> None:
    """Refuses hooks, and gradients that autograd passes where the recorded ops pass none."""
    marks = recorded.autograd_marks()
    if any(is_hooked for _, is_hooked in marks):
        raise UnfusableError("it hooks or retains a gradient", users_line())
    for op, line in zip(recorded.ops, recorded.lines or (), strict=True):
        given = _pytree.tree_leaves((op.arguments, op.options), lambda each: isinstance(each, Slot))
        inputs = [each.place for each in given if isinstance(each, Slot) and not each.is_number]
        name, mutates, *_ = traits[op.function]
        passes = (op.has_gradient or mutates) and name != "detach" and any(marks[k][0] for k in inputs)
        made = [recorded.tensors[k] for k in op.results if k >= 0 and marks[k][0]]
        # A tensor that is later changed in place may get its gradient from that.
        if not passes and any(each._version == 0 or name == "detach" for each in made):
            raise UnfusableError("autograd.grad, requires_grad_ or TorchScript adds to its gradient", line)
