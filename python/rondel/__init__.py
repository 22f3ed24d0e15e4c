"""Rondel: fast, reproducible recurrent networks. PyTorch users want `rondel.torch`."""

# Imported before the extension, so that a conda environment's own C++ runtime is the one that gets loaded.
# That environment's PyTorch needs it.
import numpy  # noqa: F401

from rondel import _pickling, cuda, graph, layers, onnx_backend, random, train  # noqa: F401
from rondel._core import (
    Error,
    Storage,
    Tensor,
    available_isas,
    default_precision,
    dtypes,
    has_nvtx,
    isa,
    model_ops,
    release_memory,
    set_default_precision,
)
from rondel._core import version as _version
from rondel._exchange import cast, from_dlpack
from rondel._files import TensorFile, load_npy, load_safetensors, save_npy, save_safetensors
from rondel._model import Model, Node, load
from rondel._ports import Port
from rondel._session import InferenceSession, ModelMetadata, NodeArg, set_seed
from rondel._session_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtValue,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from rondel._streams import AudioStream, Framing, Stream, Streaming, step_many
from rondel._trace import ProfileRow, TraceCounts, profile, trace, trace_range
from rondel.layers import with_range

__all__ = [
    "AudioStream",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Framing",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Model",
    "ModelMetadata",
    "Node",
    "NodeArg",
    "OrtValue",
    "Port",
    "ProfileRow",
    "RunOptions",
    "SessionOptions",
    "Storage",
    "Stream",
    "Streaming",
    "Tensor",
    "TensorFile",
    "TraceCounts",
    "__version__",
    "available_isas",
    "cast",
    "cuda",
    "default_precision",
    "disable_telemetry_events",
    "dtypes",
    "from_dlpack",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "graph",
    "has_nvtx",
    "isa",
    "layers",
    "load",
    "load_npy",
    "load_safetensors",
    "model_ops",
    "onnx_backend",
    "profile",
    "random",
    "release_memory",
    "save_npy",
    "save_safetensors",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_default_precision",
    "set_seed",
    "step_many",
    "trace",
    "trace_range",
    "train",
    "with_range",
]

__version__: str = _version()
