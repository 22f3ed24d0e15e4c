"""Models, and loading them from files."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rondel import _core
from rondel._core import Error, Storage
from rondel._ports import Arrays, ports_from
from rondel._streams import AudioStream, Framing, Stream, Streaming, fields_of, streaming_from

Path = str | os.PathLike[str]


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


class Model:
    """A network and its weights, ready to run on the CPU. Any number of threads may use it at once.

    Get one from `rondel.load`, `rondel.torch.export` or `Layer.to_model`. `inputs` and `outputs` are lists of
    `Port`. `constraints` lists what the graph requires of the named sizes, such as "state[1] == batch".

    A model can be pickled and copied, and so sent to another process.
    """

    __module__ = "rondel"

    def __init__(self, model: _core.Model) -> None:
        self._model = model
        self.inputs, self.outputs = (ports_from(fields) for fields in model.ports())
        self.constraints = model.constraints()
        self._follows_torch = False  # set if `run` takes its number of threads from PyTorch

    def __reduce__(self) -> tuple[Any, ...]:
        data = self._with_metadata(lambda _key: True).to_bytes()
        return _unpickle, (data, *self._model.options()), {"_follows_torch": self._follows_torch}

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
        return streaming_from(self._model.streaming())

    @streaming.setter
    def streaming(self, how: Streaming) -> None:
        self._model = self._model.with_streaming(fields_of(how))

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
        torch = sys.modules.get("torch") if self._follows_torch else None
        return self._model.run(inputs, precision, torch.get_num_threads() if torch else 0)

    def stream(
        self,
        state: Mapping[str, str] | None = None,
        fixed: Mapping[str, Any] | None = None,
        *,
        time: Mapping[str, int] | None = None,
        initial: Mapping[str, Any] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        batch_axes: Mapping[str, int] | None = None,
        framing: Framing | None = None,
        threads: int = 1,
        precision: str | None = None,
    ) -> Stream:
        """Makes a Stream. The arguments add to the settings in `streaming`.

        For a model that was written for whole clips, `time` gives the time axis of each input that has one.
        The stream then keeps whatever state the model's ops need, and a step takes any number of frames.

        `state` maps each input that is state to the output that gives its next value, and replaces any
        recorded `state`. It starts at zero, or at `initial`.
        `fixed` has the values of inputs that never change. For inputs whose sizes the model
        leaves open, `shapes` gives their shapes, and `batch_axes` the axes along which `step_many` batches
        them. `framing` is for `Stream.run_clip`.

        A model is refused if a recurrent op would start again at each frame because its state is not carried.
        Pass `state={}` if that is intended, because the frames are independent windows.
        """
        independent = state is not None and not state and not time
        how = Streaming(
            state or {},
            fixed or {},
            shapes or {},
            batch_axes or {},
            framing,
            independent,
            time or {},
            initial or {},
        )
        return Stream(self._model.stream(fields_of(how), threads, precision))

    def audio_stream(
        self,
        streaming: Streaming | None = None,
        *,
        max_block: int = 512,
        threads: int = 1,
        precision: str | None = None,
    ) -> AudioStream:
        """Makes an AudioStream, for a model that has a `Framing` or a time axis.

        `streaming` adds to the settings that the model records. The model gets at most `max_block` samples at
        once.
        """
        return AudioStream(
            self._model.audio_stream(fields_of(streaming or Streaming()), threads, precision, max_block)
        )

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
        model = self._with_metadata(metadata_filter or _core.keeps_metadata)
        ops = dict.fromkeys([*(node.op for node in self.nodes), "rondel.Widen"])  # which saving may add
        model.save(path, [op for op in ops if op_filter is not None and not op_filter(op)], pack)

    def _with_metadata(self, keeps: Callable[[str], bool]) -> _core.Model:
        """The engine's model, with the entries of `metadata` and of the nodes' whose keys are kept."""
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
        return self._model.with_metadata(*entries)


def _unpickle(data: bytes, threads: int, memory_limit: int) -> Model:
    """Pickles name this function, so its name and arguments must stay."""
    return load(data, threads, memory_limit=memory_limit)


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
    """Loads a model from an ONNX, .rondel or amp file, given its path or its bytes.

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
