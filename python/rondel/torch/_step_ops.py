"""How the ops of a scan's step are rewritten before they are converted: into simpler ones, or into noise."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_aten = torch.ops.aten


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
    # `zero` is NaN where `source` is infinite.
    return value + torch.where(zero == 0, zero, 0)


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
