"""Which calls the kernels take, and which are left to PyTorch."""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from rondel import cuda

_PLAIN_TYPES = (Tensor, nn.Parameter)

# Standard cells on a GPU stay with PyTorch's own call of cuDNN. Tests and bench/gpu.py set this.
standard_cells_on_gpu = False

_cuda_unavailable_reason = functools.cache(cuda.unavailable_reason)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _reason_to_decline_gpu(has_variants: bool) -> str | None:
    if not has_variants and not standard_cells_on_gpu:
        return "on a GPU, standard cells run on PyTorch's cuDNN"
    return _cuda_unavailable_reason()


def is_captured() -> bool:
    """Whether something is recording ops, and must see the layer as one."""
    return torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0


def is_transformed() -> bool:
    """Whether torch.func or forward-mode differentiation is at work, which only PyTorch's ops support."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def reason_to_decline(tensors: Iterable[Any], has_variants: bool = False) -> str | None:
    """Why PyTorch's own code must run a call on these tensors now, if it must."""
    if torch.is_autocast_enabled("cpu"):
        return "autocast is on"
    if torch.jit.is_tracing() or torch.onnx.is_in_onnx_export():
        return "torch.jit.trace or torch.onnx.export is recording"
    if is_transformed():
        return "a torch.func transform or forward-mode differentiation is on"
    captured, on_gpu = is_captured(), False
    for tensor in tensors:
        if tensor is None:
            continue
        if not (isinstance(tensor, Tensor) if captured else type(tensor) in _PLAIN_TYPES):
            return f"a tensor is a {type(tensor).__name__}, not a plain Tensor"
        if tensor.dtype is not torch.float32:
            return f"the dtype is {tensor.dtype}, not torch.float32"
        if not tensor.is_cpu:
            if not tensor.is_cuda:
                return f"the device is {tensor.device}, not cpu or cuda"
            on_gpu = True
        if tensor.layout is not torch.strided or tensor.is_nested:
            return "a tensor is not dense"
    if on_gpu:
        # A replay would repeat the seed, and copy indices from memory that is gone.
        if not captured and torch.cuda.is_current_stream_capturing():
            return "a CUDA graph is being captured"
        return "autocast is on" if torch.is_autocast_enabled("cuda") else _reason_to_decline_gpu(has_variants)
    return None
