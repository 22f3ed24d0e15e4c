"""LSTMCell, GRUCell and RNNCell: one step of one layer, with the bits that the layer gives."""

from typing import Any

import torch
from torch import Tensor, nn

from rondel.torch._call import Call, Spec
from rondel.torch._module import Accelerated, join_state, split_state
from rondel.torch._routing import reason_to_decline


class _Cell(Accelerated, nn.RNNCellBase):
    def _mode(self) -> str | None:
        raise NotImplementedError

    def _spec(self) -> Spec:
        return Spec(self._mode() or "", self.input_size, self.hidden_size, 1, bool(self.bias), 0.0, False, 0)

    def _weights(self) -> list[Tensor]:
        weights = [self.weight_ih, self.weight_hh]
        return [*weights, self.bias_ih, self.bias_hh] if self.bias else weights

    def _forward(self, stock: Any, x: Any, hx: Any) -> Any:
        if isinstance(x, torch.fx.Proxy):
            return self._as_fx_leaf(x, hx)
        spec, weights = self._spec(), self._weights()
        state = split_state(spec, hx)
        if not spec.mode or state is None or x is None or reason_to_decline([x, *state, *weights]):
            return stock(x, hx)
        if x.dim() not in (1, 2) or x.shape[-1] != spec.input_size:
            return stock(x, hx)
        state_shape = (*x.shape[:-1], spec.hidden_size)
        if any(part is not None and part.shape != state_shape for part in state):
            return stock(x, hx)
        if x.dim() == 2:
            return join_state(*self._run(Call(spec, weights, x, *state))[1:])
        _, h, c = self._run(
            Call(spec, weights, x[None], *[None if part is None else part[None] for part in state])
        )
        return join_state(h[0], None if c is None else c[0])


class LSTMCell(_Cell, nn.LSTMCell):
    """torch.nn.LSTMCell on Rondel's kernels."""

    def _mode(self) -> str:
        return "LSTM"

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> Any:
        return self._forward(super().forward, input, hx)


class GRUCell(_Cell, nn.GRUCell):
    """torch.nn.GRUCell on Rondel's kernels."""

    def _mode(self) -> str:
        return "GRU"

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Any:
        return self._forward(super().forward, input, hx)


class RNNCell(_Cell, nn.RNNCell):
    """torch.nn.RNNCell on Rondel's kernels."""

    def _mode(self) -> str | None:
        return {"tanh": "RNN_TANH", "relu": "RNN_RELU"}.get(self.nonlinearity)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Any:
        return self._forward(super().forward, input, hx)
