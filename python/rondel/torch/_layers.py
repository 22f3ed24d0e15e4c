"""The drop-in LSTM, GRU and RNN.

A call that the kernels cannot run, including one with bad input, goes to the stock forward. If it uses a
feature that the stock layer lacks, it goes to a loop of PyTorch ops instead.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from rondel._core import Error
from rondel.torch import _dispatch, _lengths, _loop, _steps
from rondel.torch._call import Call, Outputs, Spec
from rondel.torch._module import join_state, layer_spec, layer_weights, split_state
from rondel.torch._routing import is_compiling
from rondel.torch._variants import Variants, packed_alike, resets_for

Lengths = Tensor | Sequence[int] | None
_State = tuple[Tensor | None, Tensor | None]

# Taken now, since `accelerated` and `export` replace them in their classes for a time.
_LSTM, _GRU, _RNN = nn.LSTM.forward, nn.GRU.forward, nn.RNN.forward


class Layer(NamedTuple):
    """A layer as it is for one call. stock(input, hx) runs it on PyTorch's own code."""

    module: Any
    spec: Spec
    weights: list[Tensor]
    batch_first: bool
    stock: Callable[..., Any]


def run_layer(layer: Layer, input: Any, hx: Any, lengths: Lengths = None, resets: Any = None) -> Any:
    module, spec, weights, batch_first, stock = layer
    has_variants = resets is not None or spec.has_variants()
    state = split_state(spec, hx)
    if state is None:
        if lengths is not None or has_variants:
            raise Error(
                f"{spec.mode}: hx is a {type(hx).__name__}, expected the state that the layer returns"
            )
        return stock(input, hx)
    if lengths is None and resets is None and not spec.return_c_sequence:
        layout = _steps.BATCH_FIRST if batch_first else _steps.TIME_MAJOR
        if results := _steps.run(module, spec, weights, layout, input, *state):
            return results[0], join_state(results[1], results[2])
    if isinstance(input, PackedSequence):
        _lengths.refuse_with_packed(spec, lengths)
        call = _packed_call(layer, input, hx, state, resets)
    else:
        call = _time_major_call(layer, input, state, resets)
    if call is None:
        result = stock(input, hx)  # which raises PyTorch's own error for bad input
        if has_variants:
            raise Error(
                f"{spec.mode}: the variants need a dense tensor, or a PackedSequence with both its orders"
            )
        return result
    if lengths is not None:
        call = call._replace(lengths=_lengths.to_tensor(spec, lengths, call.x.shape[1]))
    if (outputs := _dispatch.run(module, call)) is None:
        if lengths is None and not has_variants:
            return stock(input, hx)
        outputs = _loop.run(call) if lengths is None else _lengths.run_on_pytorch(stock, call)
    return _as_given(input, batch_first, outputs)


def _packed_call(layer: Layer, input: PackedSequence, hx: Any, state: _State, resets: Any) -> Call | None:
    """The Call for a PackedSequence, or None if that has only one of its two index tensors."""
    spec = layer.spec
    call = Call(spec, layer.weights, input.data, *state, None, input.batch_sizes, input.sorted_indices)
    if not _fits_packed(call):
        layer.module.check_forward_args(input.data, hx, input.batch_sizes)  # the stock LSTM skips this check
    if (input.sorted_indices is None) != (input.unsorted_indices is None):
        return None
    if resets is None:
        return call
    if isinstance(resets, PackedSequence):
        resets = packed_alike(spec, resets, input)
    return call._replace(resets=resets_for(spec, resets, call.x))


def _time_major_call(layer: Layer, x: Any, state: _State, resets: Any) -> Call | None:
    """The Call for a padded or unbatched x, or None for shapes that the stock layer would refuse."""
    if not isinstance(x, Tensor) or x.is_nested or x.dim() not in (2, 3):
        return None
    h, c = state
    mask = None if resets is None else resets_for(layer.spec, resets, x)
    if x.dim() == 2:
        if any(part is not None and part.dim() != 2 for part in state):
            return None
        x, h, c, mask = (
            x.unsqueeze(1),
            _map(h, Tensor.unsqueeze),
            _map(c, Tensor.unsqueeze),
            _map(mask, Tensor.unsqueeze),
        )
    elif layer.batch_first:
        x, mask = x.transpose(0, 1), None if mask is None else mask.transpose(0, 1)
    if x.shape[0] == 0 or not _fits(layer.spec, x, h, c, x.shape[1]):
        return None
    return Call(layer.spec, layer.weights, x.contiguous(), h, c, resets=mask)


