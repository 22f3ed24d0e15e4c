"""Whole networks from ONNX and .rondel files, and streams through them."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from rondel import _core
from rondel._core import Error, Storage, Tensor
from rondel._exchange import as_tensor

Arrays = dict[str, NDArray[Any]]
Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Port:
    """An input or an output. A size is a number, an expression, or None; so is a shape of unknown rank."""

    __module__ = "rondel"
    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None


@dataclass(frozen=True)
class Node:
    """`metadata` may be changed, and is saved with the model."""

    __module__ = "rondel"
    path: str
    op: str
    name: str
    scope: str
    metadata: dict[str, Any]


@dataclass(frozen=True)
class Framing:
    """How a clip is cut into frames, in samples. `context` goes in front, and is window - hop by default."""

    __module__ = "rondel"
    window: int
    hop: int
    context: int | None = None
    rate: int | None = None
    stft: str | None = None


@dataclass(frozen=True)
class Streaming:
    """What a model records about running frame by frame. See `Model.stream`."""

    __module__ = "rondel"
    state: Mapping[str, str] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    batch_axes: Mapping[str, int] = field(default_factory=dict)
    framing: Framing | None = None


def _fields(how: Streaming) -> "_core._Streaming":
    framing = None
    if how.framing is not None:
        window, hop, context, rate, stft = astuple(how.framing)
        if stft and context is None:
            context = window // 2
        framing = (window, hop, window - hop if context is None else context, rate or 0, stft or "")
    fixed = {name: as_tensor(value) for name, value in how.fixed.items()}
    return dict(how.state), fixed, dict(how.shapes), dict(how.batch_axes), framing


def _ports(fields: "list[_core._Port]") -> list[Port]:
    return [
        Port(name, dtype, None if shape is None else tuple(None if size == "" else size for size in shape))
        for name, dtype, shape in fields
    ]


# The extension calls these four.
def as_feeds(given: Any, names: list[str]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise Error(f"the inputs are a {type(given).__name__}, expected a dict with the keys {names}")
    return dict(given)


def refuse_names(feeds: dict[Any, Any], names: list[str]) -> None:
    raise Error(f"there is no input {next(name for name in feeds if name not in names)!r}; they are {names}")


def as_input(value: Any, name: str, dtype: str) -> Tensor:
    """Python's own numbers and lists take the port's dtype. Arrays keep theirs, which is checked later."""
    try:
        if isinstance(value, int | float | list | tuple):
            array = np.asarray(value)
            value = array.astype(dtype)
            if array.dtype.kind not in "biuf" or (value.dtype.kind != "f" and (value != array).any()):
                raise Error(f"it has values that {dtype} cannot hold")
        tensor = as_tensor(value)
    except (Error, TypeError, ValueError) as error:
        raise Error(f"input {name!r}: {error}") from error
    if tensor.device != "cpu":
        raise Error(f"input {name!r} is on {tensor.device}, and whole models run on the cpu only")
    return tensor.contiguous()


def numpy_dtype(name: str) -> np.dtype[Any]:
    try:
        return np.dtype(name)
    except TypeError as error:
        raise Error(f"an output is {name}, which NumPy has only once ml_dtypes is imported") from error


class Stream:
    """One caller's state in a model, from `Model.stream`. It takes one call at a time."""

    __module__ = "rondel"

    def __init__(self, stream: _core.Stream) -> None:
        self._stream = stream
        self.inputs, self.outputs = (_ports(fields) for fields in stream.ports())

    def __reduce__(self) -> NoReturn:
        raise Error("a stream cannot be copied or pickled: make another, and pass it get_state()")

    def step(self, inputs: Mapping[str, Any]) -> Arrays:
        """Takes the inputs that are neither state nor fixed, and returns the outputs that are not state."""
        return self._stream.step(inputs)

    def run_frames(self, inputs: Mapping[str, Any]) -> Arrays:
        """Takes a step for each slice along the inputs' first axis, and stacks the outputs."""
        return self._stream.run_frames(inputs)

    def run_clip(self, samples: Any) -> Arrays:
        """The same for one channel of float samples, which the stream's framing cuts into frames."""
        array = np.asarray(samples)
        if array.ndim != 1 or array.dtype.kind != "f":
            raise Error(f"the samples are {array.dtype} {list(array.shape)}, expected floats along one axis")
        return self._stream.run_clip(as_tensor(np.ascontiguousarray(array, np.float32)).contiguous())

    def reset(self) -> None:
        self._stream.reset()

    def get_state(self) -> Arrays:
        """A copy, by the names of the inputs."""
        return {name: tensor.numpy() for name, tensor in self._stream.state().items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Takes what `get_state` gave, from any stream of this model."""
        self._stream.set_state({name: as_tensor(value) for name, value in state.items()})


class Model:
    """A network, from `rondel.load`. Any number of threads may use it at once."""

    __module__ = "rondel"

    def __init__(self, model: _core.Model) -> None:
        self._model = model
        self.inputs, self.outputs = (_ports(fields) for fields in model.ports())
        self.constraints = model.constraints()

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """May be changed, and is saved with the model."""
        return self._model.metadata()

    @cached_property
    def nodes(self) -> list[Node]:
        """Each is followed by those nested in it."""
        return [Node(*fields) for fields in self._model.nodes()]

    @property
    def streaming(self) -> Streaming:
        """What `stream` starts from, and `save` records. Assign to change it."""
        state, fixed, shapes, batch_axes, fields = self._model.streaming()
        framing = None
        if fields is not None:
            window, hop, context, rate, stft = fields
            framing = Framing(window, hop, context, rate or None, stft or None)
        values = {name: value.numpy() for name, value in fixed.items()}
        view = MappingProxyType
        return Streaming(view(state), view(values), view(shapes), view(batch_axes), framing)

    @streaming.setter
    def streaming(self, how: Streaming) -> None:
        self._model = self._model.with_streaming(_fields(how))

    @property
    def precision(self) -> str | None:
        """None if it is inherited. Assign to change it. `save` records it, and rounds the weights to it."""
        return self._model.precision()

    @precision.setter
    def precision(self, name: str | None) -> None:
        self._model = self._model.with_precision(name)

    def run(self, inputs: Mapping[str, Any], precision: str | None = None) -> Arrays:
        """Returns the outputs by name, in the graph's order."""
        return self._model.run(inputs, precision)

    def stream(
        self,
        state: Mapping[str, str] | None = None,
        fixed: Mapping[str, Any] | None = None,
        *,
        shapes: Mapping[str, Sequence[int]] | None = None,
        batch_axes: Mapping[str, int] | None = None,
        framing: Framing | None = None,
        threads: int = 1,
        precision: str | None = None,
    ) -> Stream:
        """A stream whose state starts at zero. The arguments add to `streaming`.

        `state` names, for each input that is state, the output that gives its next value. `fixed` has the
        inputs that never change. `shapes` and `batch_axes` are for inputs whose sizes the model leaves open.
        """
        how = Streaming(state or {}, fixed or {}, shapes or {}, batch_axes or {}, framing)
        return Stream(self._model.stream(_fields(how), threads, precision))

    def save(
        self,
        path: Path,
        *,
        op_filter: Callable[[str], bool] | None = None,
        metadata_filter: Callable[[str], bool] | None = None,
        pack: bool = False,
    ) -> None:
        """Writes a .rondel file. What cannot be saved is an error that gives its path.

        By default any built-in op is saved, and any metadata but source paths and stacks. `pack` also saves
        the weights that runs so far have packed for this instruction set.
        """
        keeps = metadata_filter or _core.keeps_metadata
        problems = []

        def checked(entries: dict[Any, Any], owner: str) -> dict[str, str]:
            kept = {key: value for key, value in entries.items() if not isinstance(key, str) or keeps(key)}
            for key, value in kept.items():
                for part in (key, value):
                    if not isinstance(part, str):
                        problems.append(
                            f'{owner}metadata["{key}"] has a {type(part).__name__}, expected text'
                        )
            return kept

        entries = checked(self.metadata, ""), [checked(node.metadata, f"{node.path}.") for node in self.nodes]
        if problems:
            raise Error(f"the model cannot be saved: {'; '.join(problems)}")
        self._model.with_metadata(*entries).save(
            path, lambda op: op_filter is None or bool(op_filter(op)), lambda _: True, pack
        )


def load(
    path: Path | bytes | Storage,
    threads: int | None = None,
    precision: str | None = None,
    *,
    device: Any = "cpu",
    verify: bool = True,
    copy: bool = False,
    memory_limit: int | None = None,
) -> Model:
    """An ONNX or .rondel file, or its bytes.

    A .rondel file is mapped unless `copy`, and its checksums are checked if `verify`. `memory_limit` bounds,
    in bytes, any one value and the working memory of a run.
    """
    source = Storage.from_buffer(path) if isinstance(path, bytes | bytearray | memoryview) else path
    return Model(
        _core.load_model(
            source, threads or 0, device, verify, copy, memory_limit, precision and str(precision)
        )
    )


def step_many(
    streams: Sequence[Stream], inputs: Sequence[Mapping[str, Any]], threads: int | None = None
) -> list[Arrays]:
    """Steps streams of one model together, each on its own inputs. Each gets the bits that it gets alone."""
    if len(streams) != len(inputs):
        raise Error(f"there are {len(streams)} streams, and inputs for {len(inputs)}")
    return _core.step_many([stream._stream for stream in streams], list(inputs), threads or 0)
