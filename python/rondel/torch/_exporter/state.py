"""Finding the state of a module: whatever one call leaves behind and a later call uses."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from rondel._core import Error
from rondel.torch._exporter.examples import attempt
from rondel.torch._exporter.twin import Path, Twin, name_of

_CALLS = 3  # the first may set things up, so it takes two more to see what keeps changing


def _storages(tree: Any) -> set[StorageWeakRef]:
    tensors = (each for each in _pytree.tree_leaves(tree) if isinstance(each, Tensor))
    return {StorageWeakRef(each.untyped_storage()) for each in tensors if torch._C._has_storage(each)}


class _Accesses(TorchDispatchMode):
    """Records the storages that one call reads and writes, and those whose values depend on its inputs."""

    def __init__(self, inputs: Any) -> None:
        super().__init__()
        self.read: set[StorageWeakRef] = set()
        self.written: set[StorageWeakRef] = set()
        self.from_inputs = _storages(inputs)

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = _storages((args, kwargs))
        written = _storages(result) if func._schema.is_mutable else _storages(result) - given
        self.written |= written
        if not func._opname.startswith("new_") and not func._opname.endswith("_like"):  # those read no values
            self.read |= given
            self.from_inputs |= written if given & self.from_inputs else set()
        return result


def refuse(name: str, reason: str) -> NoReturn:
    raise Error(f"{name} changes from call to call, and {reason}")


def _plain(value: Any) -> Any:
    """A form of a value that is not a tensor which shows any change to it, or None if there is none."""
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return repr(value) if isinstance(value, int | float | str | np.generic) else None


def _is_read(twin: Twin, path: Path, call: Callable[[], Any]) -> bool:
    """Whether a call reads the number at this path. As a tensor, it can be watched."""
    with twin.preserved():
        twin.assign(path, number := torch.tensor(twin.leaves()[path]))
        with _Accesses(()) as accesses:
            outputs = attempt(lambda _: call(), None)
    return outputs is None or _storages(number) <= accesses.read | _storages(outputs)


def find_state(twin: Twin, forward: Callable[[Any], Any], inputs: Callable[[int], Any]) -> list[list[Path]]:
    """Calls the twin a few times, and returns the paths of each piece of its state. Most have one path.

    It tracks which memory is read and written, so the result does not depend on the example's values. A cache
    is not state, as it is made once and not from the inputs' values. Nor is a tensor that is kept but never
    read again. A number is state if it keeps changing, and is read. `inputs(k)` are those of call k.
    """
    held = [twin.leaves()]  # before the first call, and after each
    plain: list[dict[Path, Any]] = []
    changed: set[Path] = set()
    used: set[Path] = set()
    moves: set[tuple[Path, Path]] = set()  # from where to where a call passed a tensor on
    left: set[StorageWeakRef] = set()
    for count in range(_CALLS):
        given, sources = inputs(count), defaultdict(list)
        for path, value in held[-1].items():
            for storage in _storages(value):
                sources[storage].append(path)
        with _Accesses(given) as accesses:
            read = _storages(forward(given)) | accesses.read
        if left & read - sources.keys():
            refuse("a tensor outside the module", "only what the module holds can be state")
        left = accesses.from_inputs | (accesses.written if count > 0 else set())
        held.append(twin.leaves())
        plain.append({path: _plain(value) for path, value in held[-1].items()})
        used.update(path for storage in (read if count > 0 else ()) for path in sources[storage])
        for path, value in held[-1].items():
            for storage in _storages(value):
                is_other = path not in sources[storage]
                if storage in left or (count > 0 and is_other):
                    changed.add(path)
                moves.update((source, path) for source in sources[storage] if is_other)
    while more := {source for source, path in moves if path in used} - used:
        used |= more

    pieces = defaultdict(list)
    for path in dict.fromkeys(path for leaves in held[1:] for path in leaves):
        values = [leaves.get(path) for leaves in held[1:]]
        if path in changed and path in used:
            if not all(isinstance(value, Tensor) for value in values):
                refuse(
                    f"self.{name_of(path)}", "is not a tensor after every one; keep a buffer of one length"
                )
            pieces[tuple(map(id, values))].append(path)
        elif len({each[path] for each in plain if each.get(path) is not None}) > 1:
            if not all(isinstance(value, int | float) for value in values):
                refuse(f"self.{name_of(path)}", "only tensors and Python's numbers can be state")
            if _is_read(twin, path, lambda: forward(inputs(0))):
                pieces[path].append(path)
    return list(pieces.values())
