"""A module's example arguments at other sizes. The module itself is asked which sizes it accepts."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree

from rondel.torch._aten.table import dtype_of
from rondel.torch._exporter.guards import Guards, Place

Arguments = dict[str, Any]
Run = tuple[Arguments, dict[str, Any]]  # a model's inputs, with any state, and the module's outputs for them
Forward = Callable[[Arguments], Run]
_Result = TypeVar("_Result")
_MOST_TRIES = 256


def named_leaves(tree: Any, first: tuple[str, ...] = ()) -> dict[str, Any]:
    """By their paths, as "hx_0"."""
    paths: Any = _pytree.tree_flatten_with_path(tree)[0]
    return {
        "_".join([*first, *(str(*dataclasses.astuple(key)) for key in path)]): leaf for path, leaf in paths
    }


def tensors_of(arguments: Arguments) -> dict[str, Tensor]:
    return {name: leaf for name, leaf in named_leaves(arguments).items() if isinstance(leaf, Tensor)}


def as_tensor(value: Any) -> Tensor:
    """A tensor as it is, or one with no axes for a number, which may be symbolic."""
    if isinstance(value, Tensor):
        return value
    return torch.scalar_tensor(value, dtype=dtype_of(value))


def map_tensors(change: Callable[[str, Tensor], Tensor], arguments: Arguments) -> Arguments:
    """The arguments with `change(name, tensor)` in place of each tensor."""
    leaves = [change(name, x) if isinstance(x, Tensor) else x for name, x in named_leaves(arguments).items()]
    changed: Arguments = _pytree.tree_unflatten(leaves, _pytree.tree_structure(arguments))
    return changed


def copied(values: Arguments) -> Arguments:
    """Copies for one call, which may change them in place."""
    return map_tensors(lambda _, tensor: tensor.clone(), values)


def places_of(arguments: Arguments) -> dict[Place, int]:
    """The size of each axis of each tensor."""
    return {(name, axis): n for name, x in tensors_of(arguments).items() for axis, n in enumerate(x.shape)}


def _uniform(like: Tensor, seed: int) -> Tensor:
    return torch.rand(like.shape, generator=torch.Generator().manual_seed(seed)).to(like)


def with_noise(arguments: Arguments, seed: int) -> Arguments:
    """Adds a little to each float, since an example of zeros would hide most differences."""
    return map_tensors(
        lambda _, x: x + 0.1 * _uniform(x, seed) if x.is_floating_point() or x.is_complex() else x, arguments
    )


def _stretched(arguments: Arguments, sizes: Mapping[Place, int]) -> Arguments:
    """Repeats keep lengths in order and ids in range. Floats then shrink a little, so that none tie."""

    def stretch(name: str, x: Tensor) -> Tensor:
        for axis in range(x.dim()):
            if (size := sizes.get((name, axis))) is not None:
                x = x.index_select(axis, torch.arange(size) * x.shape[axis] // max(size, 1))
                x = x * (1 - 0.1 * _uniform(x, axis)) if x.is_floating_point() else x
        return x

    return map_tensors(stretch, arguments)


def attempt(function: Callable[[Any], _Result], arguments: Any) -> _Result | None:
    """The function's result, or None if the module refuses the arguments."""
    try:
        return function(arguments)
    except (RuntimeError, ValueError, IndexError, AssertionError):
        return None


def _first_accepted(
    arguments: Arguments, forward: Forward, places: Iterable[Place], size: int, first: Place | None = None
) -> Arguments | None:
    """Gives this size to `first`, and to at most one of `places` in each tensor, until the module accepts."""
    choices = [[*group, None] for _, group in itertools.groupby(places, key=lambda place: place[0])]
    tries = (
        _stretched(arguments, {place: size for place in chosen if place})
        for chosen in itertools.islice(itertools.product([first], *choices), _MOST_TRIES)
        if any(chosen)
    )
    return next((each for each in tries if attempt(forward, each)), None)


def without_ones(arguments: Arguments, forward: Forward, fixed: Collection[Place]) -> Arguments:
    """Grows the sizes of 1 that may grow, since PyTorch's tracer would take them for granted."""
    while True:
        ones = [place for place, size in places_of(arguments).items() if size == 1 and place not in fixed]
        grown = _first_accepted(arguments, forward, ones, 3)
        if grown is None:
            return arguments
        arguments = grown


def that_may_differ(arguments: Arguments, forward: Forward, places: Collection[Place]) -> Iterator[Place]:
    """Those of the places at which the module takes another size, alone or with others of the same size."""
    sizes = places_of(arguments)
    for place in places:
        alike = [other for other in places if other[0] != place[0] and sizes[other] == sizes[place]]
        if _first_accepted(arguments, forward, alike, 2 * sizes[place], place) is not None:
            yield place


def at_other_sizes(arguments: Arguments, guards: Guards, forward: Forward) -> Iterator[Run]:
    """Runs at twice each open size that may grow, then at 1 for each in turn, if the module takes that."""

    def at(values: dict[Any, int]) -> Arguments:
        sizes = {place: max(int(size.subs(values)), 0) for place, size in guards.sizes.items()}
        return _stretched(arguments, sizes)

    def run_at(values: dict[Any, int]) -> Run | None:
        return attempt(forward, at(values)) if guards.hold_at(values) else None

    doubled, largest = guards.example, None
    for symbol, size in guards.example.items():
        if run := run_at(larger := doubled | {symbol: 2 * size}):
            doubled, largest = larger, run
    yield largest or forward(at(doubled))
    yield from filter(None, (run_at(guards.example | {symbol: 1}) for symbol in guards.example))
