"""A snapshot of the Python state that a callable can reach, to tell whether a call changes any of it."""

import contextlib
import dis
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
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

# Bounds on the work, as a data set or a vocabulary may be in reach. The nearest values are taken first.
_MOST_VALUES, _MOST_DEPTH, _MOST_ITEMS, _MOST_ELEMENTS = 50_000, 40, 1000, 1 << 20

_FRAMEWORKS = ("torch", "rondel", "numpy")
PLAIN = (numbers.Number, str, bytes, range, np.bool_)
CONTAINERS = (dict, list, tuple, deque, set, frozenset)
# Types that keep their state in C, and show it to pickle.
_PICKLED = (Iterator, bytearray, array, random.Random)
_NUMPY_GENERATORS = (np.random.Generator, np.random.BitGenerator, np.random.RandomState)
_GLOBAL_GENERATORS = [each.__self__ for each in (random.seed, np.random.rand)]  # type: ignore[union-attr]
# In a path, this comes before a variable's name. A message shows only what follows the last one.
_VARIABLE = "\n"
_HIDDEN = "\t"  # comes before state that has no name in Python, where a message ends the path

_Parts = Iterable[tuple[str, Any]]  # values, each with the text that it adds to its holder's path


def _package(module_name: Any) -> str:
    return str(module_name).partition(".")[0]


def is_library(module_name: Any) -> bool:
    return _package(module_name) in _FRAMEWORKS or _package(module_name) in sys.stdlib_module_names


@functools.lru_cache(1024)
def names_in(code: types.CodeType) -> tuple[str, ...]:
    """The globals and attributes that code names, with the functions inside it."""
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return tuple(sorted({*code.co_names, *itertools.chain.from_iterable(map(names_in, inner))}))


def random_states() -> Any:
    """The states of Python's and NumPy's global generators."""
    _, key, *position = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), position


def _named(space: dict[str, Any], names: Sequence[str], prefix: str, depth: int = 3) -> _Parts:
    """The entries of a namespace that have these names, and likewise those of the modules among them."""
    for name in names:
        if issubclass(type(value := space.get(name)), types.ModuleType):
            if depth > 0 and not is_library(_attributes(value).get("__name__")):
                yield from _named(_attributes(value), names, f"{prefix}{name}.", depth - 1)
        elif name in space:
            yield prefix + name, value


def _only_appends(code: types.CodeType, name: str) -> bool:
    """Whether the code, with the functions inside it, uses this variable only as `name.append`."""
    steps = (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for step, following in itertools.pairwise(steps):
        is_use = step.argval == name and step.opname.endswith(("_DEREF", "_GLOBAL"))
        if is_use and (following.opname not in ("LOAD_ATTR", "LOAD_METHOD") or following.argval != "append"):
            return False
    return all(_only_appends(each, name) for each in code.co_consts if isinstance(each, types.CodeType))


def _is_log(holder: Any, step: str, value: Any) -> bool:
    """Whether a part of `holder` is a list that this function adds to, and cannot read."""
    name = step.removeprefix(_VARIABLE)
    is_variable = type(holder) is types.FunctionType and name.isidentifier()
    return is_variable and type(value) is list and _only_appends(holder.__code__, name)


def _variables(function: types.FunctionType) -> _Parts:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # an empty cell
            yield _VARIABLE + name, cell.cell_contents
    if not is_library(function.__globals__.get("__name__")):
        yield from _named(function.__globals__, names_in(function.__code__), _VARIABLE)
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
    base: Any = next(kind for kind in CONTAINERS if isinstance(container, kind))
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


def is_opaque(kind: type) -> bool:
    """Whether objects of this type keep state that is neither an attribute nor an item."""
    return issubclass(kind, (np.ndarray, *_NUMPY_GENERATORS)) or (
        issubclass(kind, _PICKLED) and is_library(kind.__module__)
    )


def is_bookkeeping(kind: type) -> bool:
    """Whether objects of this type hold a library's own records, such as packed weights."""
    is_in_framework = _package(kind.__module__) in _FRAMEWORKS and not issubclass(kind, nn.Module)
    return is_in_framework or issubclass(kind, types.ModuleType | logging.Logger)


def _parts(value: Any) -> _Parts:
    kind = type(value)  # since isinstance would run the code of a proxy
    if kind is types.FunctionType:
        yield from _variables(value)
        yield _HIDDEN, id(value.__code__)
    elif kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
        # A draw from a global generator is judged by `random_states`, however its function was imported.
        if not any(value.__self__ is each for each in _GLOBAL_GENERATORS):
            is_opaque_method = is_opaque(type(value.__self__))
            yield _HIDDEN if is_opaque_method else _VARIABLE + "self", value.__self__
        yield ".__func__", getattr(value, "__func__", value.__name__)
    elif kind in (staticmethod, classmethod, property):
        yield ".__func__", value.fget if kind is property else value.__func__
    elif issubclass(kind, functools.partial):
        yield from ((".func", value.func), (".args", value.args), (".keywords", value.keywords))
    elif kind is types.GeneratorType:
        yield _HIDDEN, value.gi_frame and (value.gi_frame.f_lasti, dict(value.gi_frame.f_locals))
    elif issubclass(kind, CONTAINERS):
        yield from _items(value)
    elif issubclass(kind, np.ndarray):
        yield _HIDDEN, (value.shape, zlib.crc32(np.asarray(value).flat[:_MOST_ELEMENTS].tobytes()))
    elif is_opaque(kind):
        yield _HIDDEN, _pickled(value)
    elif issubclass(kind, type):
        if not is_library(value.__module__):
            yield from ((f"{_VARIABLE}{value.__name__}.{name}", x) for name, x in [*vars(value).items()])
            yield ".__bases__", value.__bases__
        return
    if not is_bookkeeping(kind):
        yield from ((f".{name}", each) for name, each in _attributes(value).items())
        yield ".__class__", kind


class Snapshot:
    """The state that `root` reaches through closures, the globals that code names, attributes and containers.

    A tensor counts by its identity, and its values are not looked at. `skips_logs` leaves out the lists that
    are only appended to, as by a hook that collects, since those cannot change a result.
    """

    def __init__(
        self, root: Any, name: str, most_values: int = _MOST_VALUES, skips_logs: bool = False
    ) -> None:
        self._take_again = functools.partial(Snapshot, root, name, most_values, skips_logs)
        self._values: dict[str, Any] = {}  # by path: a tensor, or something to compare
        seen: dict[int, tuple[str, Any]] = {}  # with each value, so that its id is not reused
        pending = deque([(name, root, 0)])
        while pending:
            path, value, depth = pending.popleft()
            kind = type(value)
            if value is None or issubclass(kind, PLAIN):
                self._values[path] = kind, value
            elif issubclass(kind, Tensor):
                self._values[path] = value
            elif id(value) in seen and kind is not tuple:  # equal tuples may or may not be one object
                self._values[path] = seen[id(value)][0]
            else:
                seen[id(value)] = path, value
                self._values[path] = kind
                if depth < _MOST_DEPTH and len(self._values) + len(pending) < most_values:
                    pending += (
                        (path + step, part, depth + 1)
                        for step, part in _parts(value)
                        if not (skips_logs and _is_log(value, step, part))
                    )

    def change(self) -> str | None:
        """The name of something that has changed since the snapshot, if anything has.

        A new tensor in place of an old one is no change, as modules often keep their last result. Callers
        learn from the ops whether it is read again.
        """
        before, after = self._values, self._take_again()._values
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
