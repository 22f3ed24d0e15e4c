"""Rondel: fast, reproducible recurrent networks. PyTorch users want `rondel.torch`."""

from rondel import _pickling, cuda, random  # noqa: F401
from rondel._core import Error, Storage, Tensor, available_isas, dtypes, isa, release_memory
from rondel._core import version as _version
from rondel._exchange import cast, from_dlpack
from rondel._files import TensorFile, load_npy, load_safetensors, save_npy, save_safetensors

__all__ = [
    "Error",
    "Storage",
    "Tensor",
    "TensorFile",
    "__version__",
    "available_isas",
    "cast",
    "cuda",
    "dtypes",
    "from_dlpack",
    "isa",
    "load_npy",
    "load_safetensors",
    "random",
    "release_memory",
    "save_npy",
    "save_safetensors",
]

__version__: str = _version()
