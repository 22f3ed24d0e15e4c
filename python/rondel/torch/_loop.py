"""A Call as a loop of PyTorch ops: slow, but differentiable any number of times, and traceable."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rondel.torch._call import Call, Masks, Outputs, Spec


class _Weights(NamedTuple):
    ih: Tensor
    hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None
    hr: Tensor | None
    gain_ih: Tensor | None
    gain_hh: Tensor | None
    gain_c: Tensor | None
    shift_c: Tensor | None


def _next_weights(spec: Spec, weights: Iterator[Tensor]) -> _Weights:
    norms_c = spec.layer_norm and spec.has_c()
    optional = (
        spec.bias,
        spec.bias,
        spec.proj_size > 0,
        spec.layer_norm,
        spec.layer_norm,
        norms_c,
        norms_c and spec.bias,
    )
    return _Weights(
        next(weights), next(weights), *[next(weights) if present else None for present in optional]
    )


def _norm(x: Tensor, gain: Tensor | None, bias: Tensor | None) -> Tensor:
    return x if gain is None else functional.layer_norm(x, x.shape[-1:], gain, bias)


def _linear(x: Tensor, weight: Tensor, gain: Tensor | None, bias: Tensor | None) -> Tensor:
    return _norm(functional.linear(x, weight, bias if gain is None else None), gain, bias)


def _step(spec: Spec, weights: _Weights, a: Tensor, r: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """The next state, from the input and recurrent pre-activations."""
    if spec.mode == "LSTM":
        i, f, g, o = (a + r).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * _norm(c, weights.gain_c, weights.shift_c).tanh()
        return h if weights.hr is None else functional.linear(h, weights.hr), c
    if spec.mode == "GRU":
        (a_r, a_z, a_n), (r_r, r_z, r_n) = a.chunk(3, -1), r.chunk(3, -1)
        z = (a_z + r_z).sigmoid()
        return (1 - z) * (a_n + (a_r + r_r).sigmoid() * r_n).tanh() + z * h, c
    if spec.mode == "RNN_RELU":
        return (a + r).relu(), c
    if spec.mode == "RNN_TANH":
        return (a + r).tanh(), c
    raise NotImplementedError(f"the mode {spec.mode} has no form in PyTorch ops")


def _direction(
    call: Call,
    weights: _Weights,
    x: Tensor,
    h: Tensor,
    c: Tensor,
    h_mask: Tensor | None,
    live: Tensor | None,
    reverse: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Runs one direction of one layer. Returns y, the final h and c, and c at each step if requested."""
    inputs = _linear(x, weights.ih, weights.gain_ih, weights.bias_ih).unbind()
    states = []
    for step in range(len(inputs) - 1, -1, -1) if reverse else range(len(inputs)):
        boundary = step + 1 if reverse else step
        if call.resets is not None and boundary < len(inputs):
            h, c = torch.where(call.resets[boundary], 0, h), torch.where(call.resets[boundary], 0, c)
        r = _linear(h if h_mask is None else h * h_mask, weights.hh, weights.gain_hh, weights.bias_hh)
        next_h, next_c = _step(call.spec, weights, inputs[step], r, h, c)
        if live is None:
            h, c = next_h, next_c
        else:
            h, c = torch.where(live[step], next_h, h), torch.where(live[step], next_c, c)
        states.append((h, c))

    def sequence(part: int) -> Tensor:
        stacked = torch.stack([state[part] for state in (states[::-1] if reverse else states)])
        return stacked if live is None else torch.where(live, stacked, 0)

    return sequence(0), h, c, sequence(1) if call.spec.return_c_sequence else None


def _padded(call: Call, live: Tensor | None, masks: Masks | None) -> Outputs:
    """Runs a padded batch. `live`, [steps, batch, 1], is false in the padding; None means no padding."""
    spec = call.spec
    x = call.x if live is None else torch.where(live, call.x, 0)
    if call.resets is not None:
        call = call._replace(resets=call.resets[..., None] if live is None else call.resets[..., None] & live)
    h_shape, c_shape = spec.state_shapes(x.shape[1])
    h = x.new_zeros(h_shape) if call.h is None else call.h
    c = x.new_zeros(c_shape) if call.c is None else call.c
    h_masks = None if masks is None else masks.recurrent
    if masks is None and spec.recurrent_dropout:
        h_masks = functional.dropout(torch.ones_like(h), spec.recurrent_dropout)
    weights, directions = iter(call.weights), spec.directions()
    results = []
    for layer in range(spec.num_layers):
        if layer > 0 and spec.dropout:
            x = functional.dropout(x, spec.dropout) if masks is None else x * masks.between_layers[layer - 1]
        for unit in range(layer * directions, (layer + 1) * directions):
            own = _next_weights(spec, weights)
            results.append(
                _direction(
                    call, own, x, h[unit], c[unit], _index(h_masks, unit), live, unit % directions == 1
                )
            )
        x = torch.cat([result[0] for result in results[-directions:]], -1)
    c_sequences = [result[3] for result in results[-directions:] if result[3] is not None]
    return (
        x,
        torch.stack([result[1] for result in results]),
        torch.stack([result[2] for result in results]) if spec.has_c() else None,
        torch.cat(c_sequences, -1) if c_sequences else None,
    )


def _index(state: Tensor | None, index: tuple[slice, Tensor] | Tensor | int | None) -> Tensor | None:
    return None if state is None else state[index]


def _packed(call: Call, batch_sizes: Tensor, masks: Masks | None) -> Outputs:
    """Runs a packed batch by padding it, and packs the outputs again."""
    sequences = torch.arange(int(batch_sizes[0]), device=call.x.device)
    live = sequences < batch_sizes[:, None].to(sequences.device)

    def pad(rows: Tensor) -> Tensor:
        return rows.new_zeros((*live.shape, *rows.shape[1:])).index_put((live,), rows)

    order = sequences if call.sorted_indices is None else call.sorted_indices
    there, back = (slice(None), order), (slice(None), order.argsort())
    resets = None if call.resets is None else pad(call.resets)
    padded = Call(
        call.spec, call.weights, pad(call.x), _index(call.h, there), _index(call.c, there), resets=resets
    )
    if masks is not None:
        masks = Masks([pad(mask) for mask in masks.between_layers], _index(masks.recurrent, there))
    y, h, c, c_sequence = _padded(padded, live[..., None], masks)
    return y[live], h[back], _index(c, back), _index(c_sequence, live)


def run(call: Call, masks: Masks | None = None) -> Outputs:
    """Runs the call with the given dropout masks. Without `masks`, PyTorch samples its own."""
    if call.batch_sizes is not None:
        return _packed(call, call.batch_sizes, masks)
    if call.is_one_step():
        sequence = Call(call.spec, call.weights, call.x[None], _index(call.h, None), _index(call.c, None))
        y, h, c, _ = _padded(sequence, None, None)
        return y[0], h[0], _index(c, 0), None
    if call.lengths is None:
        return _padded(call, None, masks)
    steps = torch.arange(call.x.shape[0], device=call.x.device)
    return _padded(call, (steps[:, None] < call.lengths.to(steps.device))[..., None], masks)
