"""Making Tensors from other libraries' arrays, and casting between dtypes."""

from typing import Any

import numpy as np

from rondel import _core
from rondel._core import Error, Tensor

_DLPACK_CUDA = 2
_DEFAULT_STREAM = 1  # DLPack's number for CUDA's legacy default stream


def from_dlpack(array: Any) -> Tensor:
    """A Tensor that shares the memory of a NumPy array, a PyTorch tensor, or any other DLPack exporter."""
    if isinstance(array, Tensor):
        return array
    if not hasattr(array, "__dlpack__"):
        raise Error(f"from_dlpack: a {type(array).__name__} has no __dlpack__")
    if hasattr(array, "is_neg") and array.is_neg():  # PyTorch's export would drop the sign
        raise Error("from_dlpack: the tensor is lazily negated; pass tensor.resolve_neg()")
    try:
        on_gpu = array.__dlpack_device__()[0] == _DLPACK_CUDA
        stream = _DEFAULT_STREAM if on_gpu else None
        try:
            capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:  # a producer from before DLPack 1.0
            capsule = array.__dlpack__(stream=stream)
    except (BufferError, ValueError) as error:
        raise Error(f"from_dlpack: {error}") from error
    return _core.import_array(capsule)


def as_tensor(values: Any) -> Tensor:
    """Like `from_dlpack`, but copies what it cannot share: lists, numbers, or another byte order."""
    if isinstance(values, Tensor):
        return values
    if hasattr(values, "__dlpack__") and not isinstance(values, np.ndarray):
        return from_dlpack(
            values.detach().resolve_conj().resolve_neg() if hasattr(values, "resolve_neg") else values
        )
    array = np.asarray(values)
    if array.dtype.isbuiltin == 2 and array.dtype.name in _core.dtypes:  # from the package ml_dtypes
        return as_tensor(array.view(f"u{array.itemsize}")).view(array.dtype.name)
    if array.dtype.kind not in "biufc":
        raise Error(f"the values have dtype {array.dtype}, expected numbers")
    if not (array.dtype.isnative and array.flags.aligned) or any(s % array.itemsize for s in array.strides):
        array = array.astype(array.dtype.newbyteorder("="))
    return from_dlpack(array)


def cast(
    values: Any, dtype: Any, scale: float | None = None, zero_point: int = 0, *, threads: int | None = None
) -> Tensor:
    """Converts `values` to a new Tensor of `dtype`, which is one of `rondel.dtypes`. Runs on the CPU.

    A quantised dtype needs `scale`, and stores `x / scale + zero_point`. A packed dtype holds several values
    in a byte, so casting to one divides the size of the last axis, and casting from one multiplies it.
    """
    return _core.cast(as_tensor(values), dtype, scale, zero_point, threads or 0)
