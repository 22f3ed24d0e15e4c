"""Rondel as an ONNX back end: the interface of `onnx.backend.base.Backend`, which ONNX's own tests use."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rondel._core import SEED_INPUT, Error
from rondel._model import Model, load

__all__ = ["BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep:
    """A loaded model that is ready to run, as `prepare` returns it."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Runs the model, and returns a tuple of outputs that can also be indexed by name.

        `inputs` is a dict, a sequence in the graph's order, or one array.
        """
        from onnx.backend.base import namedtupledict

        if not isinstance(inputs, Mapping):
            values = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            names = [port.name for port in self.model.inputs if port.name != SEED_INPUT]
            if len(values) != len(names):
                raise Error(f"the model has {len(names)} inputs, and {len(values)} are given")
            inputs = dict(zip(names, values, strict=True))
        outputs = self.model.run(inputs)
        return namedtupledict("Outputs", list(outputs))(*outputs.values())


def supports_device(device: str) -> bool:
    """Whether models can run on `device`. Only "CPU" is supported."""
    return device.partition(":")[0] == "CPU"


def prepare(model: Any, device: str = "CPU", threads: int | None = None, **_: Any) -> BackendRep:
    """Loads `model`, which is a ModelProto or anything that `rondel.load` takes."""
    if not supports_device(device):
        raise Error(f"device is {device}, and whole models run on the CPU only")
    return BackendRep(
        load(model.SerializeToString() if hasattr(model, "SerializeToString") else model, threads)
    )


def is_compatible(model: Any, device: str = "CPU", **_: Any) -> bool:
    """Whether `prepare` accepts this model and device."""
    try:
        prepare(model, device)
    except Error:
        return False
    return True


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    """Loads `model` as `prepare` does, runs it once on `inputs`, and returns the outputs."""
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: Any, inputs: Sequence[Any], device: str = "CPU", outputs_info: Any = None, **options: Any
) -> tuple[Any, ...]:
    """Runs one NodeProto on `inputs`. The option `opset_version` is by default ONNX's newest."""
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
