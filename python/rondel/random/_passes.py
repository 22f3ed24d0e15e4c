"""Tracking the generator offsets of a forward pass and its backward pass, so that either can be replayed."""

from collections.abc import Iterator
from contextlib import contextmanager

from rondel import _core
from rondel.random._generator import Generator


def _pass(name: str) -> _core.Pass:
    if name not in _core.Pass.__members__:
        raise _core.Error(f"random: the pass is {name!r}, expected 'forward' or 'backward'")
    return _core.Pass[name]


class PassTracker:
    """Records where a forward pass and its backward pass began in the generator `live`, to replay either.

    A recomputed forward pass, as in activation checkpointing, then gets the same random values:

        with tracker.draw("forward") as g:
            y = layer(x, g)
        with tracker.draw("backward") as g:
            y = layer(x, tracker.replay())  # the same masks; g has not moved
    """

    def __init__(self, live: Generator) -> None:
        self._live = live
        self._engine = _core.PassTracker()

    @contextmanager
    def draw(self, name: str) -> Iterator[Generator]:
        """A context manager that yields the generator for the pass `name`, "forward" or "backward".

        The pass starts at the live generator's state. On exit, the live generator advances to where the pass
        ended.
        """
        with self._live._lock:
            current = self._live._child(self._live._engine)
            current._engine = self._engine.begin(_pass(name), self._live._engine)  # owned by the tracker
        yield current
        with self._live._lock:
            self._engine.end(_pass(name), self._live._engine)

    def replay(self, name: str = "forward") -> Generator:
        """A new generator at the state where the pass `name` began. Using it advances neither pass."""
        return self._live._child(self._engine.replay(_pass(name)))

    def base_offset(self, name: str) -> int:
        """The live generator's offset when the pass `name` began."""
        return self._engine.base_offset(_pass(name))

    def relative_offset(self, name: str) -> int:
        """How many 32-bit words the pass `name` has used."""
        return self._engine.relative_offset(_pass(name))
