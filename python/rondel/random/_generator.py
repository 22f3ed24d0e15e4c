"""The Generator class, which checks and converts Python arguments for the C++ generator."""

import operator
import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rondel import _core
from rondel._core import Error, Tensor
from rondel._exchange import as_tensor, borrow, cast

Shape = int | Sequence[int] | None


_generators: "weakref.WeakSet[Generator]" = weakref.WeakSet()


def _renew_locks() -> None:
    """Replaces every lock in a forked child, where a thread that held one no longer exists to release it."""
    for generator in _generators:
        generator._lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_locks)


def _to_overwrite(out: Any) -> Tensor:
    """A Tensor over `out`, which the caller is about to write into."""
    tensor = borrow(out)
    if (torch := sys.modules.get("torch")) and isinstance(out, torch.Tensor) and not out.is_inference():
        torch.autograd.graph.increment_version(out)  # so that autograd notices, if it saved the old values
    return tensor


def _integer(name: str, value: Any, least: int = 0, most: int = 2**64 - 1) -> int:
    if np.ndim(value) != 0 or not hasattr(value, "__index__") or not least <= operator.index(value) <= most:
        raise Error(f"random: {name} is {value!r}, expected an integer from {least} to {most}")
    return operator.index(value)


def _signed(name: str, value: Any) -> int:
    return _integer(name, value, -(2**63), 2**63 - 1)


def _sizes(shape: Shape) -> list[int]:
    return [_signed("a size", size) for size in (() if shape is None else np.ravel(np.array(shape, object)))]


def to_result(tensor: Tensor) -> Any:
    """The tensor as an ndarray if it is on the CPU, and otherwise unchanged."""
    return tensor.numpy() if tensor.device == "cpu" else tensor


