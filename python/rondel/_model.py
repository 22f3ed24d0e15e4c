"""Models loaded from ONNX and .rondel files, and streams that run them frame by frame."""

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
    """An input or an output of a model.

    Each size in `shape` is a number, an expression over named sizes such as "batch", or None if it is
    unknown. `shape` itself is None if the rank is unknown.
    """

    __module__ = "rondel"
    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None


@dataclass(frozen=True)
class Node:
    """One op in a model's graph.

    `path` locates it, as in "nodes[3]", and `scope` names the layers that it is in, as in "encoder/lstm".
    `metadata` may be changed, and is saved with the model.
    """

    __module__ = "rondel"
    path: str
    op: str
    name: str
    scope: str
    metadata: dict[str, Any]


@dataclass(frozen=True)
class Framing:
    """How a clip of audio is cut into frames: `window` samples every `hop` samples.

    `context` is the padding in front of the clip: by default `window - hop` samples, or half a window with
    `stft`. `rate` is the sample rate that the model expects. If the model takes spectra, `stft` names the
    window function that the `rondel` command applies: "hann", "sqrt-hann", "hamming" or "rectangular".
    """

    __module__ = "rondel"
    window: int
    hop: int
    context: int | None = None
    rate: int | None = None
    stft: str | None = None


@dataclass(frozen=True)
class Streaming:
    """The settings that a model records for running frame by frame. `Model.stream` describes the fields.

    `independent` says that the frames are unrelated, so a recurrent op whose state is not carried may start
    again at each frame.
    """

    __module__ = "rondel"
    state: Mapping[str, str] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    batch_axes: Mapping[str, int] = field(default_factory=dict)
    framing: Framing | None = None
    independent: bool = False


def _fields(how: Streaming) -> "_core._Streaming":
    """The settings as the tuple that the extension takes, with Framing's defaults filled in."""
    framing = None
    if how.framing is not None:
        window, hop, context, rate, stft = astuple(how.framing)
        if stft and context is None:
            context = window // 2
        framing = (window, hop, window - hop if context is None else context, rate or 0, stft or "")
    fixed = {name: as_tensor(value) for name, value in how.fixed.items()}
    return dict(how.state), fixed, dict(how.shapes), dict(how.batch_axes), framing, bool(how.independent)


def ports_from(fields: "list[_core._Port]") -> list[Port]:
    return [
        Port(name, dtype, None if shape is None else tuple(None if size == "" else size for size in shape))
        for name, dtype, shape in fields
    ]


