"""Cells that people write themselves, each as one step: (ops, parameters, state, inputs) -> (state, output).

`ops` is `torch` or `jax.numpy`, with the three functions that they spell differently, so every engine runs
the same equations. Inputs come already projected wherever a careful user would take that product out of the
loop.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

Array = Any
Arrays = tuple[Array, ...]
Step = tuple[Arrays, Array]
Names = SimpleNamespace


def parts(x: Array, count: int) -> list[Array]:
    width = x.shape[-1] // count
    return [x[..., k * width : (k + 1) * width] for k in range(count)]


def layer_norm(ops: Names, x: Array) -> Array:
    centred = x - x.mean(-1)[..., None]
    return centred / ops.sqrt((centred * centred).mean(-1)[..., None] + 1e-5)


def lstm(ops: Names, p: Names, state: Arrays, inputs: Arrays) -> Step:
    h, c = state
    i, f, g, o = parts(inputs[0] + h @ p.u, 4)
    c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
    h = ops.sigmoid(o) * ops.tanh(c)
    return (h, c), h


def light_gru(ops: Names, p: Names, state: Arrays, inputs: Arrays) -> Step:
    """Ravanelli et al. 2018, with the layer norm of its stabilised form."""
    (h,) = state
    candidate, z = parts(inputs[0] + layer_norm(ops, h @ p.u), 2)
    z = ops.sigmoid(z)
    h = z * h + (1 - z) * ops.tanh(candidate)
    return (h,), h


def closed_form(ops: Names, p: Names, state: Arrays, inputs: Arrays) -> Step:
    """CfC (Hasani et al. 2022): a backbone, four heads, and the time since the last sample."""
    (h,), (x, elapsed) = state, inputs
    u = 1.7159 * ops.tanh(0.666 * (ops.concatenate([x, h], -1) @ p.backbone + p.bias))
    gate = ops.sigmoid((u @ p.rate) * elapsed + u @ p.offset)
    h = ops.tanh(u @ p.first) * (1 - gate) + gate * ops.tanh(u @ p.second)
    return (h,), h


def liquid(ops: Names, p: Names, state: Arrays, inputs: Arrays) -> Step:
    """LTC (Hasani et al. 2021): six solver steps, each with a sigmoid for every synapse."""
    (v,), (drive, load) = state, inputs
    weight, leak, capacity = p.weight * p.weight, 1 + p.leak * p.leak, 6 + p.capacity * p.capacity
    for _ in range(6):
        synapses = weight * ops.sigmoid(p.slope * (v[:, :, None] - p.midpoint))
        current = capacity * v + leak * p.rest + (synapses * p.reversal).sum(1) + drive
        v = current / (capacity + leak + synapses.sum(1) + load * load)
    return (v,), v


def scalar_lstm(ops: Names, p: Names, state: Arrays, inputs: Arrays) -> Step:
    """sLSTM (Beck et al. 2024): exponential gates, four states, and one recurrent matrix for each head."""
    h, c, n, m = state
    i, f, z, o = parts(inputs[0] + ops.einsum("bhi,hio->bho", h, p.u), 4)
    kept = m + ops.log_sigmoid(f)
    m = ops.maximum(i, kept)
    i, f = ops.exp(i - m), ops.exp(kept - m)
    c, n = f * c + i * ops.tanh(z), f * n + i
    h = ops.sigmoid(o) * c / n
    return (h, c, n, m), h


def world_model(ops: Names, p: Names, state: Arrays, inputs: Arrays) -> Step:
    """The GRU of Dreamer (Hafner et al. 2023), normalised after one product of state and input."""
    (h,) = state
    reset, candidate, update = parts(
        layer_norm(ops, ops.concatenate([h, inputs[0]], -1) @ p.w) * p.gain + p.bias, 3
    )
    update = ops.sigmoid(update - 1)
    h = update * ops.tanh(ops.sigmoid(reset) * candidate) + (1 - update) * h
    return (h,), h


def spiking(ops: Names, p: Names, state: Arrays, inputs: Arrays) -> Step:
    """Leaky integrate-and-fire: a step function forward, and a sigmoid's slope backward."""
    potential, spikes = state
    potential = ops.sigmoid(p.decay + 2) * potential + inputs[0] - ops.stop_gradient(spikes)
    soft = ops.sigmoid(4 * (potential - 1))
    spikes = ops.where(potential > 1, 1.0, 0.0) + (soft - ops.stop_gradient(soft))
    return (potential, spikes), spikes


