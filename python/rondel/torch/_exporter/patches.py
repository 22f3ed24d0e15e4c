"""Replacing PyTorch's functions for one thread, while all others go on using the originals."""

import functools
import threading
import types
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

# Held for a whole export. Patches must be undone in order, and PyTorch's tracer has global state too.
one_at_a_time = threading.RLock()


class Patches(ExitStack):
    """A context whose patches apply to the thread that made it, and are undone on leaving."""

    def __init__(self) -> None:
        super().__init__()
        self._threads = [threading.get_ident()]
        self.callback(self._threads.clear)  # in case something has kept a replacement

    def _either(self, ours: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return (ours if threading.get_ident() in self._threads else original)(*args, **kwargs)

        return replacement

    def attribute(self, owner: Any, name: str, ours: Callable[..., Any]) -> None:
        """Replaces a method of a class, or a function as it is looked up in a module."""
        self.enter_context(mock.patch.object(owner, name, self._either(ours, getattr(owner, name))))

    def function(self, target: Any, ours: Callable[..., Any]) -> None:
        """Replaces a Python function under all its names, by swapping its code. It must have no closure."""
        original = types.FunctionType(target.__code__, target.__globals__, None, target.__defaults__)
        original.__kwdefaults__ = defaults = target.__kwdefaults__
        # The new code finds the replacement as a default, since it keeps the target's globals.
        target.__kwdefaults__ = {**(defaults or {}), "_replacement": self._either(ours, original)}
        self.callback(setattr, target, "__kwdefaults__", defaults)
        self.callback(setattr, target, "__code__", target.__code__)
        target.__code__ = _redirect.__code__


def _redirect(*args: Any, _replacement: Callable[..., Any], **kwargs: Any) -> Any:
    return _replacement(*args, **kwargs)