# The C++ extension calls the next four functions, to convert arguments and results and to report errors.
def as_feeds(given: Any, names: list[str]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise Error(f"the inputs are a {type(given).__name__}, expected a dict with the keys {names}")
    return dict(given)


def refuse_names(feeds: dict[Any, Any], names: list[str]) -> None:
    raise Error(f"there is no input {next(name for name in feeds if name not in names)!r}; they are {names}")


def as_input(value: Any, name: str, dtype: str) -> Tensor:
    """Converts one input. Python numbers and lists take `dtype`; an array's own is checked later."""
    try:
        if isinstance(value, int | float | list | tuple):
            array = np.asarray(value)
            with np.errstate(over="ignore"):
                value = array.astype(dtype)
            is_float = value.dtype.kind == "f"
            if (
                array.dtype.kind not in "biuf"
                or (np.isinf(value) > np.isinf(array) if is_float else value != array).any()
            ):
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
    """Runs a model one frame at a time, and carries one caller's state between frames.

    Make one with `Model.stream`. It takes one call at a time. `inputs` and `outputs` list the model's ports
    that are neither state nor fixed.
    """

    __module__ = "rondel"

    def __init__(self, stream: _core.Stream) -> None:
        self._stream = stream
        self.inputs, self.outputs = (ports_from(fields) for fields in stream.ports())

    def __reduce__(self) -> NoReturn:
        raise Error("a stream cannot be copied or pickled: make another, and pass it get_state()")

    def step(self, inputs: Mapping[str, Any]) -> Arrays:
        """Runs one frame and updates the state. An error leaves the state unchanged.

        Takes the inputs that are neither state nor fixed, and returns the outputs that are not state.
        """
        return self._stream.step(inputs)

    def run_frames(self, inputs: Mapping[str, Any]) -> Arrays:
        """Runs one step for each slice along the inputs' first axis, and stacks the outputs."""
        return self._stream.run_frames(inputs)

    def run_clip(self, samples: Any) -> Arrays:
        """Cuts one channel of float samples into frames, runs a step for each, and stacks the outputs.

        The stream's `Framing` sets the frames. Zeros fill the last one.
        """
        array = np.asarray(samples)
        if array.ndim != 1 or array.dtype.kind != "f":
            raise Error(f"the samples are {array.dtype} {list(array.shape)}, expected floats along one axis")
        return self._stream.run_clip(as_tensor(np.ascontiguousarray(array, np.float32)).contiguous())

    def reserve(self, largest: Mapping[str, Sequence[int]]) -> None:
        """Plans for all sizes up to these shapes, and takes their memory, so that no step has to.

        `largest` needs a shape for each input that has an open size, and may have one for a state that grows.
        """
        self._stream.reserve(dict(largest))

    def reset(self) -> None:
        """Sets the state back to zero."""
        self._stream.reset()

    def get_state(self) -> Arrays:
        """A copy of the state, keyed by the names of the state inputs."""
        return {name: tensor.numpy() for name, tensor in self._stream.state().items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restores a state that `get_state` returned, from any stream of this model."""
        self._stream.set_state({name: as_tensor(value) for name, value in state.items()})


class Model:
    """A network and its weights, ready to run on the CPU. Any number of threads may use it at once.

    Get one from `rondel.load`, `rondel.torch.export` or `Layer.to_model`. `inputs` and `outputs` are lists of
    `Port`. `constraints` lists what the graph requires of the named sizes, such as "state[1] == batch".
    """

    __module__ = "rondel"

    def __init__(self, model: _core.Model) -> None:
        self._model = model
        self.inputs, self.outputs = (ports_from(fields) for fields in model.ports())
        self.constraints = model.constraints()

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The model's metadata, as strings by key. It may be changed, and is saved with the model."""
        return self._model.metadata()

    @cached_property
    def nodes(self) -> list[Node]:
        """All the graph's nodes. A branch or a loop is followed by the nodes nested in it."""
        return [Node(*fields) for fields in self._model.nodes()]

    @property
    def streaming(self) -> Streaming:
        """The default settings for `stream`, which `save` records. Assign a `Streaming` to change them."""
        state, fixed, shapes, batch_axes, fields, independent = self._model.streaming()
        framing = None
        if fields is not None:
            window, hop, context, rate, stft = fields
            framing = Framing(window, hop, context, rate or None, stft or None)
        values = {name: value.numpy() for name, value in fixed.items()}
        view = MappingProxyType
        return Streaming(view(state), view(values), view(shapes), view(batch_axes), framing, independent)

    @streaming.setter
    def streaming(self, how: Streaming) -> None:
        self._model = self._model.with_streaming(_fields(how))

    @property
    def precision(self) -> str | None:
        """The precision of the weights, such as "int8", or None to use the process's default.

        Assign to change it. `save` records it, and rounds the weights to it.
        """
        return self._model.precision()

    @precision.setter
    def precision(self, name: str | None) -> None:
        self._model = self._model.with_precision(name)

    def run(self, inputs: Mapping[str, Any], precision: str | None = None) -> Arrays:
        """Runs the model on arrays given by name, and returns the outputs by name, in the graph's order.

        Inputs that `streaming` fixes may be left out. `precision` overrides the model's for this call.
        """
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
        """Makes a Stream whose state starts at zero. The arguments add to the settings in `streaming`.

        `state` maps each input that is state to the output that gives its next value, and replaces any
        recorded `state`. `fixed` has the values of inputs that never change. For inputs whose sizes the model
        leaves open, `shapes` gives their shapes, and `batch_axes` the axes along which `step_many` batches
        them. `framing` is for `Stream.run_clip`.

        A model is refused if a recurrent op would start again at each frame because its state is not carried.
        Pass `state={}` if that is intended, because the frames are independent windows.
        """
        independent = state is not None and not state
        how = Streaming(state or {}, fixed or {}, shapes or {}, batch_axes or {}, framing, independent)
        return Stream(self._model.stream(_fields(how), threads, precision))

    def save(
        self,
        path: Path,
        *,
        op_filter: Callable[[str], bool] | None = None,
        metadata_filter: Callable[[str], bool] | None = None,
        pack: bool = False,
    ) -> None:
        """Writes the model to a .rondel file.

        `op_filter` says which ops may be saved, by default all the built-in ones. `metadata_filter` says
        which metadata keys to keep, by default all but source paths and stack traces. Anything that cannot be
        saved raises an error that gives its path in the model.

        `pack` also saves the weights in the layout that this instruction set's kernels read, so that loading
        need not repack them.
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
        ops = dict.fromkeys([*(node.op for node in self.nodes), "rondel.Widen"])  # which saving may add
        refused = [op for op in ops if op_filter is not None and not op_filter(op)]
        self._model.with_metadata(*entries).save(path, refused, pack)


def load(
    path: Path | bytes | Storage,
    threads: int | None = None,
    precision: str | None = None,
    *,
    device: Any = "cpu",
    verify: bool = True,
    copy: bool = True,
    memory_limit: int | None = None,
    weights_as_inputs: Sequence[str] = (),
) -> Model:
    """Loads a model from an ONNX or .rondel file, given its path or its bytes.

    `threads` is the most that `Model.run` uses. `precision` overrides any that the file records. `verify`
    checks a .rondel file's checksums. `memory_limit` bounds, in bytes, any one value and the working memory
    of a run; the default is 16 GiB.

    `copy=False` maps a .rondel file, or views a Storage, instead of copying it. Nothing may then change that
    file or Storage.

    An ONNX file may list weights among its inputs. They are constants, unless `weights_as_inputs` names them.
    """
    source = path
    if isinstance(source, bytes | bytearray | memoryview):
        source, copy = Storage.from_buffer(source), False
    return Model(
        _core.load_model(
            source,
            threads or 0,
            device,
            verify,
            copy,
            memory_limit,
            precision and str(precision),
            list(weights_as_inputs),
        )
    )


def step_many(
    streams: Sequence[Stream], inputs: Sequence[Mapping[str, Any]], threads: int | None = None
) -> list[Arrays]:
    """Runs one frame for each of several streams of one model, and returns each stream's outputs.

    `inputs[i]` is for `streams[i]`. The streams run as one batch where the model allows. Each result is
    bit-identical to that of `Stream.step`.
    """
    if len(streams) != len(inputs):
        raise Error(f"there are {len(streams)} streams, and inputs for {len(inputs)}")
    return _core.step_many([stream._stream for stream in streams], list(inputs), threads or 0)
