"""Named ranges of time, traces of them, and profiles of models."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from rondel import _core
from rondel._model import Path


@dataclass
class TraceCounts:
    """Filled in when the trace ends."""

    __module__ = "rondel"
    ranges: int = 0
    dropped: int = 0


@contextmanager
def trace(path: Path, buffer_bytes: int = 64 << 20) -> Iterator[TraceCounts]:
    """Records the ranges of every thread, and writes them for Perfetto. It warns if the buffer fills."""
    recording, counts = _core.Trace(path, buffer_bytes), TraceCounts()
    try:
        yield counts
    finally:
        counts.ranges, counts.dropped = recording.finish()
    if counts.dropped:
        warnings.warn(f"the trace had no room for {counts.dropped} ranges; raise buffer_bytes", stacklevel=3)


def open_range(name: str, color: int) -> _core.OpenRange:
    return _core.OpenRange(name.encode(errors="replace"), color)


@contextmanager
def trace_range(name: str, color: int = -1) -> Iterator[None]:
    """A range of your own. `color` is a place in a palette of ten; a negative one is no colour."""
    opened = open_range(name, color)
    try:
        yield
    finally:
        opened.close()


class ProfileRow(NamedTuple):
    """The totals for one op in one layer."""

    layer: str
    op: str
    calls: int
    seconds: float
    flops: float
    nbytes: float


def profile(work: Callable[[], object]) -> list[ProfileRow]:
    """Calls `work`, and times the ops of the models that it runs on this thread, the slowest first."""
    return [ProfileRow(*fields) for fields in _core.profile(work)]
