"""The ops that a scan's step may use beyond those of `export`, whose tracer decomposes more for itself.

Some converters of `export` are replaced here by ones whose gradient also agrees with PyTorch's at a tie.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rondel._core import Term
from rondel.torch._aten import CONVERTERS, Converter, Step, refuse_if

_aten = torch.ops.aten


def _transpose(step: Step, x: Term, first: int = 0, second: int = -1) -> Term:
    order = list(range(step.example().dim()))
    if not order:
        return x
    order[first], order[second] = order[second], order[first]
    return step.Transpose(x, perm=order)


def _clamp(step: Step, x: Term, min: Any = None, max: Any = None) -> Term:
    x, bounds = step.cast(x), [step.cast(min), step.cast(max)]
    if not any(isinstance(step.example(k), Tensor) for k in range(1, len(step.node.args))):
        return step.Clip(x, *bounds)
    for is_beyond, bound in zip((step.Less, step.Greater), bounds, strict=True):
        x = x if bound is None else step.Where(is_beyond(x, bound), bound, x)
    return x


def _hardtanh(step: Step, x: Term, least: float = -1, most: float = 1) -> Term:
    low, high = step.cast(least), step.cast(most)
    return step.Where(step.LessOrEqual(x, low), low, step.Where(step.GreaterOrEqual(x, high), high, x))


def _filled(number: float | None, sizes_at: int | None) -> Converter:
    """For an op that fills a new tensor. Its last argument is the number, unless `number` is given."""

    def convert(step: Step, *args: Any, **_: Any) -> Term:
        shape = step.Shape(args[0]) if sizes_at is None else step.sizes(args[sizes_at])
        return step.Expand(step.cast(args[-1] if number is None else number), shape)

    return convert


def _stack(step: Step, parts: Sequence[Term], axis: int = 0) -> Term:
    return step.Concat(*(step.Unsqueeze(step.cast(part), [axis]) for part in parts), axis=axis)


def _embedding(
    step: Step, table: Term, ids: Term, padding: int = -1, by_frequency: bool = False, *_: Any
) -> Term:
    refuse_if(by_frequency, "scale_grad_by_freq")
    rows: Term = CONVERTERS["embedding"](step, table, ids)
    if padding < 0:
        return rows
    is_padding = step.Equal(step.Unsqueeze(ids, [-1]), step.cast(padding, step.example(1).dtype))
    return step.Where(is_padding, step.graph.add("rondel.Detach", [rows])[0], rows)


def _one_of(op: str) -> Converter:
    return lambda step, x: getattr(step, op)(step.cast(x))


STEP_CONVERTERS: dict[Any, Converter] = {
    **CONVERTERS,
    **{op.lower(): _one_of(op) for op in "Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Tan".split()},
    **dict.fromkeys(["zeros_like", "empty_like", "zero"], _filled(0, None)),
    **dict.fromkeys(["new_zeros", "new_empty"], _filled(0, 1)),
    **dict.fromkeys(["mv", "dot"], CONVERTERS["mm"]),
    "zeros": _filled(0, 0),
    "ones": _filled(1, 0),
    "ones_like": _filled(1, None),
    "new_ones": _filled(1, 1),
    "new_full": _filled(None, 1),
    "fill": _filled(None, None),
    "detach": lambda step, x: step.graph.add("rondel.Detach", [x])[0],
    "embedding": _embedding,
    "lift_fresh": CONVERTERS["alias"],
    "t": _transpose,
    "transpose": _transpose,
    "stack": _stack,
    "rsub": lambda step, a, b, alpha=1: step.cast(b) - (step.cast(a) if alpha == 1 else step.cast(a) * alpha),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda step, x, most: _clamp(step, x, None, most),
    "hardtanh": _hardtanh,
    "masked_fill": lambda step, x, mask, value: step.Where(mask, step.cast(value), x),
    "hardsigmoid": lambda step, x: step.HardSigmoid(x, alpha=1 / 6),
    "silu": lambda step, x: x * step.Sigmoid(x),
    "log_sigmoid_forward": lambda step, x: [-step.Softplus(-x)],
    "_prelu_kernel": lambda step, x, slope: step.PRelu(x, slope),
    "logsumexp": lambda step, x, axes, keepdim=False: step.ReduceLogSumExp(
        step.cast(x), axes, keepdims=keepdim
    ),
    "cumsum": lambda step, x, axis, **_: step.CumSum(step.cast(x), axis),
    "native_layer_norm": lambda step, *args: [CONVERTERS["layer_norm"](step, *args)],
    "rnn_forward": lambda step, _records, *args: CONVERTERS["rnn"](step, *args),
}


def _pieces(x: Tensor, size: int, axis: int = 0) -> list[Tensor]:
    return [_aten.slice(x, axis, start, start + size) for start in range(0, max(x.shape[axis], 1), size)]


def _select(x: Tensor, axis: int, index: int) -> Tensor:
    piece: Tensor = _aten.slice(x, axis, index, None if index == -1 else index + 1)
    return piece.squeeze(axis)


def _extreme(position: Callable[..., Tensor]) -> Callable[..., Any]:
    def rewrite(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
        index = position(x, dim, True)
        return (
            (x.gather(dim, index), index)
            if keepdim
            else (x.gather(dim, index).squeeze(dim), index.squeeze(dim))
        )

    return rewrite


def with_gradient_of(value: Tensor, source: Tensor) -> Tensor:
    """What a change in place under no_grad leaves: the new values, with the old ones' gradient."""
    zero = source - source.detach()
    return value + torch.where(zero == 0, zero, 0)  # it is NaN for an infinity


