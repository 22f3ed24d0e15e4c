"""LSTM, GRU and RNN. A call that the kernels do not take, bad input included, goes to the stock forward,
or to a loop of PyTorch ops if it asks for what the stock layer cannot do."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from rondel._core import Error
from rondel.torch import _lengths, _loop
from rondel.torch._call import Call, Outputs, Spec
from rondel.torch._module import join_state, split_state
from rondel.torch._routing import reason_to_decline
from rondel.torch._variants import Variants, packed_alike, resets_for

Lengths = Tensor | Sequence[int] | None


class _Layer(Variants):
    def _rondel_forward(
        self, stock: Any, input: Any, hx: Any, lengths: Lengths, resets: Any, return_c_sequence: bool = False
    ) -> Any:
        spec = self._rondel_spec()
        if return_c_sequence:
            spec = spec._replace(return_c_sequence=True)
        has_variants = resets is not None or spec.has_variants()
        state = split_state(spec, hx)
        if state is None:
            if lengths is not None or has_variants:
                raise Error(
                    f"{spec.mode}: hx is a {type(hx).__name__}, expected the state that the layer returns"
                )
            return stock(input, hx)
        if isinstance(input, PackedSequence):
            _lengths.refuse_with_packed(spec, lengths)
            call = self._rondel_packed_call(spec, input, hx, state, resets)
        else:
            call = self._rondel_time_major(spec, input, state, resets)
        if call is None:
            result = stock(input, hx)  # which raises PyTorch's own error for bad input
            if has_variants:
                raise Error(
                    f"{spec.mode}: the variants need a dense tensor, or a PackedSequence with both its orders"
                )
            return result
        if lengths is not None:
            call = call._replace(lengths=_lengths.to_tensor(spec, lengths, call.x.shape[1]))
        if not reason_to_decline(call.differentiable(), has_variants):
            outputs = self._rondel_run(_seeded(call))
        elif lengths is not None:
            outputs = _lengths.run_on_pytorch(stock, call)
        elif has_variants:
            outputs = _loop.run(call)
        else:
            return stock(input, hx)
        return self._rondel_as_given(input, outputs)

    def _rondel_packed_call(
        self,
        spec: Spec,
        input: PackedSequence,
        hx: Any,
        state: tuple[Tensor | None, Tensor | None],
        resets: Any,
    ) -> Call | None:
        call = Call(
            spec, self._rondel_weights(), input.data, *state, None, input.batch_sizes, input.sorted_indices
        )
        if not _fits_packed(call):
            self.check_forward_args(input.data, hx, input.batch_sizes)  # stock LSTM would not
        if (input.sorted_indices is None) != (input.unsorted_indices is None):
            return None
        if resets is None:
            return call
        if isinstance(resets, PackedSequence):
            resets = packed_alike(spec, resets, input)
        return call._replace(resets=resets_for(spec, resets, call.x))

    def _rondel_time_major(
        self, spec: Spec, x: Any, state: tuple[Tensor | None, Tensor | None], resets: Any
    ) -> Call | None:
        """None where the shapes are ones that the stock layer refuses."""
        if not isinstance(x, Tensor) or x.is_nested or x.dim() not in (2, 3):
            return None
        h, c = state
        mask = None if resets is None else resets_for(spec, resets, x)
        if x.dim() == 2:
            if any(part is not None and part.dim() != 2 for part in state):
                return None
            x, h, c, mask = (
                x.unsqueeze(1),
                _map(h, Tensor.unsqueeze),
                _map(c, Tensor.unsqueeze),
                _map(mask, Tensor.unsqueeze),
            )
        elif self.batch_first:
            x, mask = x.transpose(0, 1), None if mask is None else mask.transpose(0, 1)
        if x.shape[0] == 0 or not _fits(spec, x, h, c, x.shape[1]):
            return None
        return Call(spec, self._rondel_weights(), x.contiguous(), h, c, resets=mask)

    def _rondel_as_given(self, input: Any, outputs: Outputs) -> Any:
        y, h, c, c_sequence = outputs
        is_packed = isinstance(input, PackedSequence)

        def as_input(sequence: Tensor) -> Any:
            if is_packed:
                return PackedSequence(sequence, *input[1:])
            if input.dim() == 2:
                return sequence.squeeze(1)
            return sequence.transpose(0, 1) if self.batch_first else sequence  # a view, as the stock layer's

        if not is_packed and input.dim() == 2:
            h, c = h.squeeze(1), _map(c, Tensor.squeeze)
        result = as_input(y), join_state(h, c)
        return result if c_sequence is None else (*result, as_input(c_sequence))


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
    draws = call.spec.dropout or call.spec.recurrent_dropout
    return call._replace(seed=torch.randint(2**63 - 1, (), device="cpu")) if draws else call


class LSTM(_Layer, nn.LSTM):
    """torch.nn.LSTM on Rondel's kernels, with `layer_norm=` and `recurrent_dropout=` beside its arguments.

    `lengths` gives the steps of each row of a padded batch. Past them the input is not read and the output
    is zero, and the final state is that at each row's own end.

    `resets`, shaped as the input without its features, marks the steps that start an episode. The state is
    zeroed before each of them.

    With `return_c_sequence`, a third result holds the last layer's c after each step.
    """

    def forward(
        self,
        input: Any,
        hx: tuple[Tensor, Tensor] | None = None,
        lengths: Lengths = None,
        resets: Any = None,
        *,
        return_c_sequence: bool = False,
    ) -> Any:
        return self._rondel_forward(super().forward, input, hx, lengths, resets, return_c_sequence)


class GRU(_Layer, nn.GRU):
    """torch.nn.GRU on Rondel's kernels, with the arguments that LSTM adds."""

    def forward(
        self, input: Any, hx: Tensor | None = None, lengths: Lengths = None, resets: Any = None
    ) -> Any:
        return self._rondel_forward(super().forward, input, hx, lengths, resets)


class RNN(_Layer, nn.RNN):
    """torch.nn.RNN on Rondel's kernels, with the arguments that LSTM adds."""

    def forward(
        self, input: Any, hx: Tensor | None = None, lengths: Lengths = None, resets: Any = None
    ) -> Any:
        return self._rondel_forward(super().forward, input, hx, lengths, resets)
