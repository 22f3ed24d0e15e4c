"""Conversions between users' arrays and the tensors that layers and trainers take."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rondel import _core
from rondel._core import Error, Tensor
from rondel._exchange import as_tensor
from rondel._ports import Arrays


def as_values(values: Any, dtype: Any = None) -> Tensor:
    """A contiguous Tensor of `dtype`. Without one, integers become int64 and all else float32."""
    if np.ma.is_masked(values):
        raise Error("an array has masked values; fill them in, and give `mask` or `lengths`")
    array = as_tensor(values, is_kept=True).numpy()
    return as_tensor(
        np.asarray(array, dtype or (np.int64 if array.dtype.kind in "iu" else np.float32), order="C")
    )


def as_batch(x: Any, y: Any = None, lengths: Any = None, mask: Any = None, resets: Any = None) -> _core.Batch:
    fields = [(x, None), (y, None), (lengths, None), (mask, np.float32), (resets, np.bool_)]
    return _core.Batch([None if values is None else as_values(values, dtype) for values, dtype in fields])


def as_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.numpy() for name, tensor in tensors.items()}
