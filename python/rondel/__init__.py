"""Rondel: fast, reproducible recurrent networks. PyTorch users want `rondel.torch`."""

from rondel._core import Error, available_isas, isa, release_memory
from rondel._core import version as _version

__all__ = ["Error", "__version__", "available_isas", "isa", "release_memory"]

__version__: str = _version()
