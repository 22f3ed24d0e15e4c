"""Stand-ins for functions whose own trace would fix a size, or would branch on a tensor's values."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from rondel.torch._exporter import packed_data, recurrent
from rondel.torch._exporter.patches import Patches
from rondel.torch._exporter.script import patch_script_functions


def _max_pool(
    x: Tensor, kernel: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Tensor:
    if isinstance(kernel, torch.SymInt) and str(kernel) == str(x.shape[-1]) and (padding, dilation) == (0, 1):
        return x.amax(-1, keepdim=True)

    def second(first: int, value: Any) -> tuple[int, ...]:
        return (first, value) if isinstance(value, int) else (first, *value)

    sliding = second(1, kernel), second(1, stride or kernel), second(0, padding), second(1, dilation)
    return torch.max_pool2d(x.unsqueeze(-2), *sliding, ceil_mode).squeeze(-2)


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    """Sums [..., count, size] into samples. It only pads and adds along time, so a stream can do it too."""
    hops = -(-frames.shape[-1] // hop)
    pieces = functional.pad(frames, (0, hops * hop - frames.shape[-1])).split(hop, -1)
    shifted = [functional.pad(piece, (0, 0, k, hops - 1 - k)) for k, piece in enumerate(pieces)]
    return sum(shifted[1:], shifted[0]).flatten(-2)


def _istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    hop, size = hop_length or n_fft // 4, win_length or n_fft
    torch._check(input.shape[-2] == int(input.shape[-2]))
    inverse = torch.fft.ifft if return_complex else torch.fft.irfft
    frames = inverse(input.transpose(-1, -2), n_fft, norm="ortho" if normalized else None)
    window = torch.ones(size, dtype=input.dtype.to_real()) if window is None else window
    window = functional.pad(window, ((n_fft - size) // 2, (n_fft - size + 1) // 2))
    envelope = _overlap_add((window * window).expand(frames.shape[-2:]), hop)
    samples = _overlap_add(frames * window, hop) / envelope
    start, excess = n_fft // 2 if center else 0, -n_fft % hop
    if length is None:
        return functional.pad(samples, (-start, -start - excess))
    samples = functional.pad(samples, (-start, -excess))
    return functional.pad(samples, (0, length - samples.shape[-1]))


def _by_tensors(x: Tensor, index: Any) -> tuple[Tensor, list[Tensor | None]] | None:
    """A view of x, and a tensor or None for each of its axes, if the index holds a tensor of no axes.

    PyTorch would read such a tensor as a number, and in a trace it gets arbitrary bytes.
    """
    entries = index if isinstance(index, tuple) else (index,)
    if not any(isinstance(each, Tensor) and each.dim() == 0 for each in entries):
        return None
    entries = tuple(torch.tensor(each) if isinstance(each, list) else each for each in entries)
    view = x[tuple(slice(None) if isinstance(each, Tensor) else each for each in entries)]
    kept = [each for each in entries if not isinstance(each, int | torch.SymInt)]
    indices: list[Tensor | None] = []
    for each in kept:
        skipped = view.dim() - len(kept) + 1 if each is Ellipsis else 1
        indices += [each] if isinstance(each, Tensor) else [None] * skipped
    return view, indices


def _get_item(x: Tensor, index: Any) -> Any:
    split = _by_tensors(x, index)
    return x[index] if split is None else torch.ops.aten.index(*split)


def _set_item(x: Tensor, index: Any, value: Any) -> None:
    if (split := _by_tensors(x, index)) is None:
        x[index] = value
    else:
        torch.ops.aten.index_put_(*split, value if isinstance(value, Tensor) else x.new_full((), value))


_BY_NAME: dict[str, Callable[..., Any]] = {"istft": _istft, "max_pool1d": _max_pool, **recurrent.OPS}
_data: Any = Tensor.data
_METHODS: dict[Any, Callable[..., Any]] = {
    Tensor.istft: _istft,
    Tensor.__getitem__: _get_item,
    Tensor.__setitem__: _set_item,
    _data.__get__: Tensor.detach,
    _data.__set__: Tensor.copy_,
}


class StandIns(TorchFunctionMode):
    """Replaces ops that are written in C++, whether they are called as functions, methods or torch.ops."""

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = "" if hasattr(func, "__code__") else getattr(func, "_opname", getattr(func, "__name__", ""))
        result = (_METHODS.get(func) or _BY_NAME.get(name, func))(*args, **(kwargs or {}))
        packed_data.follow(getattr(func, "__name__", name), args, kwargs, result)
        return result


def patch_functions(patches: Patches, may_be_empty: bool) -> None:
    """Replaces what StandIns cannot reach: Python functions, and the ops that PyTorch's own call."""
    recurrent.patch_layers(patches, may_be_empty)
    patch_script_functions(patches)
    patches.attribute(torch, "max_pool1d", _max_pool)
    # A distribution checks its parameters' values unless it is told not to.
    initialize = Distribution.__init__

    def unchecked(self: Any, batch_shape: Any = (), event_shape: Any = (), validate_args: Any = None) -> None:
        initialize(self, torch.Size(batch_shape), torch.Size(event_shape), validate_args=False)

    patches.attribute(Distribution, "__init__", unchecked)
