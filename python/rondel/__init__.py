"""Rondel: fast, reproducible recurrent networks. PyTorch users want `rondel.torch`."""

# First, so that a conda environment's own C++ runtime is loaded, which its PyTorch needs.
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
from rondel._model import Framing, Model, Node, Port, Stream, Streaming, load, step_many
from rondel._session import InferenceSession
from rondel._trace import ProfileRow, TraceCounts, profile, trace, trace_range
from rondel.layers import with_range

__all__ = [
    "Error",
    "Framing",
    "InferenceSession",
    "Model",
    "Node",
    "Port",
    "ProfileRow",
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
    "dtypes",
    "from_dlpack",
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
    "set_default_precision",
    "step_many",
    "trace",
    "trace_range",
    "train",
    "with_range",
]

__version__: str = _version()
