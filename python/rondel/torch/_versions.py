"""The drop-in layers work with older versions of PyTorch than the rest of `rondel.torch` does."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from rondel._core import Error

_OLDEST = "2.4"
RECENT = "2.11"  # for scan, whole-graph compiling and GPUs
FOR_EXPORT = "2.13"


def is_at_least(version: str) -> bool:
    """A release's development builds count as that release."""
    return [*map(int, torch.__version__.split(".")[:2])] >= [*map(int, version.split("."))]


if not is_at_least(_OLDEST):
    raise ImportError(f"rondel.torch needs PyTorch {_OLDEST} or later, and this is {torch.__version__}")

IS_RECENT = is_at_least(RECENT)


def too_old_for(feature: str, version: str = RECENT) -> str:
    return f"{feature} needs PyTorch {version} or later, and this is {torch.__version__}"


def unavailable(name: str, version: str) -> Callable[..., Any]:
    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise Error(too_old_for(f"rondel.torch.{name}", version))

    return refuse
