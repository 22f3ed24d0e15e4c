"""LSTM, GRU and RNN. A call that the kernels do not take, bad input included, goes to the stock forward."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from rondel._core import Error
from rondel.torch import _lengths
from rondel.torch._call import Call, Outputs, Spec
from rondel.torch._module import Accelerated, join_state, split_state
from rondel.torch._routing import reason_to_decline

Lengths = Tensor | Sequence[int] | None


class _Layer(Accelerated, nn.RNNBase):
    def _rondel_spec(self) -> Spec:
        dropout = float(self.dropout) if self.training and self.num_layers > 1 else 0.0
        return Spec(
            self.mode,
            self.input_size,
            self.hidden_size,
            self.num_layers,
            self.bias,
            dropout,
            bool(self.bidirectional),
            self.proj_size,
        )

    def _rondel_weights(self) -> list[Tensor]:
        # By name, as weight norm, parametrisations and functional_call all replace the attributes.
        return [getattr(self, name) for name in self._flat_weights_names]

    def _rondel_forward(self, stock: Any, input: Any, hx: Any, lengths: Lengths) -> Any:
        spec = self._rondel_spec()
        state = split_state(spec, hx)
        if state is None:
            if lengths is not None:
                raise Error(
                    f"{spec.mode}: hx is a {type(hx).__name__}, expected the state that the layer returns"
                )
            return stock(input, hx)
        if isinstance(input, PackedSequence):
            _lengths.refuse_with_packed(spec, lengths)
            return self._rondel_forward_packed(
                stock, input, hx, Call(spec, self._rondel_weights(), input.data, *state)
            )
        call = self._rondel_time_major(spec, input, *state)
        if call is None:
            return stock(input, hx)
        if lengths is not None:
            call = call._replace(lengths=_lengths.to_tensor(spec, lengths, call.x.shape[1]))
        if not reason_to_decline(call.differentiable()):
            outputs = self._rondel_run(_seeded(call))
        elif lengths is None:
            return stock(input, hx)
        else:
            outputs = _lengths.run_on_stock(stock, call)
        return self._rondel_as_given(input, outputs)

    def _rondel_forward_packed(self, stock: Any, input: PackedSequence, hx: Any, call: Call) -> Any:
        call = call._replace(batch_sizes=input.batch_sizes, sorted_indices=input.sorted_indices)
        if not _fits_packed(call):
            self.check_forward_args(input.data, hx, input.batch_sizes)  # stock LSTM would not
        is_half_sorted = (input.sorted_indices is None) != (input.unsorted_indices is None)
        if is_half_sorted or reason_to_decline(call.differentiable()):
            return stock(input, hx)
        y, h, c = self._rondel_run(_seeded(call))
        return PackedSequence(y, *input[1:]), join_state(h, c)

    def _rondel_time_major(self, spec: Spec, x: Any, h: Tensor | None, c: Tensor | None) -> Call | None:
        """None where the shapes are ones that the stock layer refuses."""
        if not isinstance(x, Tensor) or x.is_nested or x.dim() not in (2, 3):
            return None
        if x.dim() == 2:
            if any(state is not None and state.dim() != 2 for state in (h, c)):
                return None
            x, h, c = x.unsqueeze(1), _map(h, Tensor.unsqueeze), _map(c, Tensor.unsqueeze)
        elif self.batch_first:
            x = x.transpose(0, 1)
        if x.shape[0] == 0 or not _fits(spec, x, h, c, x.shape[1]):
            return None
        return Call(spec, self._rondel_weights(), x.contiguous(), h, c)

    def _rondel_as_given(self, input: Tensor, outputs: Outputs) -> Any:
        y, h, c = outputs
        if input.dim() == 2:
            return y.squeeze(1), join_state(h.squeeze(1), _map(c, Tensor.squeeze))
        # A transposed view, as the stock layer returns.
        return y.transpose(0, 1) if self.batch_first else y, join_state(h, c)


def _map(state: Tensor | None, change_batch_axis: Any) -> Tensor | None:
    return None if state is None else change_batch_axis(state, 1)


def _fits(spec: Spec, x: Tensor, h: Tensor | None, c: Tensor | None, batch: int) -> bool:
    h_shape, c_shape = spec.state_shapes(batch)
    return (
        x.shape[-1] == spec.input_size
        and (h is None or h.shape == h_shape)
        and (c is None or c.shape == c_shape)
    )


def _fits_packed(call: Call) -> bool:
    assert call.batch_sizes is not None
    if call.x.dim() != 2 or len(call.batch_sizes) == 0:
        return False
    # A compiler cannot read batch_sizes; the kernel checks it against the state.
    compiling = torch.compiler.is_compiling()
    batch = 0 if call.h is None else call.h.shape[1] if compiling else int(call.batch_sizes[0])
    return _fits(call.spec, call.x, call.h, call.c, batch)


def _seeded(call: Call) -> Call:
    """The seed comes from PyTorch's generator, so whatever replays that generator replays the masks."""
    return call._replace(seed=torch.randint(2**63 - 1, (), device="cpu")) if call.spec.dropout else call


class LSTM(_Layer, nn.LSTM):
    """torch.nn.LSTM on Rondel's kernels.

    `lengths` gives the steps of each row of a padded batch. Past them the input is not read and the output
    is zero, and the final state is that at each row's own end.
    """

    def forward(self, input: Any, hx: tuple[Tensor, Tensor] | None = None, lengths: Lengths = None) -> Any:
        return self._rondel_forward(super().forward, input, hx, lengths)


class GRU(_Layer, nn.GRU):
    """torch.nn.GRU on Rondel's kernels. `lengths` is as in LSTM."""

    def forward(self, input: Any, hx: Tensor | None = None, lengths: Lengths = None) -> Any:
        return self._rondel_forward(super().forward, input, hx, lengths)


class RNN(_Layer, nn.RNN):
    """torch.nn.RNN on Rondel's kernels. `lengths` is as in LSTM."""

    def forward(self, input: Any, hx: Tensor | None = None, lengths: Lengths = None) -> Any:
        return self._rondel_forward(super().forward, input, hx, lengths)