def catchment(ops: Names, p: Names, state: Arrays, inputs: Arrays) -> Step:
    """A rainfall-runoff model after HBV: four stores, thresholds and a power law, with no matrix product."""
    (snow, soil, upper, lower), (weather, warmth) = state, inputs
    rain, frozen = weather * weather, ops.sigmoid(4 * (p.threshold - warmth))
    snow = snow + rain * frozen
    melt = ops.minimum(ops.exp(p.melt) * ops.clip(warmth - p.threshold, 0, None), snow)
    water, capacity = rain * (1 - frozen) + melt, 20 + p.capacity
    recharge = water * ops.clip(soil / capacity, 1e-3, 1) ** (1 + ops.exp(p.shape))
    soil = soil + water - recharge
    soil = soil - soil * 0.1 * ops.sigmoid(warmth + p.evaporation)
    percolation = ops.minimum(upper + recharge, ops.sigmoid(p.percolation))
    upper, lower = upper + recharge - percolation, lower + percolation
    quick, slow = 0.5 * ops.sigmoid(p.quick) * upper, 0.1 * ops.sigmoid(p.slow) * lower
    return (snow - melt, soil, upper - quick, lower - slow), (quick + slow).mean(-1)


def resonator(ops: Names, p: Names, state: Arrays, inputs: Arrays) -> Step:
    """A two-pole filter whose poles move with every sample, as in differentiable audio effects."""
    (last, before), (x, sweep) = state, inputs
    radius = 0.9 * ops.sigmoid(p.radius)
    y = x + 2 * radius * ops.tanh(sweep) * last - radius * radius * before
    return (y, last), y


def selective(ops: Names, p: Names, state: Arrays, inputs: Arrays) -> Step:
    """The scan of Mamba (Gu and Dao 2023): a state of [batch, channels, 16]."""
    (h,), (x, rate, into, out_of) = state, inputs
    rate = -ops.log_sigmoid(rate)
    h = ops.exp(-rate[..., None] * ops.exp(p.decay)) * h + (rate * x)[..., None] * into[:, None]
    return (h,), (h * out_of[:, None]).sum(-1) + p.skip * x


def minimal_gru(ops: Names, p: Names, state: Arrays, inputs: Arrays) -> Step:
    """minGRU (Feng et al. 2024): the gates do not see the state."""
    (h,), (z, candidate) = state, inputs
    z = ops.sigmoid(z + p.bias)
    h = (1 - z) * h + z * candidate
    return (h,), h


class Cell(NamedTuple):
    """A step, the number of steps, and the shapes of its parameters, its state and one input frame."""

    step: Callable[[Names, Names, Arrays, Arrays], Step]
    steps: int
    parameters: dict[str, list[int]]
    state: list[list[int]]
    inputs: list[list[int]]


CELLS = {
    "lstm": Cell(lstm, 100, {"u": [128, 512]}, [[32, 128]] * 2, [[32, 512]]),
    "light-gru": Cell(light_gru, 200, {"u": [256, 512]}, [[8, 256]], [[8, 512]]),
    "cfc": Cell(
        closed_form,
        100,
        {
            "backbone": [48, 128],
            "bias": [128],
            "rate": [128, 32],
            "offset": [128, 32],
            "first": [128, 32],
            "second": [128, 32],
        },
        [[32, 32]],
        [[32, 16], [32, 1]],
    ),
    "ltc": Cell(
        liquid,
        48,
        {
            "weight": [32, 32],
            "slope": [32, 32],
            "midpoint": [32, 32],
            "reversal": [32, 32],
            "leak": [32],
            "capacity": [32],
            "rest": [32],
        },
        [[16, 32]],
        [[16, 32]] * 2,
    ),
    "slstm": Cell(scalar_lstm, 128, {"u": [4, 32, 128]}, [[16, 4, 32]] * 4, [[16, 4, 128]]),
    "dreamer": Cell(
        world_model, 64, {"w": [512, 768], "gain": [768], "bias": [768]}, [[16, 256]], [[16, 256]]
    ),
    "spiking": Cell(spiking, 100, {"decay": [512]}, [[32, 512]] * 2, [[32, 512]]),
    "catchment": Cell(
        catchment,
        365,
        {
            name: [100, 16]
            for name in [
                "threshold",
                "melt",
                "capacity",
                "shape",
                "evaporation",
                "percolation",
                "quick",
                "slow",
            ]
        },
        [[100, 16]] * 4,
        [[100, 1]] * 2,
    ),
    "resonator": Cell(resonator, 4800, {"radius": [8]}, [[8]] * 2, [[8]] * 2),
    "mamba": Cell(
        selective,
        256,
        {"decay": [256, 16], "skip": [256]},
        [[4, 256, 16]],
        [[4, 256], [4, 256], [4, 16], [4, 16]],
    ),
    "mingru": Cell(minimal_gru, 256, {"bias": [256]}, [[16, 256]], [[16, 256]] * 2),
}
