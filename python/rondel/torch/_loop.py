"""A Call as a loop of PyTorch ops: slow, but differentiable any number of times, and traceable."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from rondel.torch._call import Call, Outputs, Spec


def _step(spec: Spec, a: Tensor, r: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """The next state, from the input and recurrent pre-activations."""
    if spec.mode == "LSTM":
        i, f, g, o = (a + r).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c
    if spec.mode == "GRU":
        (a_r, a_z, a_n), (r_r, r_z, r_n) = a.chunk(3, -1), r.chunk(3, -1)
        z = (a_z + r_z).sigmoid()
        return (1 - z) * (a_n + (a_r + r_r).sigmoid() * r_n).tanh() + z * h, c
    return (a + r).relu() if spec.mode == "RNN_RELU" else (a + r).tanh(), c


def _direction(
    spec: Spec, weights: Sequence[Tensor], x: Tensor, h: Tensor, c: Tensor, live: Tensor | None, reverse: bool
) -> tuple[Tensor, Tensor, Tensor]:
    bias_ih, bias_hh = (weights[2], weights[3]) if spec.bias else (None, None)
    inputs = functional.linear(x, weights[0], bias_ih).unbind()
    outputs = []
    for step in range(len(inputs) - 1, -1, -1) if reverse else range(len(inputs)):
        next_h, next_c = _step(spec, inputs[step], functional.linear(h, weights[1], bias_hh), h, c)
        if spec.proj_size:
            next_h = functional.linear(next_h, weights[-1])
        if live is None:
            h, c = next_h, next_c
        else:
            h, c = torch.where(live[step], next_h, h), torch.where(live[step], next_c, c)
        outputs.append(h)
    y = torch.stack(outputs[::-1] if reverse else outputs)
    return y if live is None else torch.where(live, y, 0), h, c


def _padded(call: Call, live: Tensor | None, masks: Sequence[Tensor] | None) -> Outputs:
    """`live` is [steps, batch, 1]."""
    spec = call.spec
    x = call.x if live is None else torch.where(live, call.x, 0)
    h_shape, c_shape = spec.state_shapes(x.shape[1])
    h = x.new_zeros(h_shape) if call.h is None else call.h
    c = x.new_zeros(c_shape) if call.c is None else call.c
    directions = 2 if spec.bidirectional else 1
    count = len(call.weights) // (spec.num_layers * directions)
    results = []
    for layer in range(spec.num_layers):
        if layer > 0 and spec.dropout:
            x = functional.dropout(x, spec.dropout) if masks is None else x * masks[layer - 1]
        for direction in range(directions):
            unit = layer * directions + direction
            weights = call.weights[unit * count : (unit + 1) * count]
            results.append(_direction(spec, weights, x, h[unit], c[unit], live, reverse=direction == 1))
        x = torch.cat([y for y, _, _ in results[-directions:]], -1)
    final_c = torch.stack([c for _, _, c in results]) if spec.mode == "LSTM" else None
    return x, torch.stack([h for _, h, _ in results]), final_c


def _index(state: Tensor | None, index: tuple[slice, Tensor] | int | None) -> Tensor | None:
    return None if state is None else state[index]


def _packed(call: Call, batch_sizes: Tensor, masks: Sequence[Tensor] | None) -> Outputs:
    sequences = torch.arange(int(batch_sizes[0]))
    live = sequences < batch_sizes[:, None]

    def pad(rows: Tensor) -> Tensor:
        return rows.new_zeros((*live.shape, rows.shape[-1])).index_put((live,), rows)

    order = sequences if call.sorted_indices is None else call.sorted_indices
    there, back = (slice(None), order), (slice(None), order.argsort())
    padded = Call(call.spec, call.weights, pad(call.x), _index(call.h, there), _index(call.c, there))
    y, h, c = _padded(padded, live[..., None], None if masks is None else [pad(mask) for mask in masks])
    return y[live], h[back], _index(c, back)


def run(call: Call, masks: Sequence[Tensor] | None = None) -> Outputs:
    """`masks` are the dropout factors between layers; without them, PyTorch draws its own."""
    if call.batch_sizes is not None:
        return _packed(call, call.batch_sizes, masks)
    if call.is_one_step():
        sequence = Call(call.spec, call.weights, call.x[None], _index(call.h, None), _index(call.c, None))
        y, h, c = _padded(sequence, None, None)
        return y[0], h[0], _index(c, 0)
    if call.lengths is None:
        return _padded(call, None, masks)
    steps = torch.arange(call.x.shape[0], device=call.x.device)
    return _padded(call, (steps[:, None] < call.lengths.to(steps.device))[..., None], masks)
