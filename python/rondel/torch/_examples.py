"""A module's example arguments at other sizes. The module itself is asked which sizes it accepts."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from rondel.torch._guards import Guards

Arguments = dict[str, Any]
Forward = Callable[[Arguments], object]
Sizes = Mapping[tuple[str, int], int]  # by a tensor's name and an axis
Run = tuple[Arguments, Any]  # and what the module returned for them
_MOST_TRIES = 256


def named_leaves(tree: Any, first: tuple[str, ...] = ()) -> dict[str, Any]:
    """By their paths, as "hx_0"."""
    paths: Any = _pytree.tree_flatten_with_path(tree)[0]
    return {
        "_".join([*first, *(str(*dataclasses.astuple(key)) for key in path)]): leaf for path, leaf in paths
    }


def tensors_of(arguments: Arguments) -> dict[str, Tensor]:
    return {name: leaf for name, leaf in named_leaves(arguments).items() if isinstance(leaf, Tensor)}


def _stretched(arguments: Arguments, sizes: Sizes) -> Arguments:
    """Repeats keep lengths in order and ids in range. Floats then shrink a little, so that none tie."""
    leaves = named_leaves(arguments)
    for (name, axis), size in sizes.items():
        tensor = leaves[name].index_select(
            axis, torch.arange(size) * leaves[name].shape[axis] // max(size, 1)
        )
        if tensor.is_floating_point():
            tensor = tensor * (
                1 - 0.1 * torch.rand(tensor.shape, generator=torch.Generator().manual_seed(axis))
            ).to(tensor)
        leaves[name] = tensor
    stretched: Arguments = _pytree.tree_unflatten(leaves.values(), _pytree.tree_structure(arguments))
    return stretched


def _try(forward: Forward, arguments: Arguments) -> Run | None:
    """None if the module refuses the arguments."""
    try:
        return arguments, forward(arguments)
    except (RuntimeError, ValueError, IndexError, AssertionError):
        return None


def without_ones(arguments: Arguments, forward: Forward) -> Arguments:
    """Grows the sizes of 1 that may grow, since PyTorch's tracer would take them for granted."""
    while True:
        # One axis of each tensor, or none.
        choices = [
            [*((name, axis) for axis, size in enumerate(tensor.shape) if size == 1), None]
            for name, tensor in tensors_of(arguments).items()
        ]
        tries = (
            _stretched(arguments, {place: 3 for place in places if place})
            for places in itertools.islice(itertools.product(*choices), _MOST_TRIES)
            if any(places)
        )
        grown = next((each for each in tries if _try(forward, each)), None)
        if grown is None:
            return arguments
        arguments = grown


def at_other_sizes(arguments: Arguments, guards: Guards, forward: Forward) -> Iterator[Run]:
    """Runs at twice each open size that may grow, then at 1 for each in turn, if the module takes that."""

    def at(values: dict[Any, int]) -> Arguments:
        sizes = {place: max(int(size.subs(values)), 0) for place, size in guards.sizes.items()}
        return _stretched(arguments, sizes)

    def run_at(values: dict[Any, int]) -> Run | None:
        return _try(forward, at(values)) if guards.hold_at(values) else None

    doubled, largest = guards.example, None
    for symbol, size in guards.example.items():
        if run := run_at(larger := doubled | {symbol: 2 * size}):
            doubled, largest = larger, run
    yield largest or (at(doubled), forward(at(doubled)))
    yield from filter(None, (run_at(guards.example | {symbol: 1}) for symbol in guards.example))
