"""Making Tensors from other libraries' arrays, and casting between dtypes."""

import sys
from typing import Any

import numpy as np

from rondel import _core
from rondel._core import Error, Tensor

_DLPACK_CUDA = 2
_DEFAULT_STREAM = 1  # DLPack's number for CUDA's legacy default stream


def _anchored(array: Any) -> Any:
    """The array, or for a PyTorch tensor on the CPU, an alias whose memory PyTorch can no longer free.

    A DLPack capsule from PyTorch keeps the tensor alive but not its memory, which `resize_`, `set_` and
    `share_memory_` replace.
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(array, torch.Tensor) or not array.is_cpu or array.requires_grad:
        return array
    if not torch._C._has_storage(array):
        return array
    storage = array.untyped_storage()
    # A view by NumPy makes the storage refuse to be resized.
    torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
    # share_memory_ frees the storage's memory all the same, so a second storage becomes its owner.
    if (
        hasattr(storage, "_swap_data_ptr_")
        and not storage.is_shared()
        and not hasattr(storage, "_rondel_owner")
    ):
        owner = torch._C._construct_storage_from_data_pointer(
            storage.data_ptr(), array.device, storage.nbytes()
        )
        storage._rondel_owner = owner
        storage._swap_data_ptr_(owner)
    return array.detach()  # which keeps this storage, though `set_` or `.data =` gives the tensor another


def from_dlpack(array: Any) -> Tensor:
    """A Tensor that shares the memory of a NumPy array, a PyTorch tensor, or any other DLPack exporter.

    As after `numpy()`, a PyTorch tensor on the CPU can then no longer grow by `resize_`.
    """
    return borrow(_anchored(array))


def borrow(array: Any) -> Tensor:
    """Like `from_dlpack`, for the time of one call. It leaves a PyTorch tensor free to move afterwards."""
    if isinstance(array, Tensor):
        return array
    if not hasattr(array, "__dlpack__"):
        raise Error(f"from_dlpack: a {type(array).__name__} has no __dlpack__")
    if hasattr(array, "is_neg") and array.is_neg():  # PyTorch's __dlpack__ would drop the sign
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


def as_tensor(values: Any, is_kept: bool = False) -> Tensor:
    """Like `borrow`, but copies what it cannot share: lists, numbers, or another byte order.

    `is_kept` is for a Tensor that outlives the call, and makes it like `from_dlpack`.
    """
    if isinstance(values, Tensor):
        return values
    if hasattr(values, "__dlpack__") and not isinstance(values, np.ndarray):
        return (from_dlpack if is_kept else borrow)(
            values.detach().resolve_conj().resolve_neg() if hasattr(values, "resolve_neg") else values
        )
    array = np.asarray(values)
    if array.dtype.isbuiltin == 2 and array.dtype.name in _core.dtypes:  # from the package ml_dtypes
        return as_tensor(array.view(f"u{array.itemsize}")).view(array.dtype.name)
    if array.dtype.kind not in "biufc":
        raise Error(f"the values have dtype {array.dtype}, expected numbers")
    if not (array.dtype.isnative and array.flags.aligned) or any(s % array.itemsize for s in array.strides):
        array = array.astype(array.dtype.newbyteorder("="))
    return borrow(array)


def cast(
    values: Any, dtype: Any, scale: float | None = None, zero_point: int = 0, *, threads: int | None = None
) -> Tensor:
    """Converts `values` to a new Tensor of `dtype`, which is one of `rondel.dtypes`. Runs on the CPU.

    A quantised dtype needs `scale`, and stores `x / scale + zero_point`. A packed dtype holds several values
    in a byte, so casting to one divides the size of the last axis, and casting from one multiplies it.
    """
    return _core.cast(as_tensor(values), dtype, scale, zero_point, threads or 0)
