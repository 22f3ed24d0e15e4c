"""Converters for matmuls, convolutions, pools, norms and recurrent layers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rondel._core import Term
from rondel.torch._aten.table import CONVERTERS, Converter, Step, converts, plain, refuse_if
from rondel.torch._call import Spec

converts("mm", "bmm", "matmul", "mv", "dot")(plain("MatMul"))


@converts("linear")
def _linear(step: Step, x: Term, weight: Term, bias: Term | None = None) -> Term:
    y = step.MatMul(x, step.Transpose(weight))
    return y if bias is None else y + bias


@converts("addmm")
def _addmm(step: Step, bias: Term, a: Term, b: Term, beta: float = 1, alpha: float = 1) -> Term:
    return step.Gemm(a, b, bias, alpha=float(alpha), beta=float(beta))


def _sliding(rank: int, strides: Any, pads: Any, dilations: Any = 1) -> dict[str, Any]:
    def each(values: Any) -> list[int]:
        return [int(value) for value in np.broadcast_to(values, rank)]

    return {"strides": each(strides), "pads": each(pads) * 2, "dilations": each(dilations)}


@converts("convolution", "_convolution")
def _convolution(
    step: Step,
    x: Term,
    weight: Term,
    bias: Term | None,
    strides: Any,
    pads: Any,
    dilations: Any,
    transposed: bool,
    extra: Any,
    groups: int,
    *_: Any,
) -> Term:
    rank = step.example(1).dim() - 2
    attributes = _sliding(rank, strides, pads, dilations)
    if transposed:
        return step.ConvTranspose(
            x, weight, bias, group=groups, output_padding=np.broadcast_to(extra, rank), **attributes
        )
    return step.Conv(x, weight, bias, group=groups, **attributes)


def _pooling(kernel: Any, strides: Any, pads: Any, ceil_mode: bool, dilations: Any = 1) -> dict[str, Any]:
    sliding = _sliding(2, strides or kernel, pads, dilations)
    return {"kernel_shape": np.broadcast_to(kernel, 2), "ceil_mode": ceil_mode, **sliding}


@converts("max_pool2d_with_indices")
def _max_pool(
    step: Step,
    x: Term,
    kernel: Any,
    strides: Any = (),
    pads: Any = 0,
    dilations: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    return (step.MaxPool(x, **_pooling(kernel, strides, pads, ceil_mode, dilations)),)


@converts("avg_pool2d")
def _average_pool(
    step: Step,
    x: Term,
    kernel: Any,
    strides: Any = (),
    pads: Any = 0,
    ceil_mode: bool = False,
    counts_pads: bool = True,
    divisor: Any = None,
) -> Term:
    refuse_if(divisor, "divisor_override")
    return step.AveragePool(x, count_include_pad=counts_pads, **_pooling(kernel, strides, pads, ceil_mode))


@converts("_adaptive_avg_pool2d")
def _adaptive_pool(step: Step, x: Term, sizes: Sequence[Any]) -> Term:
    """Correct only where the output sizes divide the input's. Otherwise export's check, or the run, fails."""
    pieces = step.sizes(
        [
            sizes[0],
            step.Gather(step.Shape(x), -2) / sizes[0],
            sizes[1],
            step.Gather(step.Shape(x), -1) / sizes[1],
        ]
    )
    return step.ReduceMean(
        step.Reshape(x, step.Concat(step.Shape(x, end=-2), pieces, axis=0)), [-3, -1], keepdims=0
    )


def _resize(mode: str) -> Converter:
    def convert(step: Step, x: Term, sizes: Any, *rest: Any) -> Term:
        *aligned, scales = rest
        coordinates = "asymmetric" if mode == "nearest" else "align_corners" if aligned[0] else "half_pixel"
        targets = (None, step.sizes(sizes)) if sizes else (np.array(scales, np.float32), None)
        axes = list(range(2, step.example().dim()))
        return step.Resize(
            x,
            None,
            *targets,
            axes=axes,
            mode=mode,
            nearest_mode="floor",
            coordinate_transformation_mode=coordinates,
        )

    return convert


CONVERTERS |= {"upsample_nearest2d": _resize("nearest"), "upsample_bilinear2d": _resize("linear")}


@converts("layer_norm")
def _layer_norm(
    step: Step,
    x: Term,
    shape: Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *_: Any,
) -> Term:
    return step.LayerNormalization(
        x, step.cast(1) if weight is None else weight, bias, axis=-len(shape), epsilon=float(eps)
    )


@converts("native_group_norm")
def _group_norm(
    step: Step,
    x: Term,
    weight: Any,
    bias: Any,
    _batch: Any,
    _channels: Any,
    _size: Any,
    groups: int,
    eps: float,
) -> Any:
    y = step.Reshape(_layer_norm(step, step.Reshape(x, [0, groups, -1]), [0], eps=eps), step.Shape(x))
    by_channel = [-1] + [1] * (step.example(0).dim() - 2)
    y = y if weight is None else y * step.Reshape(weight, by_channel)
    return (y if bias is None else y + step.Reshape(bias, by_channel),)


def _affine(step: Step, weight: Any, bias: Any, channels: Callable[[], Term]) -> list[Term]:
    """A norm's weight and bias, with ones for a missing weight and zeros for a missing bias."""
    return [
        step.Expand(step.cast(plain), channels()) if given is None else given
        for given, plain in ((weight, 1), (bias, 0))
    ]


@converts("_native_batch_norm_legit_no_training")
def _batch_norm(
    step: Step, x: Term, weight: Any, bias: Any, mean: Term, variance: Term, _momentum: float, eps: float
) -> Any:
    weight, bias = _affine(step, weight, bias, lambda: step.Shape(mean))
    return (step.BatchNormalization(x, weight, bias, mean, variance, epsilon=float(eps)),)


@converts("_native_batch_norm_legit")
def _norm_by_own_statistics(step: Step, x: Term, weight: Any, bias: Any, *rest: Any) -> Any:
    refuse_if(len(rest) > 3, "updating running statistics")
    weight, bias = _affine(step, weight, bias, lambda: step.Shape(x, start=1, end=2))
    return (step.BatchNormalization(x, weight, bias, bias, weight, epsilon=float(rest[-1]), training_mode=1),)


@converts("rnn")
def _recurrent(step: Step, *arguments: Any) -> Any:
    spec = Spec(*arguments[: len(Spec._fields)])
    weights, x, h, c, lengths, *_, resets = arguments[len(Spec._fields) :]
    names = "mode", "hidden_size", "num_layers", "bias", "bidirectional", "proj_size", "layer_norm"
    is_cell = step.example()[0].dim() == 2  # its tensors have no axis for the steps or the layers
    if is_cell:
        x, h, c = (None if each is None else step.Unsqueeze(each, [0]) for each in (x, h, c))
    results = step.graph.add(
        "rondel.Recurrent",
        [x, h, c, lengths, resets, None, *weights],
        4,
        **{name: getattr(spec, name) for name in names},
    )
    used = 3 if spec.has_c() else 2
    return [step.Squeeze(each, [0]) for each in results[:used]] + results[used:] if is_cell else results


converts("rnn_forward")(lambda step, _records, *arguments: _recurrent(step, *arguments))
converts("native_layer_norm")(lambda *arguments: [_layer_norm(*arguments)])
