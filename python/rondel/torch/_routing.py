"""Decides which calls run on Rondel's kernels, and which are left to PyTorch."""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from rondel import cuda
from rondel.torch._versions import IS_RECENT, too_old_for

_PLAIN_TYPES = (Tensor, nn.Parameter)

# Standard cells on a GPU stay with PyTorch's own call of cuDNN, unless a test or bench/gpu.py sets this.
standard_cells_on_gpu = False

_cuda_unavailable_reason = functools.cache(cuda.unavailable_reason)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _reason_to_decline_gpu(has_variants: bool) -> str | None:
    if not has_variants and not standard_cells_on_gpu:
        return "on a GPU, standard cells run on PyTorch's cuDNN"
    return _cuda_unavailable_reason() if IS_RECENT else too_old_for("a GPU")


def is_captured() -> bool:
    """Whether Dynamo or a dispatch mode is recording ops, and so must see the layer as a single op."""
    return torch.compiler.is_dynamo_compiling() or torch._C._len_torch_dispatch_stack() > 0


def is_compiling() -> bool:
    """Whether this thread is being compiled or exported. PyTorch's own flag is set for the whole process."""
    return torch.compiler.is_compiling() and is_captured()


def is_transformed() -> bool:
    """Whether torch.func or forward-mode differentiation is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def _transforms() -> set[str]:
    return {each.key().name for each in torch._C._functorch.get_interpreter_stack() or ()}


def is_vectorized() -> bool:
    return "Vmap" in _transforms()


def transforms_fit_kernels() -> bool:
    """Whether the transforms at work are only vmap and those of reverse-mode differentiation."""
    return forward_ad._current_level < 0 and not is_captured() and _transforms() <= {"Vmap", "Grad"}


def is_plain_eager() -> bool:
    """Whether ops simply run: nothing records, transforms or casts them. Every single step asks this."""
    state: Any = torch._C
    return not (
        torch.compiler.is_dynamo_compiling()
        or state._len_torch_dispatch_stack()
        or state._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or state._is_any_autocast_enabled()
        or state._is_tracing()
    )


def is_observed() -> bool:
    """Whether a dispatch mode that is no tracer of PyTorch's, such as FlopCounterMode, watches the ops."""
    if torch.compiler.is_dynamo_compiling() or is_compiling():
        return False
    return any(not hasattr(mode, "_mode_key") for mode in _get_current_dispatch_mode_stack())


def reason_to_decline(tensors: Iterable[Any], has_variants: bool = False) -> str | None:
    """Why a call on these tensors must run on PyTorch's own code now, or None if Rondel can run it."""
    if torch.jit.is_tracing() or torch.onnx.is_in_onnx_export():
        return "torch.jit.trace or torch.onnx.export is recording"
    if is_transformed() and not transforms_fit_kernels():
        return "forward-mode differentiation, functionalize or a compiled transform is on"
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
        # Replaying a CUDA graph would repeat the dropout seed, and copy indices from freed memory.
        if not captured and torch.cuda.is_current_stream_capturing():
            return "a CUDA graph is being captured"
        if is_transformed():
            return "a torch.func transform is on"
        return "autocast is on" if torch.is_autocast_enabled("cuda") else _reason_to_decline_gpu(has_variants)
    return None
