"""Runs a Call on the C++ engine. The engine gets tensors as addresses and shapes."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from rondel import _core
from rondel.torch._call import Call, Gradients, Outputs, Spec

if TYPE_CHECKING:
    from rondel._core import _Inputs, _View


@functools.lru_cache(maxsize=256)
def _config(spec: Spec) -> _core.RnnConfig:
    return _core.RnnConfig(*spec)


def _view(tensor: Tensor | None, add_axis: bool = False) -> "_View":
    if tensor is None:
        return None
    dtype = tensor.dtype
    if not tensor.is_cpu or (dtype is not torch.float32 and dtype is not torch.float64):
        raise _core.Error(
            f"rondel::rnn: a tensor is {dtype} on {tensor.device}, expected torch.float32 on cpu"
        )
    tensor = tensor.contiguous()
    address = tensor.data_ptr()
    if address % 4 or tensor.is_neg():  # as torch.frombuffer and conj().imag can give
        tensor = tensor.clone()
        address = tensor.data_ptr()
    return tensor, address, (1, *tensor.shape) if add_axis else tensor.shape, dtype is torch.float64


def _views(call: Call, tensors: Gradients) -> "list[_View]":
    add_axis = call.is_one_step()
    return [_view(tensor, add_axis) for tensor in tensors]


def _inputs(call: Call) -> "_Inputs":
    return (
        _views(call, (call.x, call.h, call.c)),
        None if call.lengths is None else call.lengths.tolist(),
        None if call.batch_sizes is None else call.batch_sizes.tolist(),
        None if call.sorted_indices is None else call.sorted_indices.tolist(),
        0 if call.seed is None else int(call.seed),
    )


def allocate(call: Call, batch: int) -> Outputs:
    """Empty outputs. The sizes may be symbolic."""
    spec, x = call.spec, call.x
    h_shape, c_shape = spec.state_shapes(batch)
    first_axis = 1 if call.is_one_step() else 0
    y = x.new_empty((*x.shape[:-1], spec.output_size()))
    h = x.new_empty(h_shape[first_axis:])
    return y, h, x.new_empty(c_shape[first_axis:]) if spec.mode == "LSTM" else None


def tape_shape(call: Call) -> tuple[int, int]:
    x = call.x
    return x.shape[0] if x.dim() == 2 else x.shape[0] * x.shape[1], _config(call.spec).tape_width()


def pack(spec: Spec, weights: Sequence[Tensor]) -> _core.FrozenRnn:
    views = [_view(weight) for weight in weights]
    return _core.FrozenRnn(_core.Rnn(_config(spec), views))


def forward(call: Call, record: bool, packed: _core.FrozenRnn | None = None) -> tuple[Outputs, Tensor | None]:
    """`packed`, if given, stands for the call's weights."""
    outputs = allocate(call, call.x.shape[-2] if call.batch_sizes is None else int(call.batch_sizes[0]))
    is_double = call.x.dtype is torch.float64
    tape = torch.from_numpy(_core.recycled_matrix(*tape_shape(call), is_double)) if record else None
    # The engine borrows the weights, so the views, which may own copies, must outlive it.
    weights = [] if packed else [_view(weight) for weight in call.weights]
    layer = packed or _core.Rnn(_config(call.spec), weights)
    layer.forward(_inputs(call), _views(call, outputs), _view(tape), torch.get_num_threads())
    return outputs, tape


def allocate_gradients(call: Call, wanted: Sequence[bool]) -> list[Tensor | None]:
    return [
        tensor.new_empty(tensor.shape) if want and tensor is not None else None
        for tensor, want in zip(call.differentiable(), wanted, strict=True)
    ]


def backward(call: Call, tape: Tensor, upstream: Gradients, wanted: Sequence[bool]) -> Gradients:
    gradients = allocate_gradients(call, wanted)
    weights = [_view(weight) for weight in call.weights]
    _core.Rnn(_config(call.spec), weights).backward(
        _inputs(call),
        _view(tape),
        _views(call, upstream),
        _views(call, gradients[:3]),
        [_view(gradient) for gradient in gradients[3:]],
        torch.get_num_threads(),
    )
    return gradients


def dropout_masks(call: Call) -> list[Tensor]:
    """What `forward` multiplies the output of each layer but the last by."""
    weights = [_view(weight) for weight in call.weights]
    masks = _core.Rnn(_config(call.spec), weights).dropout_masks(_inputs(call))
    return [torch.from_numpy(mask) for mask in masks]
