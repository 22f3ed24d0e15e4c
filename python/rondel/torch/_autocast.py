"""Under CPU autocast the kernels still compute in float32, and the results get the stock layer's dtypes."""

import torch
from torch import Tensor

from rondel.torch._call import Call, Outputs

_HALVES = (torch.bfloat16, torch.float16)


def applies_to(call: Call) -> bool:
    return torch.is_autocast_enabled("cpu") and call.x.is_cpu


def widened(call: Call) -> Call:
    def wide(tensor: Tensor) -> Tensor:
        return tensor.float() if tensor.dtype in _HALVES else tensor

    h, c = (None if part is None else wide(part) for part in (call.h, call.c))
    return call._replace(x=wide(call.x), h=h, c=c)


def narrowed(given: Call, outputs: Outputs) -> Outputs:
    """In the stock layer a GEMM gives autocast's dtype, which mixing with the earlier state promotes."""
    spec, low = given.spec, torch.get_autocast_dtype("cpu")
    is_one_op = spec.mode == "LSTM" and not spec.proj_size and given.x.dim() == 3  # oneDNN's
    memory = given.c if spec.has_c() else given.h
    mixed = low if is_one_op else torch.promote_types(low, (given.x if memory is None else memory).dtype)
    of_h = low if spec.proj_size or spec.mode.startswith("RNN") else mixed
    y, h, c, c_sequence = outputs
    return (
        y.to(of_h),
        h.to(of_h),
        None if c is None else c.to(mixed),
        None if c_sequence is None else c_sequence.to(mixed),
    )
