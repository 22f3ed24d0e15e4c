"""The private copy of a module that export runs and traces, and detection of state kept between calls."""

import copy
import sys
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from rondel._core import Error


class _DetachingCopies(TorchFunctionMode):
    """Lets deepcopy copy a tensor with autograd history, such as state left by a training step."""

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def _rebound(function: types.FunctionType, copies: dict[int, Any]) -> types.FunctionType:
    """A copy of `function` whose closure refers to the copied modules instead of the originals."""

    def cell_for(cell: types.CellType) -> types.CellType:
        is_copied = cell != types.CellType() and isinstance(cell.cell_contents, nn.Module)
        return types.CellType(copies.get(id(cell.cell_contents), cell.cell_contents)) if is_copied else cell

    cells = tuple(map(cell_for, function.__closure__ or ()))
    made = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
    made.__kwdefaults__ = function.__kwdefaults__
    vars(made).update(vars(function))
    return made


def _is_users(value: Any) -> bool:
    """Whether it is an ordinary object of a class from outside the standard library, with no finaliser."""
    package = type(value).__module__.partition(".")[0]
    return (
        hasattr(value, "__dict__")
        and not hasattr(value, "__del__")
        and package not in sys.stdlib_module_names
    )


class Twin:
    """Holds `module`, a deep copy in eval mode. Uncopyable attributes, such as locks, are shared."""

    def __init__(self, original: nn.Module) -> None:
        modules = list(original.modules())
        copies: dict[int, Any] = {id(each): object.__new__(type(each)) for each in modules}
        for each in modules:
            for value in (
                *vars(each).values(),
                *each._forward_pre_hooks.values(),
                *each._forward_hooks.values(),
            ):
                if isinstance(value, types.FunctionType):
                    copies[id(value)] = _rebound(value, copies)
        for each in modules:
            twin = copies[id(each)]
            vars(twin).update({name: self._copy(value, copies) for name, value in vars(each).copy().items()})
            twin.training = False
            if isinstance(each, nn.RNNBase):
                weights = (ref and ref() for ref in each._flat_weight_refs)
                twin._flat_weight_refs = [
                    None if weight is None else weakref.ref(copies.get(id(weight), weight))
                    for weight in weights
                ]
        self.module: nn.Module = copies[id(original)]
        self.module.eval()  # a module may override train() to do more
        self._own = {id(each): each for each in copies.values()}

    def _copy(self, value: Any, copies: dict[int, Any]) -> Any:
        before = len(copies)
        try:
            with _DetachingCopies():
                return copy.deepcopy(value, copies)
        except Exception:  # whatever the object's own pickling raises
            while len(copies) > before:
                copies.popitem()
        # Only the part that cannot be copied is shared, and not all that lies beside it.
        made: Any = value
        kind: Any = type(value)
        if kind in (list, tuple):
            made = kind(self._copy(each, copies) for each in value)
        elif kind is dict:
            made = copies[id(value)] = {}
            made.update({key: self._copy(each, copies) for key, each in value.items()})
        elif kind is types.SimpleNamespace or (kind.__new__ is object.__new__ and _is_users(value)):
            made = copies[id(value)] = kind.__new__(kind)
            vars(made).update({name: self._copy(each, copies) for name, each in vars(value).items()})
        return made

    def leaves(self) -> Iterator[tuple[str, Any]]:
        """Yields every value that the module holds, however deeply nested, with its path."""
        pending: deque[tuple[str, Any]] = deque([("self", self.module)])
        seen = set()
        while pending:
            path, value = pending.popleft()
            if isinstance(value, dict):
                parts = list(value.items())
            elif isinstance(value, list | tuple | deque):
                parts = list(enumerate(value))
            elif id(value) in self._own and hasattr(value, "__dict__") and not isinstance(value, Tensor):
                parts = list(vars(value).items())
            else:
                yield path, value
                continue
            if id(value) not in seen:
                seen.add(id(value))
                pending += (
                    (path if key in ("_modules", "_buffers", "_parameters") else f"{path}.{key}", part)
                    for key, part in parts
                )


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


def refuse_state(twin: Twin, forward: Callable[[Any], dict[str, Any]], arguments: Any) -> None:
    """Raises if one call of the module leaves state that the next call uses.

    It tracks which memory is read and written, so the result does not depend on the example's values. A cache
    does not count as state, as it is made once and not from the inputs' values. Nor does a result that is
    kept but never read again.
    """

    def plain_values() -> dict[str, Any]:
        return {
            path: leaf.tobytes() if isinstance(leaf, np.ndarray) else repr(leaf)
            for path, leaf in twin.leaves()
            if isinstance(leaf, int | float | str | np.generic | np.ndarray)
        }

    def refuse(name: str) -> None:
        raise Error(f"{name} changes from call to call; pass state, and random values, as arguments")

    left: set[StorageWeakRef] = set()
    outputs, values = [], []
    for count in range(3):
        inputs = _pytree.tree_map_only(Tensor, Tensor.clone, arguments)
        names = {storage: path for path, leaf in twin.leaves() for storage in _storages(leaf)}
        with _Accesses(inputs) as accesses:
            outputs.append(forward(inputs))
        for storage in left & (accesses.read | _storages(outputs[-1])):
            refuse(names.get(storage, "a tensor outside the module"))
        left = accesses.from_inputs | (accesses.written if count > 0 else set())
        values.append(plain_values())
    for path, _ in sorted(values[1].items() ^ values[2].items(), key=lambda item: item[0]):
        refuse(path)
    for name, first in outputs[0].items():
        if isinstance(first, Tensor) and not torch.allclose(first, outputs[1][name], equal_nan=True):
            refuse(name)
