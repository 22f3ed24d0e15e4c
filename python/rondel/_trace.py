"""Profiling: named ranges of time, traces that record them, and per-op profiles of models."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from rondel import _core
from rondel._model import Path


@dataclass
class TraceCounts:
    """How many ranges a `trace` recorded, and how many it dropped for lack of room. Set when it ends."""

    __module__ = "rondel"
    ranges: int = 0
    dropped: int = 0


@contextmanager
def trace(path: Path, buffer_bytes: int = 64 << 20) -> Iterator[TraceCounts]:
    """A context manager that records the ranges of every thread, and writes them to `path` for Perfetto.

    A range takes about 50 bytes of the buffer. Once the buffer is full, ranges are dropped, with a warning.
    """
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
    """A context manager that marks its body as a named range, in a `trace` and in NVIDIA's profilers.

    `color` is an index into a palette of ten; a negative one means no colour.
    """
    opened = open_range(name, color)
    try:
        yield
    finally:
        opened.close()


class ProfileRow(NamedTuple):
    """One row of a `profile`: the totals for one op in one layer. `nbytes` counts reads and writes."""

    layer: str
    op: str
    calls: int
    seconds: float
    flops: float
    nbytes: float


def profile(work: Callable[[], object]) -> list[ProfileRow]:
    """Calls `work()`, and times each op of the models that it runs on this thread. The slowest is first."""
    return [ProfileRow(*fields) for fields in _core.profile(work)]
