"""Runs a Call on the C++ engine, which takes each tensor as an address and a shape."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from rondel import _core
from rondel.torch._call import Call, Gradients, Masks, Outputs, Spec

if TYPE_CHECKING:
    from rondel._core import _Inputs, _Options, _View

_ITEM_SIZES = {torch.float32: 4, torch.float64: 8, torch.bool: 1}


@functools.lru_cache(maxsize=256)
def config(spec: Spec) -> _core.RnnConfig:
    return _core.RnnConfig(*spec[:-1])


def _gpu_of(tensor: Tensor) -> int:
    return tensor.get_device() if tensor.is_cuda else -1


def _view(tensor: Tensor | None, gpu: int, add_axis: bool = False) -> "_View":
    """The tensor as the engine takes it: (owner, address, shape, item size). `gpu` is -1 for the CPU."""
    if tensor is None:
        return None
    item_size = _ITEM_SIZES.get(tensor.dtype)
    if item_size is None or not (tensor.is_cpu if gpu < 0 else _gpu_of(tensor) == gpu):
        device = "cpu" if gpu < 0 else f"cuda:{gpu}"
        raise _core.Error(
            f"rondel::rnn: a tensor is {tensor.dtype} on {tensor.device}, expected torch.float32 on {device}"
        )
    tensor = tensor.contiguous()
    address = tensor.data_ptr()
    if address % item_size or tensor.is_neg():  # as torch.frombuffer and conj().imag can give
        tensor = tensor.clone()
        address = tensor.data_ptr()
    return tensor, address, (1, *tensor.shape) if add_axis else tensor.shape, item_size


class _Engine:
    """A call's arguments in the engine's form. The engine only borrows memory, so this keeps copies alive."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.gpu = _gpu_of(call.x)
        self.add_axis = call.is_one_step()
        self.inputs: _Inputs = (
            self.views((call.x, call.h, call.c, call.resets)),
            None if call.lengths is None else call.lengths.tolist(),
            None if call.batch_sizes is None else call.batch_sizes.tolist(),
            None if call.sorted_indices is None else call.sorted_indices.tolist(),
            0 if call.seed is None else int(call.seed),
            call.spec.return_c_sequence,
        )
        self.options: _Options = torch.get_num_threads(), 0, False
        if self.gpu >= 0:
            # Follow the matmul setting, as a loop of PyTorch ops would, not cuDNN's, which defaults to tf32.
            tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
            self.options = 1, torch.cuda.current_stream(self.gpu).cuda_stream, tf32

    def views(self, tensors: Gradients) -> "list[_View]":
        return [_view(tensor, self.gpu, self.add_axis) for tensor in tensors]

    def layer(self) -> _core.Rnn:
        self.weights = [_view(weight, self.gpu) for weight in self.call.weights]
        return _core.Rnn(config(self.call.spec), self.weights, self.gpu)


def allocate(call: Call, batch: int) -> Outputs:
    """Uninitialised outputs for the call. The sizes may be symbolic."""
    spec, x = call.spec, call.x
    h_shape, c_shape = spec.state_shapes(batch)
    first_axis = 1 if call.is_one_step() else 0
    return (
        x.new_empty((*x.shape[:-1], spec.output_size())),
        x.new_empty(h_shape[first_axis:]),
        x.new_empty(c_shape[first_axis:]) if spec.has_c() else None,
        x.new_empty((*x.shape[:-1], spec.directions() * spec.hidden_size))
        if spec.return_c_sequence
        else None,
    )


def tape_shape(call: Call) -> tuple[int, int]:
    x = call.x
    return x.shape[0] if x.dim() == 2 else x.shape[0] * x.shape[1], config(call.spec).tape_width()


def pack(spec: Spec, weights: Sequence[Tensor], precision: str) -> _core.FrozenRnn:
    views = [_view(weight, -1) for weight in weights]
    return _core.FrozenRnn(_core.Rnn(config(spec), views, -1), precision)


def forward(call: Call, record: bool, packed: _core.FrozenRnn | None = None) -> tuple[Outputs, Tensor | None]:
    """Returns the outputs and, with `record`, the tape. `packed`, if given, replaces the call's weights."""
    outputs = allocate(call, call.x.shape[-2] if call.batch_sizes is None else int(call.batch_sizes[0]))
    engine = _Engine(call)
    layer = packed or engine.layer()
    tape = None
    if record and engine.gpu < 0:
        tape = torch.from_numpy(_core.recycled_tensor(tape_shape(call), call.x.dtype, "cpu").numpy())
    elif record and isinstance(layer, _core.Rnn):
        tape = call.x.new_empty(layer.tape_shape(engine.inputs, engine.options))
    layer.forward(engine.inputs, engine.views(outputs), _view(tape, engine.gpu), engine.options)
    return outputs, tape


def allocate_gradients(call: Call, wanted: Sequence[bool]) -> list[Tensor | None]:
    return [
        tensor.new_empty(tensor.shape) if want and tensor is not None else None
        for tensor, want in zip(call.differentiable(), wanted, strict=True)
    ]


def backward(call: Call, tape: Tensor, upstream: Gradients, wanted: Sequence[bool]) -> Gradients:
    gradients = allocate_gradients(call, wanted)
    engine = _Engine(call)
    engine.layer().backward(
        engine.inputs,
        _view(tape, engine.gpu),
        engine.views(upstream),
        engine.views([*gradients[:3], None]),
        [_view(gradient, engine.gpu) for gradient in gradients[3:]],
        engine.options,
    )
    return gradients


def dropout_masks(call: Call) -> Masks:
    """The dropout masks that `forward` uses for this call."""
    engine = _Engine(call)
    between, recurrent = engine.layer().dropout_masks(engine.inputs, engine.options)
    return Masks(
        [torch.from_dlpack(mask) for mask in between],
        None if recurrent is None else torch.from_dlpack(recurrent),
    )
