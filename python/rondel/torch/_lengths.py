"""The `lengths` argument: reading it, and honouring it where PyTorch's own code runs the layer."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from rondel._core import Error
from rondel.torch import _loop
from rondel.torch._call import Call, Outputs, Spec
from rondel.torch._module import join_state
from rondel.torch._routing import is_compiling, is_transformed


def refuse_with_packed(spec: Spec, lengths: Any) -> None:
    if lengths is not None:
        raise Error(f"{spec.mode}: lengths is given with a PackedSequence, expected a padded tensor")


def to_tensor(spec: Spec, lengths: Any, batch: int) -> Tensor:
    """`lengths` as a new int64 tensor on the CPU. Its values are checked later, where they are used."""
    try:
        tensor = lengths if isinstance(lengths, Tensor) else torch.tensor(lengths, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"{spec.mode}: lengths is not a sequence of integers: {error}") from error
    if tensor.dim() == 0:
        tensor = tensor[None]
    if tensor.dim() != 1 or tensor.shape[0] != batch:
        raise Error(f"{spec.mode}: lengths has shape {list(tensor.shape)}, expected [{batch}]")
    if (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype is torch.bool) and batch > 0:
        raise Error(f"{spec.mode}: lengths has dtype {tensor.dtype}, expected an integer type")
    return tensor.to("cpu", torch.int64, copy=True)


def run_on_pytorch(stock: Any, call: Call) -> Outputs:
    """Runs a call that has lengths on the stock layer, by packing the batch.

    Packing refuses a length of 0, so such sequences run for one step, whose result is discarded. Variants,
    and calls whose packing could not be traced, run as a loop of PyTorch ops instead.
    """
    lengths, x, steps = call.lengths, call.x, call.x.shape[0]
    assert lengths is not None
    if is_compiling() or is_transformed() or x.is_meta:
        return _loop.run(call)
    if not torch.jit.is_tracing():
        for row, length in enumerate(lengths.tolist()):
            if not 0 <= length <= steps:
                raise Error(
                    f"{call.spec.mode}: lengths[{row}] is {length}, expected 0 to {steps}, the steps of x"
                )
        if x.shape[1] == 0:
            return _loop.run(call)
    if call.has_variants():
        return _loop.run(call)

    live = (lengths > 0).to(x.device).view(1, -1, 1)
    packed = pack_padded_sequence(torch.where(live, x, 0), lengths.clamp(min=1), enforce_sorted=False)
    y, state = stock(packed, None if call.h is None else join_state(call.h, call.c))
    h, c = state if call.spec.has_c() else (state, None)

    def where_live(result: Tensor, otherwise: Tensor | None) -> Tensor:
        return torch.where(live, result, result.new_zeros(()) if otherwise is None else otherwise)

    y = where_live(pad_packed_sequence(y, total_length=steps)[0], None)
    return y, where_live(h, call.h), None if c is None else where_live(c, call.c), None
