"""InferenceSession: the part of ONNX Runtime's Python interface that programs use to run a model."""

import itertools
import os
import pathlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rondel._core import SEED_INPUT, Error
from rondel._model import Model, Path, load
from rondel._ports import Port, ports_from
from rondel._session_options import CPU, SessionOptions, check_options, unsupported

_ONNX_NAMES = {"float32": "float", "float64": "double"}
_seed = 0


def set_seed(seed: int) -> None:
    """Seeds the random ops of the InferenceSessions that are made from now on. The default is 0."""
    global _seed
    _seed = seed % 2**64


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as `onnxruntime.NodeArg` describes it."""

    __module__ = "rondel"
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says of itself, as in `onnxruntime.ModelMetadata`."""

    __module__ = "rondel"
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _arguments(ports: list[Port]) -> list[NodeArg]:
    return [
        NodeArg(port.name, f"tensor({_ONNX_NAMES.get(port.dtype, port.dtype)})", list(port.shape or ()))
        for port in ports
        if port.name != SEED_INPUT
    ]


class InferenceSession:
    """A replacement for `onnxruntime.InferenceSession` that runs the model on Rondel, on the CPU.

    `providers`, if given, must include "CPUExecutionProvider". Random ops give new numbers at each run, from
    the seed of `set_seed`. The attribute `model` is the underlying `Model`.
    """

    __module__ = "rondel"

    def __init__(
        self,
        path_or_bytes: Path | bytes,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Any = None,
        **_: Any,
    ) -> None:
        self.set_providers(providers)
        check_options(sess_options)
        self._options = sess_options or SessionOptions()
        self._threads = getattr(sess_options, "intra_op_num_threads", None)
        self.model = load(path_or_bytes, self._threads)
        self._header, overridable = self.model._model.onnx_header()
        self._overridable = ports_from(overridable)
        self._scalars = [port.name for port in self.model.inputs + self._overridable if port.shape == ()]
        self._seed = _seed if any(port.name == SEED_INPUT for port in self.model.inputs) else None
        self._calls = itertools.count()

        # Weights are folded and packed at load, so overriding one loads the file again, from a copy of it.
        self._overridden: tuple[list[str], Model] = [], self.model
        self._file = b""
        if overridable and isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._file = bytes(path_or_bytes)
        elif overridable:
            self._file = pathlib.Path(os.fsdecode(path_or_bytes)).read_bytes()

    def _model_for(self, feed: Mapping[str, Any]) -> Model:
        """A model that has an input for each weight that `feed` overrides."""
        names = [port.name for port in self._overridable if port.name in feed]
        if not names:
            return self.model
        known, model = self._overridden
        if known != names:
            model = load(self._file, self._threads, weights_as_inputs=names)
            self._overridden = names, model
        return model

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[NDArray[Any]]:
        """Runs the model, and returns the outputs in `output_names`, or all of them if that is None."""
        for name in self._scalars:
            if name in input_feed and getattr(input_feed[name], "shape", None) == (1,):
                input_feed = {**input_feed, name: input_feed[name].reshape(())}
            elif name in input_feed and isinstance(input_feed[name], list) and len(input_feed[name]) == 1:
                input_feed = {**input_feed, name: input_feed[name][0]}
        if self._seed is not None:
            input_feed = {SEED_INPUT: np.array([self._seed, next(self._calls)], np.uint64), **input_feed}
        outputs = (self._model_for(input_feed) if self._overridable else self.model).run(input_feed)
        try:
            return [outputs[name] for name in output_names or outputs]
        except KeyError as error:
            raise Error(f"there is no output {error}; they are {list(outputs)}") from None

    def get_inputs(self) -> list[NodeArg]:
        """The name, type and shape of each input."""
        return _arguments(self.model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        """The name, type and shape of each output."""
        return _arguments(self.model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The weights that the file also lists as inputs. `run` takes other values for them."""
        return _arguments(self._overridable)

    def get_modelmeta(self) -> ModelMetadata:
        """The model's producer, names, descriptions, version and metadata."""
        return ModelMetadata(*self._header, dict(self.model.metadata))

    def get_session_options(self) -> Any:
        """The options that the session was made with."""
        return self._options

    def get_providers(self) -> list[str]:
        """Always ["CPUExecutionProvider"]."""
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The one provider, which has no options."""
        return {CPU: {}}

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: Any = None) -> None:
        """Checks that `providers`, if given, includes "CPUExecutionProvider"."""
        names = [name if isinstance(name, str) else name[0] for name in providers or [CPU]]
        if CPU not in names:
            raise Error(f"providers is {names}, and whole models run on the cpu only: add {CPU!r}")

    def disable_fallback(self) -> None:
        """Changes nothing, as there is only one provider."""

    enable_fallback = disable_fallback
    io_binding = run_with_iobinding = unsupported("I/O binding", "call run, or use session.model.stream")
    run_with_ort_values = unsupported("OrtValue", "pass NumPy arrays to run")
    run_async = unsupported("run_async", "call run on a thread of your own, as it releases the GIL")
    end_profiling = unsupported("profiler", "use rondel.profile or rondel.trace")