def _as_given(input: Any, batch_first: bool, outputs: Outputs) -> Any:
    """Converts time-major outputs back to the input's layout: packed, unbatched or batch-first."""
    y, h, c, c_sequence = outputs
    is_packed = isinstance(input, PackedSequence)

    def as_input(sequence: Tensor) -> Any:
        if is_packed:
            return PackedSequence(sequence, *input[1:])
        if input.dim() == 2:
            return sequence.squeeze(1)
        return sequence.transpose(0, 1) if batch_first else sequence  # a view, as the stock layer's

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
    compiling = is_compiling()
    batch = 0 if call.h is None else call.h.shape[1] if compiling else int(call.batch_sizes[0])
    return _fits(call.spec, call.x, call.h, call.c, batch)


def _layer(module: nn.RNNBase, stock: Callable[..., Any], return_c_sequence: bool = False) -> Layer:
    spec = layer_spec(module)
    if return_c_sequence:
        spec = spec._replace(return_c_sequence=True)
    return Layer(module, spec, layer_weights(module), module.batch_first, functools.partial(stock, module))


class LSTM(Variants, nn.LSTM):
    """A drop-in subclass of torch.nn.LSTM that runs on Rondel's kernels.

    It takes two more keyword arguments. `layer_norm=True` normalises the gates' pre-activations and the
    cell's output. `recurrent_dropout=p` applies dropout to h where it enters the recurrent matmul, with one
    mask for all the steps of a sequence.

    `forward` also takes `lengths`, `resets` and `return_c_sequence`.
    """

    _rondel_stock = nn.LSTM

    def forward(
        self,
        input: Any,
        hx: tuple[Tensor, Tensor] | None = None,
        lengths: Lengths = None,
        resets: Any = None,
        *,
        return_c_sequence: bool = False,
    ) -> Any:
        """Runs the layer over a sequence, and returns `(output, (h, c))` as torch.nn.LSTM does.

        `lengths` gives the steps of each sequence in a padded batch. Past them the input is not read and the
        output is zero, and the final state is taken at each sequence's own end.

        `resets`, shaped as the input without its feature axis, marks the steps that start an episode. The
        state is zeroed before each of them.

        With `return_c_sequence`, a third result holds the last layer's c after each step.
        """
        return run_layer(_layer(self, _LSTM, return_c_sequence), input, hx, lengths, resets)


class GRU(Variants, nn.GRU):
    """A drop-in subclass of torch.nn.GRU that runs on Rondel's kernels.

    It also takes the keyword arguments `layer_norm` and `recurrent_dropout`, which `LSTM` describes.
    """

    _rondel_stock = nn.GRU

    def forward(
        self, input: Any, hx: Tensor | None = None, lengths: Lengths = None, resets: Any = None
    ) -> Any:
        """Returns `(output, h)` as torch.nn.GRU does. `lengths` and `resets` are as in `LSTM.forward`."""
        return run_layer(_layer(self, _GRU), input, hx, lengths, resets)


class RNN(Variants, nn.RNN):
    """A drop-in subclass of torch.nn.RNN that runs on Rondel's kernels.

    It also takes the keyword arguments `layer_norm` and `recurrent_dropout`, which `LSTM` describes.
    """

    _rondel_stock = nn.RNN

    def forward(
        self, input: Any, hx: Tensor | None = None, lengths: Lengths = None, resets: Any = None
    ) -> Any:
        """Returns `(output, h)` as torch.nn.RNN does. `lengths` and `resets` are as in `LSTM.forward`."""
        return run_layer(_layer(self, _RNN), input, hx, lengths, resets)
