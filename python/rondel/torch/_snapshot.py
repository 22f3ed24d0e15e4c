"""A snapshot of the Python state that a callable can reach, to tell whether a call changes any of it."""

import contextlib
import functools
import itertools
import logging
import numbers
import random
import re
import sys
import types
import warnings
import zlib
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from torch import Tensor, nn

# Bounds on the work, as a data set or a vocabulary may be in reach. The nearest values are taken first.
_MOST_VALUES, _MOST_DEPTH, _MOST_ITEMS, _MOST_ELEMENTS = 50_000, 40, 1000, 1 << 20

_FRAMEWORKS = ("torch", "rondel", "numpy")
_PLAIN = (numbers.Number, str, bytes, range, np.bool_)
_CONTAINERS = (dict, list, tuple, deque, set, frozenset)
# Types that keep their state in C, and show it to pickle.
_PICKLED = (Iterator, bytearray, array, random.Random)
_NUMPY_GENERATORS = (np.random.Generator, np.random.BitGenerator, np.random.RandomState)
# In a path, this comes before a variable's name. A message shows only what follows the last one.
_VARIABLE = "\n"
_HIDDEN = "\t"  # comes before state that has no name in Python, where a message ends the path

_Parts = Iterable[tuple[str, Any]]  # values, each with the text that it adds to its holder's path


def _package(module_name: Any) -> str:
    return str(module_name).partition(".")[0]


def _is_library(module_name: Any) -> bool:
    return _package(module_name) in _FRAMEWORKS or _package(module_name) in sys.stdlib_module_names


def _names_in(code: types.CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [*code.co_names, *itertools.chain.from_iterable(map(_names_in, inner))]


def _named(space: dict[str, Any], names: list[str], prefix: str, depth: int = 3) -> _Parts:
    """The entries of a namespace that have these names, and likewise those of the modules among them."""
    for name in names:
        if issubclass(type(value := space.get(name)), types.ModuleType):
            if depth > 0 and not _is_library(_attributes(value).get("__name__")):
                yield from _named(_attributes(value), names, f"{prefix}{name}.", depth - 1)
        elif name in space:
            yield prefix + name, value


def _variables(function: types.FunctionType) -> _Parts:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # an empty cell
            yield _VARIABLE + name, cell.cell_contents
    if not _is_library(function.__globals__.get("__name__")):
        yield from _named(function.__globals__, sorted({*_names_in(function.__code__)}), _VARIABLE)
        yield (
            f"{_VARIABLE}the defaults of {function.__name__}",
            (function.__defaults__, function.__kwdefaults__),
        )


def _attributes(value: Any) -> dict[str, Any]:
    """An object's __dict__ and slots, read without running any of its code."""
    found = {}
    with contextlib.suppress(AttributeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    found[name] = slot.__get__(value)
    return found


def _items(container: Any) -> _Parts:
    is_dict = isinstance(container, dict)
    base: Any = next(kind for kind in _CONTAINERS if isinstance(container, kind))
    items = dict.items(container) if is_dict else enumerate(base.__iter__(container))
    for k, (key, item) in enumerate(list(itertools.islice(items, _MOST_ITEMS))):
        yield f"[{key if isinstance(key, str | int) else k!r}]", item
    yield _HIDDEN, base.__len__(container)


def _pickled(value: Any) -> Any:
    # Some iterators warn that they will lose this method, and others do not have it.
    with contextlib.suppress(TypeError, NotImplementedError), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return value.__reduce__()[1:]
    return repr(value)


def _parts(value: Any) -> _Parts:
    kind = type(value)  # since isinstance would run the code of a proxy
    if kind is types.FunctionType:
        yield from _variables(value)
        yield _HIDDEN, id(value.__code__)
    elif kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
        yield _VARIABLE + "self", value.__self__
        yield ".__func__", getattr(value, "__func__", value.__name__)
    elif kind in (staticmethod, classmethod, property):
        yield ".__func__", value.fget if kind is property else value.__func__
    elif issubclass(kind, functools.partial):
        yield from ((".func", value.func), (".args", value.args), (".keywords", value.keywords))
    elif kind is types.GeneratorType:
        yield _HIDDEN, value.gi_frame and (value.gi_frame.f_lasti, dict(value.gi_frame.f_locals))
    elif issubclass(kind, _CONTAINERS):
        yield from _items(value)
    elif issubclass(kind, np.ndarray):
        yield _HIDDEN, (value.shape, zlib.crc32(np.asarray(value).flat[:_MOST_ELEMENTS].tobytes()))
    elif issubclass(kind, _NUMPY_GENERATORS) or (issubclass(kind, _PICKLED) and _is_library(kind.__module__)):
        yield _HIDDEN, _pickled(value)
    elif issubclass(kind, type):
        if not _is_library(value.__module__):
            yield from ((f"{_VARIABLE}{value.__name__}.{name}", x) for name, x in [*vars(value).items()])
            yield ".__bases__", value.__bases__
        return
    # Besides modules, the objects of a framework hold its own bookkeeping, such as packed weights.
    is_bookkeeping = _package(kind.__module__) in _FRAMEWORKS and not issubclass(kind, nn.Module)
    if not is_bookkeeping and not issubclass(kind, types.ModuleType | logging.Logger):
        yield from ((f".{name}", each) for name, each in _attributes(value).items())
        yield ".__class__", kind


class Snapshot:
    """The state that `root` reaches through closures, the globals that code names, attributes and containers.

    A tensor counts by its identity, and its values are not looked at.
    """

    def __init__(self, root: Any, name: str) -> None:
        self._root, self._name = root, name
        self._values: dict[str, Any] = {}  # by path: a tensor, or something to compare
        seen: dict[int, tuple[str, Any]] = {}  # with each value, so that its id is not reused
        pending = deque([(name, root, 0)])
        while pending:
            path, value, depth = pending.popleft()
            kind = type(value)
            if value is None or issubclass(kind, _PLAIN):
                self._values[path] = kind, value
            elif issubclass(kind, Tensor):
                self._values[path] = value
            elif id(value) in seen and kind is not tuple:  # equal tuples may or may not be one object
                self._values[path] = seen[id(value)][0]
            else:
                seen[id(value)] = path, value
                self._values[path] = kind
                if depth < _MOST_DEPTH and len(self._values) + len(pending) < _MOST_VALUES:
                    pending += ((path + step, part, depth + 1) for step, part in _parts(value))

    def change(self) -> str | None:
        """The name of something that has changed since the snapshot, if anything has.

        A new tensor in place of an old one is no change, as modules often keep their last result. Callers
        learn from the ops whether it is read again.
        """
        before, after = self._values, Snapshot(self._root, self._name)._values
        old_tensors = {id(each) for each in before.values() if isinstance(each, Tensor)}
        for path, new in after.items():
            old = before.get(path)
            if isinstance(old, Tensor) and isinstance(new, Tensor):
                is_same = old is new or id(new) not in old_tensors
            else:
                is_same = type(old) is type(new) and old == new
            if not is_same:
                return _shown(path)
        return next((_shown(path) for path in before if path not in after), None)


def _shown(path: str) -> str:
    """A path as the user's code would spell it."""
    name = path.partition(_HIDDEN)[0].rpartition(_VARIABLE)[2]
    return re.sub(r"\._(?:modules|buffers|parameters)\['(\w+)'\]", r".\1", name)