def _like(method: Callable[..., Any]) -> Callable[..., Any]:
    def like(self: "Generator", model: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Like the method without `_like`, but takes the shape, dtype and device from the array `model`."""
        tensor = as_tensor(model)
        return method(self, tensor.shape, *args, **{"dtype": tensor.dtype, "device": tensor.device, **kwargs})

    return like


def _in_place(method: Callable[..., Any], takes_input: bool = False) -> Callable[..., Any]:
    def in_place(self: "Generator", out: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Like the method without the final `_`, but overwrites `out`, any writable DLPack array."""
        return method(self, out if takes_input else None, *args, out=out, **kwargs)

    return in_place


class Generator:
    """A random number generator: a seed, and an offset into its Philox stream that each call advances.

    The sampling methods return NumPy arrays, by default float32. Their `**where` may give `dtype`, `device`,
    or an array `out` to write into. With `device="cuda"` they return Tensors with the same bits.

    `cuda_blocks`, a number or a card's name, makes the values match PyTorch's on that GPU. `threads` limits
    the threads of a large call, and never changes the values.

    Threads may share a generator, but which values each gets then depends on timing. For reproducible
    results, give each thread its own from `split`.
    """

    def __init__(
        self, seed: int = 0, offset: int = 0, cuda_blocks: int | str | None = None, threads: int | None = None
    ) -> None:
        if isinstance(cuda_blocks, str):
            cuda_blocks = _core.cuda_blocks_of(cuda_blocks)
        self._cuda_blocks = (
            None if cuda_blocks is None else _integer("cuda_blocks", cuda_blocks, 1, 2**31 - 1)
        )
        self._threads = None if threads is None else _integer("threads", threads, 1, 1024)
        self._engine = _core.Generator(
            _integer("seed", seed), _integer("offset", offset), self._cuda_blocks or 0, self._threads or 0
        )
        self._lock = threading.Lock()
        _generators.add(self)

    @property
    def seed(self) -> int:
        """The seed, which selects the stream."""
        return self._engine.state()[0]

    @property
    def offset(self) -> int:
        """The position in the stream, in 32-bit words: a multiple of 4. Assign to move there."""
        return self._engine.state()[1]

    @offset.setter
    def offset(self, offset: int) -> None:
        with self._lock:
            self._engine.set_state(self.seed, _integer("offset", offset))

    @property
    def cuda_blocks(self) -> int | None:
        """The block count of the GPU on which this generator matches PyTorch, or None if there is none."""
        return self._cuda_blocks

    def get_state(self) -> bytes:
        """The seed and the offset as 16 bytes, laid out as in `torch.cuda.get_rng_state()`."""
        return self._engine.save()

    def set_state(self, state: Any) -> "Generator":
        """Restores the result of `get_state`, given as bytes or as a uint8 array. Returns the generator."""
        saved = np.asarray(memoryview(state) if isinstance(state, bytes) else state)
        if saved.dtype != np.uint8:
            raise Error(f"random: the state has dtype {saved.dtype}, expected the bytes of get_state()")
        with self._lock:
            self._engine.load(saved.tobytes())
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self.seed, self.offset, self._cuda_blocks, self._threads)

    def __repr__(self) -> str:
        layout = "" if self._cuda_blocks is None else f", cuda_blocks={self._cuda_blocks}"
        return f"Generator(seed={self.seed}, offset={self.offset}{layout})"

    def skip(self, words: int) -> "Generator":
        """Adds `words`, a multiple of 4, to the offset without generating them. Returns the generator."""
        with self._lock:
            self._engine.skip(_integer("words", words))
        return self

    def fold_in(self, data: int) -> "Generator":
        """A new generator on another stream, derived from this state and `data`. This one does not move."""
        return self._child(self._engine.fold_in(_integer("data", data)))

    def split(self, count: int = 2) -> "list[Generator]":
        """Returns `fold_in(0)` to `fold_in(count - 1)`, then advances, so that the next split differs."""
        with self._lock:
            return [self._child(engine) for engine in self._engine.split(_signed("count", count))]

    def _child(self, engine: _core.Generator) -> "Generator":
        return Generator(*engine.state(), self._cuda_blocks, self._threads)

    def _draw(
        self, distribution: Any, shape: Shape, *, dtype: Any = None, device: Any = "cpu", out: Any = None
    ) -> Any:
        if out is None:
            dtype = _core.natural_dtype(distribution) if dtype is None else dtype
            tensor = _core.recycled_tensor(_sizes(shape), dtype, device)
        else:
            tensor = _to_overwrite(out)
            if dtype is not None and Tensor.empty(0, dtype).dtype != tensor.dtype:
                raise Error(f"random: out has dtype {tensor.dtype}, expected {dtype}")
            if shape is not None and tuple(_sizes(shape)) != tensor.shape:
                raise Error(f"random: out has shape {list(tensor.shape)}, expected {_sizes(shape)}")
        with self._lock:
            self._engine.fill(distribution, tensor)
        return to_result(tensor) if out is None else out

    def uniform(self, shape: Shape = None, low: float = 0.0, high: float = 1.0, **where: Any) -> Any:
        """Samples uniformly from [low, high)."""
        return self._draw(_core.Uniform(low, high), shape, **where)

    def normal(self, shape: Shape = None, mean: float = 0.0, std: float = 1.0, **where: Any) -> Any:
        """Samples a normal distribution with this mean and standard deviation."""
        return self._draw(_core.Normal(mean, std), shape, **where)

    def log_normal(self, shape: Shape = None, mean: float = 1.0, std: float = 2.0, **where: Any) -> Any:
        """Samples a log-normal distribution. `mean` and `std` are those of the values' logarithm."""
        return self._draw(_core.LogNormal(mean, std), shape, **where)

    def cauchy(self, shape: Shape = None, median: float = 0.0, sigma: float = 1.0, **where: Any) -> Any:
        """Samples a Cauchy distribution with this median and the scale `sigma`."""
        return self._draw(_core.Cauchy(median, sigma), shape, **where)

    def exponential(self, shape: Shape = None, rate: float = 1.0, **where: Any) -> Any:
        """Samples an exponential distribution with the mean 1 / rate. No value is 0."""
        return self._draw(_core.Exponential(rate), shape, **where)

    def geometric(self, shape: Shape = None, p: float = 0.5, **where: Any) -> Any:
        """Samples the number of trials up to and including the first success, which has probability `p`."""
        return self._draw(_core.Geometric(p), shape, **where)

    def bernoulli(self, shape: Shape = None, p: Any = 0.5, **where: Any) -> Any:
        """Samples ones with probability `p`, and zeros otherwise.

        `p` is a number, or an array of probabilities, which then gives the default shape, dtype and device.
        """
        if np.ndim(p) == 0:
            return self._draw(_core.Bernoulli(float(p)), shape, **where)
        each = as_tensor(p)
        dtype = where.get("dtype") if where.get("out") is None else borrow(where["out"]).dtype
        if dtype is not None and each.device == "cpu" and each.dtype != Tensor.empty(0, dtype).dtype:
            each = cast(each, dtype)
        if where.get("out") is None:
            shape, where = each.shape if shape is None else shape, {"device": each.device, **where}
        return self._draw(_core.BernoulliEach(each), shape, **where)

    def integers(self, shape: Shape, low: int, high: int, **where: Any) -> Any:
        """Samples int64 values uniformly from [low, high)."""
        return self._draw(_core.Integers(_signed("low", low), _signed("high", high)), shape, **where)

    def permutation(self, count: int, **where: Any) -> Any:
        """The integers from 0 to count - 1, in random order."""
        return self._draw(_core.Permutation(), _signed("count", count), **where)

    def bits(self, shape: Shape = None, **where: Any) -> Any:
        """The stream's raw words, as uint32."""
        return self._draw(_core.RandomBits(), shape, **where)

    def dropout(self, x: Any, p: float = 0.5, *, out: Any = None, return_mask: bool = True) -> Any:
        """Drops each value of x with probability `p`. Returns `(y, keep)`, or y alone without `return_mask`.

        y is x / (1 - p) where the mask `keep` is true, and x * 0 elsewhere.
        """
        tensor, y = _input_and_output(x, out)
        keep = _core.recycled_tensor(tensor.shape, "bool", tensor.device) if return_mask else None
        with self._lock:
            self._engine.dropout(tensor, p, y, keep)
        result = to_result(y) if out is None else out
        return result if keep is None else (result, to_result(keep))

    def rrelu(
        self, x: Any, lower: float = 1 / 8, upper: float = 1 / 3, *, out: Any = None
    ) -> tuple[Any, Any]:
        """Randomised leaky ReLU. Returns `(y, noise)`, where y = x * noise.

        The noise is uniform between `lower` and `upper` where x <= 0, and 1 elsewhere.
        """
        tensor, y = _input_and_output(x, out)
        noise = _core.recycled_tensor(tensor.shape, tensor.dtype, tensor.device)
        with self._lock:
            self._engine.rrelu(tensor, _core.Uniform(lower, upper), y, noise)
        return to_result(y) if out is None else out, to_result(noise)

    uniform_like, uniform_ = _like(uniform), _in_place(uniform)
    normal_like, normal_ = _like(normal), _in_place(normal)
    log_normal_like, log_normal_ = _like(log_normal), _in_place(log_normal)
    cauchy_like, cauchy_ = _like(cauchy), _in_place(cauchy)
    exponential_like, exponential_ = _like(exponential), _in_place(exponential)
    geometric_like, geometric_ = _like(geometric), _in_place(geometric)
    bernoulli_like, bernoulli_ = _like(bernoulli), _in_place(bernoulli)
    integers_like, integers_ = _like(integers), _in_place(integers)
    dropout_ = _in_place(dropout, takes_input=True)
    rrelu_ = _in_place(rrelu, takes_input=True)


def _input_and_output(x: Any, out: Any) -> tuple[Tensor, Tensor]:
    tensor = as_tensor(x)
    y = (
        _core.recycled_tensor(tensor.shape, tensor.dtype, tensor.device)
        if out is None
        else _to_overwrite(out)
    )
    return tensor, y
