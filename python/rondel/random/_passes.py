"""Separate offsets for a forward pass and its backward pass."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

from rondel._core import Error
from rondel.random._generator import Generator


class PassTracker:
    """Keeps the draws of a forward pass and of its backward pass apart, so that either can be made again.

    with tracker.draw("forward") as g: y = layer(x, g)
    with tracker.draw("backward") as g: y = layer(x, tracker.replay())  # the same masks; g has not moved
    """

    def __init__(self, live: Generator) -> None:
        self._live = live
        self._passes: dict[str, tuple[Generator, Generator]] = {}

    @contextmanager
    def draw(self, name: str) -> Iterator[Generator]:
        """Takes the live generator's state as the pass's base, and in the end moves it past the pass."""
        if name not in ("forward", "backward"):
            raise Error(f"random: the pass is {name!r}, expected 'forward' or 'backward'")
        current = copy.copy(self._live)
        self._passes[name] = copy.copy(current), current
        yield current
        if self._live.get_state() != self.replay(name).get_state():
            raise Error("random: the live generator moved during the pass, and so repeated its draws")
        self._live.set_state(current.get_state())

    def replay(self, name: str = "forward") -> Generator:
        """A generator at the pass's base. Drawing from it moves neither pass."""
        if name not in self._passes:
            raise Error(f"random: the {name} pass has not begun")
        return copy.copy(self._passes[name][0])

    def base_offset(self, name: str) -> int:
        return self.replay(name).offset

    def relative_offset(self, name: str) -> int:
        return -self.base_offset(name) + self._passes[name][1].offset
