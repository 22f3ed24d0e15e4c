"""The interface of `onnx.backend.base.Backend`, which ONNX's own tests run on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rondel._core import Error
from rondel._model import Model, load

__all__ = ["BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep:
    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """`inputs` is a dict, a sequence in the graph's order, or one array. Outputs index by name too."""
        from onnx.backend.base import namedtupledict

        if not isinstance(inputs, Mapping):
            values = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            if len(values) != len(self.model.inputs):
                raise Error(f"the model has {len(self.model.inputs)} inputs, and {len(values)} are given")
            inputs = {port.name: value for port, value in zip(self.model.inputs, values, strict=True)}
        outputs = self.model.run(inputs)
        return namedtupledict("Outputs", list(outputs))(*outputs.values())


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(model: Any, device: str = "CPU", threads: int | None = None, **_: Any) -> BackendRep:
    """`model` is a ModelProto, or what `rondel.load` takes."""
    if not supports_device(device):
        raise Error(f"device is {device}, and whole models run on the CPU only")
    return BackendRep(
        load(model.SerializeToString() if hasattr(model, "SerializeToString") else model, threads)
    )


def is_compatible(model: Any, device: str = "CPU", **_: Any) -> bool:
    try:
        prepare(model, device)
    except Error:
        return False
    return True


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: Any, inputs: Sequence[Any], device: str = "CPU", outputs_info: Any = None, **options: Any
) -> tuple[Any, ...]:
    from onnx import ValueInfoProto, defs, helper

    feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feeds.items()
    ]
    graph = helper.make_graph(
        [node], "node", ports, [ValueInfoProto(name=name) for name in node.output if name]
    )
    opset = helper.make_opsetid("", options.get("opset_version", defs.onnx_opset_version()))
    return run_model(helper.make_model(graph, opset_imports=[opset]), feeds, device)
