"""LSTMCell, GRUCell and RNNCell: one step of one layer, bit-identical to that step of the full layer."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from rondel.torch import _dispatch, _steps
from rondel.torch._call import Call, Spec
from rondel.torch._drop_in import DropIn
from rondel.torch._module import join_state, parts_of, split_state

# Taken now, since `accelerated` and `export` replace them in their classes for a time.
_LSTM_CELL, _GRU_CELL, _RNN_CELL = nn.LSTMCell.forward, nn.GRUCell.forward, nn.RNNCell.forward


def run_cell(module: nn.Module, spec: Spec, weights: list[Tensor], x: Any, hx: Any) -> Any:
    """The next state, or None if the call must run on PyTorch's own code, as one with bad input must."""
    if not spec.mode or (state := split_state(spec, hx)) is None:
        return None
    if results := _steps.run(module, spec, weights, _steps.CELL, x, *state):
        return join_state(results[1], results[2])
    if not isinstance(x, Tensor) or x.is_nested or x.dim() not in (1, 2) or x.shape[-1] != spec.input_size:
        return None
    if any(part is not None and part.shape != (*x.shape[:-1], spec.hidden_size) for part in state):
        return None
    if x.dim() == 2:
        outputs = _dispatch.run(module, Call(spec, weights, x, *state))
        return None if outputs is None else join_state(outputs[1], outputs[2])
    outputs = _dispatch.run(
        module, Call(spec, weights, x[None], *[None if part is None else part[None] for part in state])
    )
    return (
        None if outputs is None else join_state(outputs[1][0], None if outputs[2] is None else outputs[2][0])
    )


def _forward(cell: nn.Module, stock: Callable[..., Any], x: Any, hx: Any) -> Any:
    result = run_cell(cell, *parts_of(cell), x, hx)
    return stock(cell, x, hx) if result is None else result


class LSTMCell(DropIn, nn.LSTMCell):
    """A drop-in subclass of torch.nn.LSTMCell that runs on Rondel's kernels."""

    _rondel_stock = nn.LSTMCell

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> Any:
        """Runs one step, and returns the next `(h, c)`."""
        return _forward(self, _LSTM_CELL, input, hx)


class GRUCell(DropIn, nn.GRUCell):
    """A drop-in subclass of torch.nn.GRUCell that runs on Rondel's kernels."""

    _rondel_stock = nn.GRUCell

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Any:
        """Runs one step, and returns the next h."""
        return _forward(self, _GRU_CELL, input, hx)


class RNNCell(DropIn, nn.RNNCell):
    """A drop-in subclass of torch.nn.RNNCell that runs on Rondel's kernels."""

    _rondel_stock = nn.RNNCell

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Any:
        """Runs one step, and returns the next h."""
        return _forward(self, _RNN_CELL, input, hx)
