"""Streams, which run a model frame by frame or on blocks of audio, and their settings."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np

from rondel import _core
from rondel._core import Error, Tensor
from rondel._exchange import as_tensor
from rondel._ports import Arrays, ports_from


@dataclass(frozen=True)
class Framing:
    """How a clip of audio is cut into frames: `window` samples every `hop` samples.

    `context` is the padding in front of the clip: by default `window - hop` samples, or half a window with
    `stft`. `rate` is the sample rate that the model expects. If the model takes spectra, `stft` names the
    window function that an audio stream applies: "hann", "sqrt-hann", "hamming" or "rectangular".
    For a model that takes samples along a time axis, give only `rate`.
    """

    __module__ = "rondel"
    window: int = 0
    hop: int = 0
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
    time: Mapping[str, int] = field(default_factory=dict)
    initial: Mapping[str, Any] = field(default_factory=dict)


def fields_of(how: Streaming) -> "_core._Streaming":
    """The settings as the tuple that the extension takes, with Framing's defaults filled in."""
    framing = None
    if how.framing is not None:
        window, hop, context, rate, stft = astuple(how.framing)
        if stft and context is None:
            context = window // 2
        framing = (window, hop, window - hop if context is None else context, rate or 0, stft or "")
    return (
        dict(how.state),
        _tensors(how.fixed),
        dict(how.shapes),
        dict(how.batch_axes),
        framing,
        bool(how.independent),
        dict(how.time),
        _tensors(how.initial),
    )


def streaming_from(fields: "_core._Streaming") -> Streaming:
    state, fixed, shapes, batch_axes, cut, independent, time, initial = fields
    framing = None
    if cut is not None:
        window, hop, context, rate, stft = cut
        framing = Framing(window, hop, context, rate or None, stft or None)
    view = MappingProxyType
    return Streaming(
        view(state),
        view(_arrays(fixed)),
        view(shapes),
        view(batch_axes),
        framing,
        independent,
        view(time),
        view(_arrays(initial)),
    )


def _arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def _tensors(arrays: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: as_tensor(value) for name, value in arrays.items()}


def _channel(samples: Any) -> Tensor:
    array = np.asarray(samples)
    if array.ndim != 1 or array.dtype.kind != "f":
        raise Error(f"the samples are {array.dtype} {list(array.shape)}, expected floats along one axis")
    return as_tensor(np.ascontiguousarray(array, np.float32)).contiguous()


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

        Takes the inputs that are neither state nor fixed, and returns the outputs that are not state. With
        `time`, it takes any number of frames, and returns all that are ready.
        """
        return self._stream.step(inputs)

    def flush(self) -> Arrays:
        """With `time`, ends the clip and returns the frames that were waiting for later ones. Then resets."""
        return self._stream.flush()

    @property
    def delay(self) -> int:
        """How many frames of input an output's frame may wait for; 0 for a causal model."""
        return self._stream.delay()

    @property
    def time_axes(self) -> dict[str, int | None]:
        """Each output's time axis. One that has none, such as a final state, is for the clip so far."""
        return {port.name: axis for port, axis in zip(self.outputs, self._stream.time_axes(), strict=True)}

    def run_frames(self, inputs: Mapping[str, Any]) -> Arrays:
        """Runs one step for each slice along the inputs' first axis, and stacks the outputs."""
        return self._stream.run_frames(inputs)

    def run_clip(self, samples: Any) -> Arrays:
        """Cuts one channel of float samples into frames, runs a step for each, and stacks the outputs.

        The stream's `Framing` sets the frames. Zeros fill the last one.
        """
        return self._stream.run_clip(_channel(samples))

    def reserve(self, largest: Mapping[str, Sequence[int]]) -> None:
        """Plans for all sizes up to these shapes, and takes their memory, so that no step has to.

        `largest` needs a shape for each input that has an open size, and may have one for a state that grows.
        """
        self._stream.reserve(dict(largest))

    def reset(self, row: int | None = None) -> None:
        """Goes back to the first state, after which the batch may have another size. `row` resets one row."""
        if row is None:
            self._stream.reset()
        else:
            self._stream.reset_row(row)

    def get_state(self) -> Arrays:
        """A copy of the state, keyed by name."""
        return _arrays(self._stream.state())

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restores a state that `get_state` returned, from any stream of this model."""
        self._stream.set_state(_tensors(state))


class AudioStream:
    """Runs a model on blocks of audio of any size, and gives as many samples back, `latency` samples late.

    Make one with `Model.audio_stream`. `inputs` and `outputs` are the names of its channels. After each call,
    `steps` has all the model's outputs for each step that it took, such as a probability for each frame.
    """

    __module__ = "rondel"

    def __init__(self, stream: _core.AudioStream) -> None:
        self._stream = stream
        self.inputs, self.outputs, ports, self.latency = stream.layout()
        self._names = [port.name for port in ports_from(ports)]
        self.steps: list[Arrays] = []

    def __reduce__(self) -> NoReturn:
        raise Error("a stream cannot be copied or pickled: make another, and pass it get_state()")

    def _named(self, channels: list[Tensor], steps: list[list[Tensor]]) -> Arrays:
        self.steps = [_arrays(dict(zip(self._names, step, strict=True))) for step in steps]
        return _arrays(dict(zip(self.outputs, channels, strict=True)))

    def process(self, samples: Any) -> Arrays:
        """Takes float samples, or for several inputs a dict of them, and returns each output's samples."""
        given = samples if isinstance(samples, Mapping) else {self.inputs[0]: samples}
        if set(given) != set(self.inputs):
            raise Error(f"the samples are for {list(given)}, and the inputs are {self.inputs}")
        return self._named(*self._stream.process([_channel(given[name]) for name in self.inputs]))

    def finish(self) -> Arrays:
        """Ends the clip, and returns the samples that were held back. The next `process` starts a new one."""
        return self._named(*self._stream.finish())

    def reset(self) -> None:
        """Goes back to the start of a clip."""
        self._stream.reset()

    def get_state(self) -> Arrays:
        """A copy of the state, with the samples that are held back."""
        return _arrays(self._stream.state())

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restores a state that `get_state` returned, from a stream with the same settings."""
        self._stream.set_state(_tensors(state))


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
