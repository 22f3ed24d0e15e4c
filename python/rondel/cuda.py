"""NVIDIA GPUs, through the optional CUDA module."""

from typing import NamedTuple

from rondel import _core

__all__ = ["DeviceInfo", "device_count", "device_info", "is_available", "synchronize", "unavailable_reason"]


class DeviceInfo(NamedTuple):
    name: str
    cuda_blocks: int  # for a Generator that is to match PyTorch on this GPU


def unavailable_reason() -> str | None:
    """Why `cuda` cannot be used: no module, no driver or no GPU. None if it can."""
    return _core.cuda_unavailable_reason() or None


def is_available() -> bool:
    return unavailable_reason() is None


def device_count() -> int:
    return _core.cuda_device_count() if is_available() else 0


def device_info(device: str = "cuda") -> DeviceInfo:
    return DeviceInfo(*_core.cuda_device_info(device))


def synchronize(device: str = "cuda", stream: int = 0) -> None:
    """Waits for the work on a stream, which is given by its address."""
    _core.cuda_synchronize(device, stream)
