"""NVIDIA GPUs, through the optional CUDA module."""

from typing import NamedTuple

from rondel import _core

__all__ = ["DeviceInfo", "device_count", "device_info", "is_available", "synchronize", "unavailable_reason"]


class DeviceInfo(NamedTuple):
    """A GPU's name, and the `cuda_blocks` with which a `Generator` matches PyTorch on that GPU."""

    name: str
    cuda_blocks: int


def unavailable_reason() -> str | None:
    """Why the device "cuda" cannot be used (no module, no driver or no GPU), or None if it can."""
    return _core.cuda_unavailable_reason() or None


def is_available() -> bool:
    """Whether Rondel's CUDA module, a driver and a GPU are all present."""
    return unavailable_reason() is None


def device_count() -> int:
    """The number of GPUs, or 0 if CUDA is unavailable."""
    return _core.cuda_device_count() if is_available() else 0


def device_info(device: str = "cuda") -> DeviceInfo:
    """Describes a GPU, given as "cuda" or with an index, such as "cuda:1"."""
    return DeviceInfo(*_core.cuda_device_info(device))


def synchronize(device: str = "cuda", stream: int = 0) -> None:
    """Waits for the work queued on a CUDA stream. `stream` is its address, or 0 for the default stream."""
    _core.cuda_synchronize(device, stream)
