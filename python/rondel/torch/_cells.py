"""LSTMCell, GRUCell and RNNCell: one step of one layer, with the bits that the layer gives."""

from typing import Any

from torch import Tensor, nn

from rondel.torch._call import Call, Spec
from rondel.torch._module import Accelerated, join_state, split_state
from rondel.torch._routing import reason_to_decline


class _Cell(Accelerated, nn.RNNCellBase):
    def _rondel_mode(self) -> str | None:
        raise NotImplementedError

    def _rondel_spec(self) -> Spec:
        """Its mode is empty for a cell that has been altered into something that no layer is."""
        has_bias = self.bias_ih is not None
        is_usual = has_bias == (self.bias_hh is not None) and self.input_size > 0 and self.hidden_size > 0
        mode = self._rondel_mode() if is_usual else None
        return Spec(mode or "", self.input_size, self.hidden_size, 1, has_bias, 0.0, False, 0)

    def _rondel_weights(self) -> list[Tensor]:
        return [w for w in (self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh) if w is not None]

    def _rondel_forward(self, stock: Any, x: Any, hx: Any) -> Any:
        spec, weights = self._rondel_spec(), self._rondel_weights()
        state = split_state(spec, hx)
        if not spec.mode or state is None or x is None or reason_to_decline([x, *state, *weights]):
            return stock(x, hx)
        if x.dim() not in (1, 2) or x.shape[-1] != spec.input_size:
            return stock(x, hx)
        state_shape = (*x.shape[:-1], spec.hidden_size)
        if any(part is not None and part.shape != state_shape for part in state):
            return stock(x, hx)
        if x.dim() == 2:
            return join_state(*self._rondel_run(Call(spec, weights, x, *state))[1:3])
        _, h, c, _ = self._rondel_run(
            Call(spec, weights, x[None], *[None if part is None else part[None] for part in state])
        )
        return join_state(h[0], None if c is None else c[0])


class LSTMCell(_Cell, nn.LSTMCell):
    """torch.nn.LSTMCell on Rondel's kernels."""

    def _rondel_mode(self) -> str:
        return "LSTM"

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> Any:
        return self._rondel_forward(super().forward, input, hx)


class GRUCell(_Cell, nn.GRUCell):
    """torch.nn.GRUCell on Rondel's kernels."""

    def _rondel_mode(self) -> str:
        return "GRU"

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Any:
        return self._rondel_forward(super().forward, input, hx)


class RNNCell(_Cell, nn.RNNCell):
    """torch.nn.RNNCell on Rondel's kernels."""

    def _rondel_mode(self) -> str | None:
        return {"tanh": "RNN_TANH", "relu": "RNN_RELU"}.get(self.nonlinearity)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Any:
        return self._rondel_forward(super().forward, input, hx)
