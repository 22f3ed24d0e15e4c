"""Profiling ranges around a PyTorch module's forward pass, and around its part of the backward pass."""

import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils import _pytree

from rondel import _core
from rondel._trace import open_range
from rondel.torch._explain import modules_of
from rondel.torch._routing import is_compiling

_Module = TypeVar("_Module", bound=nn.Module)


@dataclass(eq=False)
class _Call:
    """One forward call of a module that has ranges. `outer` is the enclosing call, if any."""

    hooks: "_Hooks"
    outer: "_Call | None"
    first_node: int  # autograd numbers its nodes as it makes them, and runs them from the last
    forward_range: _core.OpenRange

    def path(self) -> "list[_Call]":
        """The enclosing calls, outermost first, and then this one."""
        return [*(self.outer.path() if self.outer else []), self]


class _BackwardRanges:
    """The ranges that are open in one backward pass. The pass owns this, so they close however it ends."""

    def __init__(self) -> None:
        self.open: list[tuple[_Call, _core.OpenRange]] = []

    def move_to(self, path: list[_Call]) -> None:
        """Closes and opens ranges until the open ones are exactly those of the calls in `path`."""
        while [call for call, _ in self.open] != path[: len(self.open)]:
            self.open.pop()[1].close()
        for call in path[len(self.open) :]:
            self.open.append((call, open_range(f"{call.hooks.name} backprop", call.hooks.backprop_color)))

    def __call__(self) -> None:
        self.move_to([])


class _ThreadState(threading.local):
    call: _Call | None = None
    backward: weakref.ref[_BackwardRanges] | None = None

    def backward_ranges(self) -> _BackwardRanges:
        ranges = self.backward() if self.backward else None
        if ranges is None:
            ranges = _BackwardRanges()
            self.backward = weakref.ref(ranges)
            torch.autograd.Variable._execution_engine.queue_callback(ranges)
        return ranges


_state = _ThreadState()


def _nodes_from(roots: list[Any], first: int) -> Iterator[Any]:
    """The autograd nodes reachable from `roots` that are numbered `first` or later, except leaves."""
    seen, pending = set(), list(roots)
    while pending:
        node = pending.pop()
        if (
            node is not None
            and node not in seen
            and not hasattr(node, "variable")
            and node._sequence_nr() >= first
        ):
            seen.add(node)
            pending.extend(each for each, _ in node.next_functions)
            yield node


@dataclass(eq=False)
class _Hooks:
    name: str
    forward_color: int
    backprop_color: int

    def before(self, *_: Any) -> None:
        if not is_compiling():
            opened = open_range(f"{self.name} forward", self.forward_color)
            _state.call = _Call(self, _state.call, torch.autograd._get_sequence_nr(), opened)

    def after(self, _module: nn.Module, _inputs: Any, outputs: Any) -> None:
        if is_compiling() or (call := _state.call) is None or call.hooks is not self:
            return
        _state.call, is_heard = call.outer, call.forward_range.is_open()
        call.forward_range.close()
        roots = [
            each.grad_fn for each in _pytree.tree_leaves(outputs) if isinstance(each, Tensor) and is_heard
        ]
        nodes = sorted(_nodes_from(roots, call.first_node), key=lambda node: node._sequence_nr())

        def enter(*_: Any) -> None:
            if call not in dict(_state.backward_ranges().open):
                _state.backward_ranges().move_to(call.path())

        for node in set(nodes) & set(roots):
            node.register_prehook(enter)
        if nodes:
            nodes[0].register_hook(lambda *_: _state.backward_ranges().move_to(call.path()[:-1]))


def with_range(
    module: _Module, name: str | None = None, forward_color: int = -1, backprop_color: int = -1
) -> _Module:
    """Wraps `module` in the profiling ranges "<name> forward" and, for its gradient, "<name> backprop".

    It adds hooks in place, and returns the module. `name` is by default that of the module's class. A colour
    is an index into a palette of ten; a negative one means no colour. Compiled code has no ranges.
    """
    modules_of(module)
    hooks = _Hooks(type(module).__name__ if name is None else name, forward_color, backprop_color)
    module.register_forward_pre_hook(hooks.before, prepend=True)
    module.register_forward_hook(hooks.after, always_call=True)
    return module
