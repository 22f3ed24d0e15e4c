"""Reproducible random numbers: each value depends only on the seed, the offset and its index.

Each sampling method of `Generator` is also a pure function here, which takes the seed and the offset first
and also returns the next offset: `values, offset = rondel.random.normal(seed, offset, shape)`.
"""

from collections.abc import Callable
from typing import Any

from rondel import _core
from rondel._exchange import as_tensor
from rondel.random._generator import Generator, to_result
from rondel.random._passes import PassTracker

__all__ = [
    "Generator",
    "PassTracker",
    "bernoulli",
    "bits",
    "cauchy",
    "cuda_blocks_of",
    "dropout",
    "dropout_gradient",
    "exponential",
    "geometric",
    "integers",
    "log_normal",
    "normal",
    "permutation",
    "rrelu",
    "rrelu_gradient",
    "uniform",
]

# Pickles name a class by its module, so they must hold the public one.
Generator.__module__ = PassTracker.__module__ = __name__


def _pure(method: Callable[..., Any]) -> Callable[..., tuple[Any, int]]:
    """Turns a method of Generator into a function of an explicit seed and offset."""

    def draw(
        seed: int,
        offset: int,
        *args: Any,
        cuda_blocks: int | str | None = None,
        threads: int | None = None,
        **kwargs: Any,
    ) -> tuple[Any, int]:
        generator = Generator(seed, offset, cuda_blocks, threads)
        return method(generator, *args, **kwargs), generator.offset

    draw.__name__ = draw.__qualname__ = method.__name__
    draw.__doc__ = f"What Generator(seed, offset).{method.__name__}(...) returns, and the next offset."
    return draw


uniform = _pure(Generator.uniform)
normal = _pure(Generator.normal)
log_normal = _pure(Generator.log_normal)
cauchy = _pure(Generator.cauchy)
exponential = _pure(Generator.exponential)
geometric = _pure(Generator.geometric)
bernoulli = _pure(Generator.bernoulli)
integers = _pure(Generator.integers)
permutation = _pure(Generator.permutation)
bits = _pure(Generator.bits)
dropout = _pure(Generator.dropout)
rrelu = _pure(Generator.rrelu)


def dropout_gradient(seed: int, offset: int, dy: Any, p: float, cuda_blocks: int | str | None = None) -> Any:
    """The gradient of dropout's input, given the gradient `dy` of its output.

    `seed` and `offset` are the generator's state before the dropout. The mask is regenerated from them, so it
    need not be kept.
    """
    return Generator(seed, offset, cuda_blocks).dropout(dy, p, return_mask=False)


def rrelu_gradient(dy: Any, noise: Any) -> Any:
    """The gradient of `rrelu`'s input, given the gradient `dy` of its output and the `noise` it returned."""
    return to_result(_core.rrelu_gradient(as_tensor(dy), as_tensor(noise)))


def cuda_blocks_of(card: str) -> int:
    """A Generator's `cuda_blocks` for a common GPU, such as "A100" or "NVIDIA GeForce RTX 4090"."""
    return _core.cuda_blocks_of(card)
