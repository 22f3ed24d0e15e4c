"""The private copy of a module that export runs and traces, and access to all that it holds."""

import copy
import operator
import sys
import types
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rondel.torch._exporter.script import Interpreted

Path = tuple[Any, ...]  # the attributes, keys and indices that lead from the module to a value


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


def _contents(value: Any) -> Any:
    """The dict or sequence of what a container or a user's object holds, and None for anything else."""
    if isinstance(value, dict | list | tuple | deque):
        return value
    is_object = isinstance(value, nn.Module | types.SimpleNamespace) or _is_users(value)
    return vars(value) if is_object and not isinstance(value, Tensor) else None


def _items(container: Any) -> Iterable[Any]:
    return (*container, *container.values()) if isinstance(container, dict) else container


def _with(holder: Any, path: Path, value: Any) -> Any:
    """The holder with the value at this path. It is changed in place, unless it is a tuple."""
    if not path:
        return value
    contents = _contents(holder)
    part = _with(contents[path[0]], path[1:], value)
    if not isinstance(holder, tuple):
        contents[path[0]] = part
        return holder
    return getattr(holder, "_make", tuple)([*holder[: path[0]], part, *holder[path[0] + 1 :]])


def name_of(path: Path) -> str:
    """The path as the module's code would spell it after "self.", with dots for indices too."""
    return ".".join(str(key) for key in path if key not in ("_modules", "_buffers", "_parameters"))


class Twin:
    """Holds `module`, a deep copy in eval mode. Uncopyable attributes, such as locks, are shared.

    A TorchScript module in it becomes one that Python interprets, which can be traced, unless
    `keeps_scripts`.
    """

    def __init__(self, original: nn.Module, keeps_scripts: bool = False) -> None:
        modules = [each for each in original.modules() if not isinstance(each, torch.jit.ScriptModule)]
        copies: dict[int, Any] = {id(each): object.__new__(type(each)) for each in modules}
        for each in original.modules():
            if isinstance(each, torch.jit.ScriptModule) and id(each) not in copies:
                copies[id(each)] = (
                    copy.deepcopy(each)
                    if keeps_scripts
                    else Interpreted(each, lambda x: self._copy(x, copies))
                )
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

    def _walk(self) -> Iterator[tuple[Path, Any]]:
        """Yields every value that the module holds, however deeply nested, and every container once."""
        pending: deque[tuple[Path, Any]] = deque([((), self.module)])
        seen = set()
        while pending:
            path, value = pending.popleft()
            contents = _contents(value)
            if contents is not None and not isinstance(contents, tuple):
                if id(contents) in seen:
                    continue
                seen.add(id(contents))
            yield path, value
            parts = contents.items() if isinstance(contents, dict) else enumerate(contents or ())
            pending += (((*path, key), part) for key, part in parts)

    def leaves(self) -> dict[Path, Any]:
        """Every value in the module that is not a container."""
        return {path: value for path, value in self._walk() if _contents(value) is None}

    def assign(self, path: Path, value: Any) -> None:
        _with(self.module, path, value)

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """On leaving, every container holds again what it held. Changes within a tensor are not undone."""
        containers = (_contents(value) for _, value in self._walk())
        saved = [(each, each.copy()) for each in containers if isinstance(each, dict | list | deque)]
        try:
            yield
        finally:
            for container, before in saved:
                if len(container) != len(before) or any(
                    map(operator.is_not, _items(container), _items(before))
                ):
                    container.clear()
                    container.update(before) if isinstance(container, dict) else container.extend(before)
