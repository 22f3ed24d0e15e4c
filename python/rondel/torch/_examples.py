"""A module's example arguments at other sizes. The module itself is asked which sizes it accepts."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

Arguments = dict[str, Any]
Forward = Callable[[Arguments], object]
Sizes = Mapping[tuple[str, int], int]  # by a tensor's name and an axis
_MOST_TRIES = 256
_LARGEST_SIZE = 4096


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


def _accepts(forward: Forward, arguments: Arguments) -> bool:
    try:
        forward(arguments)
    except (RuntimeError, ValueError, IndexError, AssertionError):
        return False
    return True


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
        grown = next((each for each in tries if _accepts(forward, each)), None)
        if grown is None:
            return arguments
        arguments = grown


def at_other_sizes(
    arguments: Arguments, shapes: Mapping[str, list[Any]], forward: Forward
) -> Iterator[tuple[Arguments, Any]]:
    """First at twice each of the tracer's symbols that may grow.

    Then across each guard, which is something that the tracer assumed of the sizes, and comes with them.
    """
    places = {
        (name, axis): size.node
        for name, shape in shapes.items()
        for axis, size in enumerate(shape)
        if not isinstance(size, int)
    }
    if not places:
        return
    tracer = next(iter(places.values())).shape_env
    given = {
        symbol: tracer.backed_var_to_val[symbol]
        for node in places.values()
        for symbol in node.expr.free_symbols
    }

    def at(values: dict[Any, int]) -> Arguments:
        return _stretched(
            arguments, {place: max(int(node.expr.subs(values)), 0) for place, node in places.items()}
        )

    doubled = given
    for symbol in sorted(given, key=str):
        if _accepts(forward, at(larger := doubled | {symbol: 2 * given[symbol]})):
            doubled = larger
    yield at(doubled), None

    tries: dict[tuple[Any, int], Any] = {}
    for guard in (tracer.replace(each.expr) for each in tracer.guards):
        numbers = [abs(int(atom)) for atom in guard.atoms() if atom.is_Integer]
        for symbol in guard.free_symbols if guard.free_symbols <= given.keys() else ():
            sizes = {1, given[symbol] + 1, *(size for n in numbers for size in (n - 1, n, n + 1, 2 * n))}
            tries |= {
                (symbol, size): guard
                for size in sizes
                if 1 <= size <= _LARGEST_SIZE and not guard.subs(given | {symbol: size})
            }
    for symbol, size in sorted(tries, key=str):
        if _accepts(forward, candidate := at(given | {symbol: size})):
            yield candidate, tries[symbol, size]
