"""A quick look at which Python objects a call changes, cheap enough for every call of `scan`.

A whole Snapshot takes far longer, and decides whether a change matters. This only tells calls apart, so that
a step is checked again when a flag turns on a counter or a draw.
"""

import functools
import gc
import itertools
import operator
import types
from typing import Any, Literal

import numpy as np
from torch import Tensor

from rondel.torch import _snapshot

_MOST_REFERENCES = 2000  # the nearest are taken first
_MOST_ITEMS = 200  # of a longer container only the length is watched, and of a longer array nothing

_Role = Literal["opaque", "container", "namespace", "object"]


@functools.lru_cache(1024)
def _role_of(kind: type) -> _Role | None:
    """How values of this type are watched. None is for those that cannot change or are not looked into."""
    if issubclass(kind, (*_snapshot.PLAIN, Tensor, types.NoneType, types.CodeType)):
        return None
    if _snapshot.is_opaque(kind):
        return "opaque"
    if issubclass(kind, _snapshot.CONTAINERS):
        return "container"
    if issubclass(kind, types.FunctionType | types.ModuleType | type):
        return "namespace"
    return None if _snapshot.is_bookkeeping(kind) else "object"


class References:
    """What each object near `root` refers to, as the garbage collector sees it."""

    def __init__(self, root: Any) -> None:
        self._random_states = _snapshot.random_states()
        self._held: dict[int, tuple[Any, list[Any]]] = {}  # each holder with its referents, by its id
        self._sized: list[Any] = []
        opaque, seen, values = [], set(), [root]
        for value in values:  # which grows as it is walked
            if (role := _role_of(type(value))) is None or id(value) in seen:  # type: ignore[arg-type]
                continue
            seen.add(id(value))
            if role == "container" and not 0 < len(value) <= _MOST_ITEMS:
                self._sized.append(value)
            elif role == "opaque":
                if not isinstance(value, np.ndarray) or value.size <= _MOST_ITEMS:
                    opaque.append(value)
            elif len(values) < _MOST_REFERENCES:
                values += self._reached_from(value) if role == "namespace" else self._watch(value)
        self._lengths = list(map(len, self._sized))
        self._opaque = _snapshot.Snapshot(opaque, "", _MOST_ITEMS) if opaque else None

    def _watch(self, holder: Any) -> list[Any]:
        if id(holder) not in self._held:
            self._held[id(holder)] = holder, gc.get_referents(holder)
        return self._held[id(holder)][1]

    def _reached_from(self, value: Any) -> list[Any]:
        """What to follow from a function, a module or a class. A library's own state is left out."""
        if isinstance(value, types.FunctionType):
            found: list[Any] = [*(value.__closure__ or ())]
            if not _snapshot.is_library(value.__globals__.get("__name__")):
                self._watch(value.__globals__)
                found += [value.__defaults__, value.__kwdefaults__]
                found += map(value.__globals__.get, _snapshot.names_in(value.__code__))
            return found
        is_class = issubclass(type(value), type)
        name = value.__module__ if is_class else object.__getattribute__(value, "__dict__").get("__name__")
        return [] if _snapshot.is_library(name) else gc.get_referents(value)

    def changes(self) -> tuple[Any, ...]:
        """Where the objects have changed since. Calls that change the same places give equal results."""
        found: list[Any] = [
            _snapshot.random_states() != self._random_states,
            self._opaque and self._opaque.change(),
            sum(map(operator.ne, map(len, self._sized), self._lengths)),
        ]
        for holder, before in self._held.values():
            after = gc.get_referents(holder)
            if len(after) != len(before):
                found.append(type(holder))
            elif any(map(operator.is_not, before, after)):
                places = itertools.compress(itertools.count(), map(operator.is_not, before, after))
                found.append((type(holder), *places))
        return tuple(found)
