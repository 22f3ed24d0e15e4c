"""Tensors in .npy and safetensors files.

Loading maps the file. If another program cuts a mapped file short, reading past the cut kills the process:
pass `copy=True` where that can happen. Saving replaces the file whole, so it never does that to a reader.
"""

import os
from collections.abc import Mapping
from typing import Any

from rondel import _core
from rondel._core import Error, Storage, Tensor
from rondel._exchange import as_tensor

Path = str | os.PathLike[str]


class TensorFile(dict[str, Tensor]):
    """The tensors of a safetensors file by name, with its `metadata`."""

    __module__ = "rondel"
    metadata: dict[str, str]


def load_npy(source: Path | Storage, *, copy: bool = False) -> Tensor:
    """From a file, or from a Storage that holds one. `.numpy()` gives an array over the same memory."""
    if isinstance(source, Storage):
        return _core.parse_npy(source.clone() if copy else source)
    return _core.load_npy(source, copy)


def save_npy(path: Path, values: Any) -> None:
    _core.save_npy(path, as_tensor(values))


def load_safetensors(source: Path | Storage, *, copy: bool = False) -> TensorFile:
    """From a file, or from a Storage that holds one. `torch.from_dlpack` shares a tensor with PyTorch."""
    if isinstance(source, Storage):
        tensors, metadata = _core.parse_safetensors(source.clone() if copy else source)
    else:
        tensors, metadata = _core.load_safetensors(source, copy)
    file = TensorFile(tensors)
    file.metadata = metadata
    return file


def save_safetensors(
    path: Path, tensors: Mapping[str, Any], metadata: Mapping[str, str] | None = None
) -> None:
    """`tensors` may be a PyTorch state dict. A TensorFile keeps its own metadata unless other is given."""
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