def _root(variance: Tensor) -> Tensor:
    """The square root with a gradient of 0 at 0, as in torch.std."""
    is_zero = variance == 0
    return variance.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)


def _sinc(x: Tensor) -> Tensor:
    angle = x.masked_fill(x == 0, 1) * torch.pi
    return (angle.sin() / angle).masked_fill(x == 0, 1)


def _xlogy(x: Tensor, y: Tensor) -> Tensor:
    return x * y.masked_fill((x == 0) & ((y <= 0) | (y == torch.inf)), 1).log()


def _diagonal(x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    x = x.movedim((first, second), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    stride = x.shape[-1] + 1
    return x.flatten(-2)[..., : min(x.shape[-2:]) * stride : stride]


def _unfold(x: Tensor, axis: int, size: int, stride: int) -> Tensor:
    span = x.shape[axis] - size + 1
    return torch.stack([_aten.slice(x, axis, k, k + span, stride) for k in range(size)], -1)


def _onednn_lstm(x: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor, *rest: Any) -> Any:
    """One direction of one layer of nn.LSTM, as PyTorch runs it on a CPU."""
    h, c, reverse, _sizes, _mode, _hidden, _layers, has_bias, *_ = rest
    ys, order = [], -1 if reverse else 1
    for frame in x.unbind()[::order]:
        h, c = torch.lstm_cell(frame, (h, c), w_ih, w_hh, *((b_ih, b_hh) if has_bias else ()))
        ys.append(h)
    return torch.stack(ys[::order]), h, c, None


# Ops in terms of others, where PyTorch's own decomposition is missing, or has a slower or different gradient.
REWRITES: dict[Any, Callable[..., Any]] = {
    _aten.split.Tensor: _pieces,
    _aten.unsafe_split.Tensor: _pieces,
    _aten.select.int: _select,
    _aten.unbind.int: lambda x, axis=0: [_select(x, axis, k) for k in range(x.shape[axis])],
    _aten.max.dim: _extreme(torch.argmax),
    _aten.min.dim: _extreme(torch.argmin),
    _aten.std.correction: lambda *args, **options: _root(_aten.var.correction(*args, **options)),
    _aten.std_mean.correction: lambda x, dim=None, correction=None, keepdim=False: (
        _root(_aten.var.correction(x, dim, correction=correction, keepdim=keepdim)),
        x.mean(dim, keepdim),
    ),
    _aten.sinc.default: _sinc,
    _aten.xlogy.Tensor: _xlogy,
    _aten.diagonal.default: _diagonal,
    _aten.unfold.default: _unfold,
    _aten.mkldnn_rnn_layer.default: _onednn_lstm,
    _aten._reshape_alias.default: lambda x, shape, _strides: x.reshape(shape),
}


def _as_sampled(noise: Tensor, *_: Any, **__: Any) -> Tensor:
    return noise


def _normal(noise: Tensor, mean: Any = 0, std: Any = 1, *_: Any, **__: Any) -> Tensor:
    return (noise * std + mean).detach()  # type: ignore[no-any-return]


# For each random op, the samples that it starts from, and its result in terms of those and its arguments.
NOISE: dict[str, tuple[str, Callable[..., Tensor]]] = {
    **dict.fromkeys(["rand", "rand_like"], ("uniform", _as_sampled)),
    **dict.fromkeys(["randn", "randn_like"], ("normal", _as_sampled)),
    "normal": ("normal", _normal),
    "normal_": ("normal", lambda noise, _x, *rest, **_: _normal(noise, *rest)),
    "uniform_": ("uniform", lambda noise, _x, low=0, high=1, **_: noise * (high - low) + low),
    "bernoulli": ("uniform", lambda noise, x, p=None, **_: (noise < (x if p is None else p)).float()),
    "bernoulli_": ("uniform", lambda noise, _x, p=0.5, **_: (noise < p).float()),
    "exponential_": ("exponential", lambda noise, _x, rate=1, **_: noise / rate),
}
