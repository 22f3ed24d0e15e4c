"""Rondel: fast, reproducible recurrent networks. PyTorch users want `rondel.torch`."""

from rondel import _pickling, cuda, random  # noqa: F401
from rondel._core import Error, Storage, Tensor, available_isas, isa, release_memory
from rondel._core import version as _version
from rondel._exchange import from_dlpack

__all__ = ["Error", "Storage", "Tensor", "__version__", "available_isas", "cuda", "from_dlpack", "isa", "random", "release_memory"]

__version__: str = _version()
