"""A model's inputs and outputs, and the conversion of the values that pass through them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rondel import _core
from rondel._core import Error, Tensor
from rondel._exchange import as_tensor

Arrays = dict[str, NDArray[Any]]
_WIDENINGS = (("float16", "float32"), ("bfloat16", "float32"), ("int32", "int64"))


@dataclass(frozen=True)
class Port:
    """An input or an output of a model.

    Each size in `shape` is a number, an expression over named sizes such as "batch", or None if it is
    unknown. `shape` itself is None if the rank is unknown.
    """

    __module__ = "rondel"
    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None


def ports_from(fields: "list[_core._Port]") -> list[Port]:
    return [
        Port(name, dtype, None if shape is None else tuple(None if size == "" else size for size in shape))
        for name, dtype, shape in fields
    ]


# The C++ extension calls the next four functions, to convert arguments and results and to report errors.
def as_feeds(given: Any, names: list[str]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise Error(f"the inputs are a {type(given).__name__}, expected a dict with the keys {names}")
    return dict(given)


def refuse_names(feeds: dict[Any, Any], names: list[str]) -> None:
    raise Error(f"there is no input {next(name for name in feeds if name not in names)!r}; they are {names}")


def as_input(value: Any, name: str, dtype: str) -> Tensor:
    """Converts one input. Python numbers and lists take `dtype`; an array's own is checked later.

    Half-precision floats are widened for a float32 input, and int32 for an int64 one, which loses nothing.
    """
    try:
        if isinstance(value, int | float | list | tuple):
            array = np.asarray(value)
            with np.errstate(over="ignore"):
                value = array.astype(dtype)
            is_float = value.dtype.kind == "f"
            if (
                array.dtype.kind not in "biuf"
                or (np.isinf(value) > np.isinf(array) if is_float else value != array).any()
            ):
                raise Error(f"it has values that {dtype} cannot hold")
        tensor = as_tensor(value)
    except (Error, TypeError, ValueError) as error:
        raise Error(f"input {name!r}: {error}") from error
    if tensor.device != "cpu":
        raise Error(f"input {name!r} is on {tensor.device}, and whole models run on the cpu only")
    if (tensor.dtype, dtype) in _WIDENINGS:
        return _core.cast(tensor, dtype, None, 0, 1)
    return tensor.contiguous()


def numpy_dtype(name: str) -> np.dtype[Any]:
    try:
        return np.dtype(name)
    except TypeError as error:
        raise Error(f"an output is {name}, which NumPy has only once ml_dtypes is imported") from error
