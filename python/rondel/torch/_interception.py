"""Runs the recurrent ops of a user's own `forward` on the kernels, however that comes to call them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode

from rondel.torch._call import Spec
from rondel.torch._cells import run_cell
from rondel.torch._layers import Layer, run_layer
from rondel.torch._module import cell_parts

MODES = {"lstm": "LSTM", "gru": "GRU", "rnn_tanh": "RNN_TANH", "rnn_relu": "RNN_RELU"}
OP_NAMES = (*MODES, *(f"{name}_cell" for name in MODES))
_LAYER_OPS = {getattr(torch, name): mode for name, mode in MODES.items()}
_CELL_OPS = {getattr(torch, f"{name}_cell"): mode for name, mode in MODES.items()}
_LAYER_ARGUMENTS = 9
_GATES = {"LSTM": 4, "GRU": 3}


class Interception(TorchFunctionMode):
    """While this is on, PyTorch's recurrent ops count as calls of `module`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = None
        if not kwargs and func in _LAYER_OPS and len(args) == _LAYER_ARGUMENTS:
            result = _layer_op(self.module, _LAYER_OPS[func], args)
        elif not kwargs and func in _CELL_OPS:
            result = _cell_op(self.module, _CELL_OPS[func], *args)
        return func(*args, **(kwargs or {})) if result is None else result


def _cell_op(
    module: nn.Module, mode: str, x: Any, hx: Any, ih: Tensor, hh: Tensor, b_ih: Any = None, b_hh: Any = None
) -> Any:
    return run_cell(module, *cell_parts(mode, ih.shape[-1], hh.shape[-1], ih, hh, b_ih, b_hh), x, hx)


def spec_of_layer_op(
    mode: str, weights: Any, bias: bool, layers: int, dropout: float, trains: bool, bidirectional: bool
) -> Spec:
    """The Spec for these arguments of torch.lstm, torch.gru and the like."""
    h_size, hidden_size = weights[1].shape[-1], weights[1].shape[0] // _GATES.get(mode, 1)
    return Spec(
        mode,
        weights[0].shape[-1],
        hidden_size,
        layers,
        bias,
        float(dropout) if trains and layers > 1 else 0.0,
        bidirectional,
        0 if h_size == hidden_size else h_size,
    )


def _layer_op(module: nn.Module, mode: str, args: Sequence[Any]) -> Any:
    """The op's results, or None to leave them to PyTorch. Its packed form has no `batch_first`."""
    if isinstance(args[3], bool):
        input, hx, weights, bias, layers, dropout, trains, bidirectional, batch_first = args
    else:
        data, batch_sizes, hx, weights, bias, layers, dropout, trains, bidirectional = args
        input, batch_first = PackedSequence(data, batch_sizes), False
    spec = spec_of_layer_op(mode, weights, bias, layers, dropout, trains, bidirectional)
    result = run_layer(Layer(module, spec, list(weights), batch_first, _declined), input, hx)
    if result is None:
        return None
    y, state = result
    return y.data if isinstance(y, PackedSequence) else y, *(state if mode == "LSTM" else (state,))


def _declined(*_: Any) -> None:
    return None
