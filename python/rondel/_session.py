"""The part of ONNX Runtime's Python interface that programs use to run a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from rondel._core import Error
from rondel._model import Path, Port, load

_CPU = "CPUExecutionProvider"
_ONNX_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]


def _arguments(ports: list[Port]) -> list[NodeArg]:
    return [
        NodeArg(port.name, f"tensor({_ONNX_NAMES.get(port.dtype, port.dtype)})", list(port.shape or ()))
        for port in ports
    ]


class InferenceSession:
    """Stands in for `onnxruntime.InferenceSession`. Of `sess_options` it reads `intra_op_num_threads`."""

    __module__ = "rondel"

    def __init__(
        self,
        path_or_bytes: Path | bytes,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Any = None,
        **_: Any,
    ) -> None:
        names = [name if isinstance(name, str) else name[0] for name in providers or [_CPU]]
        if _CPU not in names:
            raise Error(f"providers is {names}, and whole models run on the cpu only: add {_CPU!r}")
        self.model = load(path_or_bytes, getattr(sess_options, "intra_op_num_threads", None))

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[NDArray[Any]]:
        outputs = self.model.run(input_feed)
        try:
            return [outputs[name] for name in output_names or outputs]
        except KeyError as error:
            raise Error(f"there is no output {error}; they are {list(outputs)}") from None

    def get_inputs(self) -> list[NodeArg]:
        return _arguments(self.model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _arguments(self.model.outputs)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(dict(self.model.metadata))

    def get_providers(self) -> list[str]:
        return [_CPU]
