"""Converters for Fourier transforms. An STFT reaches them as `unfold` and a transform."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from rondel._core import Term
from rondel.torch._aten.table import Complex, Step, converts


def _transformed(
    step: Step, pairs: Term, axis: int, normalization: int, inverse: bool, onesided: bool, length: Any = None
) -> Term:
    """A DFT that is divided by its length to the power of normalization / 2, as in ATen."""
    count = step.Gather(step.Shape(pairs), axis) if length is None else length
    y = step.DFT(pairs, length, axis, inverse=inverse, onesided=onesided)
    power = inverse - normalization / 2  # ONNX's inverse has already divided by the length
    return y * step.cast(step.Pow(step.cast(count, torch.float64), np.array(power))) if power else y


def _along(step: Step, pairs: Term, axes: Sequence[int], normalization: int, inverse: bool) -> Term:
    for axis in axes:
        pairs = _transformed(step, pairs, axis, normalization, inverse, onesided=False)
    return pairs


@converts(("complex", "_fft_c2c"))
def _complex_transform(
    step: Step, z: Complex, axes: Sequence[int], normalization: int, forward: bool
) -> Complex:
    return Complex.from_pairs(_along(step, z.pairs(), axes, normalization, not forward))


@converts(("complex", "_fft_r2c"))
def _real_transform(step: Step, x: Term, axes: Sequence[int], normalization: int, onesided: bool) -> Complex:
    last = axes[-1]
    z = Complex.from_pairs(_transformed(step, step.Unsqueeze(x, [-1]), last, normalization, False, onesided))
    # The first bin and the one at half the rate are real. Any error there, even a minus sign on a zero, would
    # turn a phase of pi into minus pi.
    bins = step.Range(0, step.Gather(step.Shape(z.real), last), 1)
    is_real = step.Equal(step.Mod(bins * 2, step.Gather(step.Shape(x), last)), 0)
    is_real = step.Reshape(is_real, [-1] + [1] * (step.example().dim() - 1 - last))
    z = Complex(z.real, step.Where(is_real, step.cast(0), z.imag))
    return Complex.from_pairs(_along(step, z.pairs(), axes[:-1], normalization, False)) if axes[:-1] else z


@converts(("complex", "_fft_c2r"))
def _inverse_real_transform(
    step: Step, z: Complex, axes: Sequence[int], normalization: int, length: Any
) -> Term:
    pairs = _along(step, z.pairs(), axes[:-1], normalization, True)
    return step.Squeeze(_transformed(step, pairs, axes[-1], normalization, True, True, length), [-1])
