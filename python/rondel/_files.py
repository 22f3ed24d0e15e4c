"""Reading and writing tensors in .npy and safetensors files."""

import os
from collections.abc import Mapping
from typing import Any

from rondel import _core
from rondel._core import Error, Storage, Tensor
from rondel._exchange import as_tensor

Path = str | os.PathLike[str]


class TensorFile(dict[str, Tensor]):
    """The contents of a safetensors file: a dict of Tensors by name, and the file's `metadata`."""

    __module__ = "rondel"
    metadata: dict[str, str]


def load_npy(source: Path | Storage, *, copy: bool | None = None) -> Tensor:
    """Loads a .npy file, from a path or from a Storage that holds its bytes.

    A path is read into memory. `copy=False` maps it instead, so that processes share its pages; no program
    may then write into the file while the tensor lives. A Storage is viewed unless `copy=True`.

    The result's `numpy()` gives an array over the same memory.
    """
    if isinstance(source, Storage):
        return _core.parse_npy(source.clone() if copy else source)
    return _core.load_npy(source, copy is None or copy)


def save_npy(path: Path, values: Any) -> None:
    """Writes an array or a tensor to a .npy file, replacing any old file atomically."""
    _core.save_npy(path, as_tensor(values))


def load_safetensors(source: Path | Storage, *, copy: bool | None = None) -> TensorFile:
    """Loads a safetensors file, from a path or from a Storage that holds its bytes.

    A path is read into memory. `copy=False` maps it instead, so that processes share its pages; no program
    may then write into the file while its tensors live. A Storage is viewed unless `copy=True`.

    `torch.from_dlpack` shares a loaded tensor with PyTorch.
    """
    if isinstance(source, Storage):
        tensors, metadata = _core.parse_safetensors(source.clone() if copy else source)
    else:
        tensors, metadata = _core.load_safetensors(source, copy is None or copy)
    file = TensorFile(tensors)
    file.metadata = metadata
    return file


def save_safetensors(
    path: Path, tensors: Mapping[str, Any], metadata: Mapping[str, str] | None = None
) -> None:
    """Writes named arrays or tensors to a safetensors file, replacing any old file atomically.

    `tensors` may be a PyTorch state dict. A TensorFile keeps its own metadata unless `metadata` is given.
    """
    entries = dict(getattr(tensors, "metadata", {}) if metadata is None else metadata)
    for text in (*tensors, *entries, *entries.values()):
        if not isinstance(text, str):
            raise Error(f"safetensors: a name or a value of the metadata is {text!r}, expected a string")
    converted = {}
    for name, values in tensors.items():
        try:
            converted[name] = as_tensor(values)
        except Error as error:
            raise Error(f"safetensors: {name!r}: {error}") from error
    _core.save_safetensors(path, converted, entries)
