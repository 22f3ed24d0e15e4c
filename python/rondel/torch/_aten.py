"""The converters from ATen ops to the ops of a Rondel graph, for `export`.

Each converter takes a Step and the ATen op's arguments, with terms in place of tensors.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from rondel._core import Error, Term
from rondel.graph import GraphBuilder
from rondel.graph import op as apply_op
from rondel.torch._call import Spec

_END = 2**63 - 1
Converter = Callable[..., Any]
CONVERTERS: dict[Any, Converter] = {}  # by the name of an ATen op, or by Python's operator


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@dataclass
class Step:
    """One node of the FX graph while it is converted. `step.Relu(x)`, or any other op's name, adds that op.

    Symbolic sizes are int64 terms with no axes.
    """

    graph: GraphBuilder
    node: torch.fx.Node

    def __getattr__(self, op: str) -> Callable[..., Term]:
        return lambda *inputs, **attributes: self.graph.add(op, inputs, **attributes)[0]

    def example(self, argument: int | None = None) -> Any:
        """The tracer's fake value for the node's result, or for its argument at this index."""
        source = self.node if argument is None else self.node.args[argument]
        return source.meta["val"] if isinstance(source, torch.fx.Node) else source

    def cast(self, value: Any, dtype: torch.dtype | None = None) -> Any:
        """A term or a number as a term of `dtype`, by default that of the node's result. None stays None."""
        name = dtype_name(dtype or _dtype_of(self.example()))
        if not isinstance(value, Term):
            return (
                value
                if value is None
                else self.graph.constant(torch.tensor(value, dtype=getattr(torch, name)))
            )
        return self.Cast(value, to=name) if _dtype_or_none(value) != name else value

    def sizes(self, items: Sequence[Any]) -> Any:
        """Joins integers and symbolic sizes into one int64 vector, as ops take a shape."""
        if not any(isinstance(item, Term) for item in items):
            return np.array(items, np.int64)
        return self.Concat(
            *(self.Unsqueeze(item, [0]) if isinstance(item, Term) else [item] for item in items), axis=0
        )


def _dtype_of(example: Any) -> torch.dtype:
    if isinstance(example, tuple | list):
        return _dtype_of(example[0])
    if isinstance(example, torch.Tensor):
        return example.dtype
    if isinstance(example, bool | torch.SymBool):
        return torch.bool
    return torch.int64 if isinstance(example, int | torch.SymInt) else torch.float64


def _dtype_or_none(term: Term) -> str | None:
    try:
        return term.dtype
    except Error:
        return None


def converts(*keys: Any) -> Callable[[Converter], Converter]:
    """A decorator that registers a converter under each of these keys of CONVERTERS."""

    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(keys, converter))
        return converter

    return register


def refuse_if(condition: Any, what: str) -> None:
    if condition:
        raise Error(f"{what} is not supported")


# ---- Elementwise


def _plain(op: str, **attributes: Any) -> Converter:
    return lambda step, *inputs: getattr(step, op)(*map(step.cast, inputs), **attributes)


def _comparison(op: str, negated: bool = False) -> Converter:
    def convert(step: Step, a: Any, b: Any) -> Term:
        dtype = torch.result_type(
            *(1 if isinstance(each, torch.SymInt) else each for each in (step.example(0), step.example(1)))
        )
        result: Term = getattr(step, op)(step.cast(a, dtype), step.cast(b, dtype))
        return step.Not(result) if negated else result

    return convert


for _name in [
    "Abs",
    "Ceil",
    "Cos",
    "Erf",
    "Exp",
    "Floor",
    "Log",
    "Neg",
    "Pow",
    "Reciprocal",
    "Relu",
    "Round",
    "Sigmoid",
    "Sign",
    "Sin",
    "Sqrt",
    "Tanh",
    "Mul",
    "HardSwish",
]:
    CONVERTERS[_name.lower()] = _plain(_name)
for _keys, _name in [
    (("maximum", torch.sym_max), "Max"),
    (("minimum", torch.sym_min), "Min"),
    ((operator.mul,), "Mul"),
    ((operator.neg,), "Neg"),
    ((operator.truediv,), "Div"),
    (("remainder", operator.mod), "Mod"),
    (("logical_and", operator.and_), "And"),
    (("logical_or", operator.or_), "Or"),
    (("logical_xor",), "Xor"),
    (("logical_not", torch.sym_not), "Not"),
    ((operator.pow,), "Pow"),
]:
    converts(*_keys)(_plain(_name))
for _key, _name in {
    "eq": "Equal",
    "ne": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}.items():
    converts(_key, getattr(operator, _key))(_comparison(_name, _key == "ne"))


@converts("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")
def _bitwise(step: Step, *inputs: Any) -> Any:
    refuse_if(step.example().dtype != torch.bool, "on integers it")
    return CONVERTERS[op_name(step.node).replace("bitwise", "logical")](step, *inputs)


def op_name(node: torch.fx.Node) -> Any:
    """The node's key in CONVERTERS: the name of its ATen op, or else its Python callable."""
    return getattr(node.target, "_opname", node.target)


@converts("add", "sub", operator.add, operator.sub)
def _sum(step: Step, a: Any, b: Any, alpha: float = 1) -> Any:
    b = step.cast(b) if alpha == 1 else step.cast(b) * alpha
    return step.cast(a) + b if op_name(step.node) in ("add", operator.add) else step.cast(a) - b


def floor_divide(a: Term, b: Term, is_float: bool) -> Term:
    """Python's //. Div will not do: it truncates integers, and for floats its floor may be one too large."""
    quotient = (a - apply_op("Mod", a, b)) / b
    return (
        apply_op("Where", apply_op("Equal", b, b * 0), a / b, apply_op("Round", quotient))
        if is_float
        else quotient
    )


@converts("div", operator.floordiv)
def _quotient(step: Step, a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    a, b, is_float = step.cast(a), step.cast(b), _dtype_of(step.example()).is_floating_point
    if step.node.target is operator.floordiv:
        # A plain division of sizes keeps the outputs' shapes known.
        is_plain = not is_float and all(statically_known_true(step.example(k) >= 0) for k in (0, 1))
        return a / b if is_plain else floor_divide(a, b, is_float)
    if rounding_mode == "floor":
        return floor_divide(a, b, is_float)
    refuse_if(rounding_mode and is_float, "truncation of floats")
    return a / b


# The ops by which PyTorch checks values at run time, such as that one_hot's classes are in range.
ASSERTIONS = ("_assert_async", "_assert_scalar")


@converts(*ASSERTIONS)
def _assertion(step: Step, condition: Any, message: str = "") -> Term:
    return step.graph.add("rondel.Check", [step.cast(condition, torch.bool)], message=message)[0]


@converts("clamp", "hardtanh")
def _clamp(step: Step, x: Term, min: Any = None, max: Any = None) -> Term:
    if op_name(step.node) == "hardtanh":
        min, max = -1 if min is None else min, 1 if max is None else max
    x = step.cast(x) if min is None else step.Max(step.cast(x), step.cast(min))
    return x if max is None else step.Min(x, step.cast(max))


CONVERTERS |= {
    "rsqrt": lambda step, x: 1 / step.Sqrt(step.cast(x)),
    "log1p": _plain("Log1p"),
    "expm1": _plain("Expm1"),
    "log10": lambda step, x: step.Log(step.cast(x)) / np.log(10).item(),
    "log2": lambda step, x: step.Log(step.cast(x)) / np.log(2).item(),
    "fmod": _plain("Mod", fmod=1),
    "isnan": lambda step, x: step.Not(step.Equal(x, x)),
    "gelu": lambda step, x, approximate="none": step.Gelu(x, approximate=approximate),
    "leaky_relu": lambda step, x, negative_slope=0.01: step.LeakyRelu(x, alpha=float(negative_slope)),
    "elu": lambda step, x, alpha=1, scale=1, input_scale=1: (
        step.Where(step.Greater(x, step.cast(0)), x, step.Elu(x * input_scale, alpha=float(alpha))) * scale
    ),
    "softplus": lambda step, x, beta=1, threshold=20: (
        step.Softplus(x * beta) / beta
        if threshold >= 20
        else step.Where(step.Greater(x * beta, step.cast(threshold)), x, step.Softplus(x * beta) / beta)
    ),
    "where": lambda step, condition, a, b: step.Where(condition, step.cast(a), step.cast(b)),
}
converts(
    "_to_copy", "clone", "alias", "detach", "contiguous", "scalar_tensor", "lift_fresh_copy", torch.sym_float
)(lambda step, x, **_: step.cast(x))

# ---- Shapes and indices


@converts("view", "reshape", "_unsafe_view")
def _view(step: Step, x: Term, shape: Sequence[Any]) -> Term:
    refuse_if(isinstance(shape, torch.dtype), "a view as another dtype")
    return step.Reshape(x, step.sizes(shape), allowzero=1)


@converts("squeeze")
def _squeeze(step: Step, x: Term, axes: Any = None) -> Term:
    shape = step.example(0).shape
    listed = range(len(shape)) if axes is None else np.atleast_1d(axes).tolist()
    ones = [axis for axis in listed if shape and isinstance(shape[axis], int) and shape[axis] == 1]
    return step.Squeeze(x, ones) if ones else x


@converts("as_strided")
def _restride(step: Step, x: Term, *_: Any) -> Term:
    def layout(tensor: Any) -> list[str]:
        return [
            str(tensor.storage_offset()),
            *(
                "1" if str(size) == "1" else f"{size} {stride}"
                for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
            ),
        ]

    refuse_if(layout(step.example(0)) != layout(step.example()), "moving values")
    return x


@converts("slice")
def _slice(step: Step, x: Term, axis: int = 0, start: Any = None, end: Any = None, stride: int = 1) -> Term:
    return step.Slice(
        x,
        step.sizes([0 if start is None else start]),
        step.sizes([_END if end is None else end]),
        [axis],
        [stride],
    )


def _positions(step: Step, x: Term, axis: int) -> Term:
    return step.Range(0, step.Gather(step.Shape(x), axis), 1)


def _put_along(step: Step, x: Term, axis: int, positions: Term, values: Term) -> Term:
    """A copy of x in which these positions along the axis are replaced by `values`."""
    rank = step.example(0).dim()
    order = [axis % rank, *(other for other in range(rank) if other != axis % rank)]
    rows = step.ScatterND(
        step.Transpose(x, perm=order),
        step.Unsqueeze(positions, [1]),
        step.Transpose(step.cast(values), perm=order),
    )
    return step.Transpose(rows, perm=np.argsort(order))


@converts("index")
def _index(step: Step, x: Term, indices: Sequence[Term | None]) -> Term:
    axes = [axis for axis, each in enumerate(indices) if each is not None]
    examples: Any = step.node.args[1]
    refuse_if(any(examples[axis].meta["val"].dtype == torch.bool for axis in axes), "a mask as an index")
    refuse_if(axes != list(range(axes[0], axes[-1] + 1)), "indexing axes that are not adjacent")
    # The indexed axes are flattened into one, so that a single Gather does the indexing.
    shape, flat = step.Shape(x), step.cast(0, torch.int64)
    for axis in axes:
        size, index = step.Gather(shape, axis), step.cast(indices[axis], torch.int64)
        flat = flat * size + step.Gather(_positions(step, x, axis), index)
    joined = step.Concat(step.Shape(x, end=axes[0]), [-1], step.Shape(x, start=axes[-1] + 1), axis=0)
    return step.Gather(step.Reshape(x, joined), flat, axis=axes[0])


@converts("index_put")
def _masked_put(step: Step, x: Term, indices: Any, value: Any, accumulate: bool = False) -> Term:
    nodes: Any = step.node.args[1]
    is_mask = len(nodes) == 1 and nodes[0].meta["val"].dtype == torch.bool
    refuse_if(accumulate or not is_mask or step.example(2).dim(), "anything but a number under a mask")
    added = np.arange(nodes[0].meta["val"].dim(), step.example(0).dim())
    return step.Where(step.Unsqueeze(indices[0], added), step.cast(value), x)


def _pad(mode: str) -> Converter:
    def convert(step: Step, x: Term, pads: Sequence[Any], value: float = 0) -> Term:
        axes = [-1 - i for i in range(len(pads) // 2)]
        return step.Pad(x, step.sizes([*pads[::2], *pads[1::2]]), step.cast(value), axes, mode=mode)

    return convert


@converts("arange")
def _arange(step: Step, *bounds: Any, **_: Any) -> Term:
    start, end, stride = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    # PyTorch counts the values in float64 for any dtype of floats.
    dtype = torch.float64 if _dtype_of(step.example()).is_floating_point else None
    values: Term = step.cast(step.Range(*(step.cast(each, dtype) for each in (start, end, stride))))
    return values


_SHAPE_OPS: dict[Any, Converter] = {
    "sym_size": lambda step, x, axis: step.Gather(step.Shape(x), axis),
    "sym_numel": lambda step, x: step.Size(x),
    "permute": lambda step, x, order: step.Transpose(x, perm=[axis % len(order) for axis in order]),
    "unsqueeze": lambda step, x, axis: step.Unsqueeze(x, [axis]),
    "expand": lambda step, x, shape, **_: step.Expand(
        x, step.sizes([1 if isinstance(size, int) and size < 0 else size for size in shape])
    ),
    "repeat": lambda step, x, counts: step.Tile(step.Expand(x, [1] * len(counts)), step.sizes(counts)),
    "flip": lambda step, x, axes: step.Slice(
        x, [-1] * len(axes), [-_END] * len(axes), axes, [-1] * len(axes)
    ),
    "cat": lambda step, parts, axis=0: step.Concat(*map(step.cast, parts), axis=axis),
    "split_with_sizes": lambda step, x, sizes, axis=0: step.graph.add(
        "Split", [x, step.sizes(sizes)], len(sizes), axis=axis
    ),
    "select": lambda step, x, axis, index: step.Gather(x, index, axis=axis),
    # Unlike indexing with brackets, these five refuse negative indices.
    "index_select": lambda step, x, axis, index: step.Gather(
        x, step.Reshape(index, [-1]), axis=axis, allow_negative=0
    ),
    "embedding": lambda step, weight, ids, *_: step.Gather(weight, ids, allow_negative=0),
    "gather": lambda step, x, axis, index, **_: step.GatherElements(x, index, axis=axis, allow_negative=0),
    "scatter": lambda step, x, axis, index, values: step.ScatterElements(
        x, index, step.Expand(step.cast(values), step.Shape(index)), axis=axis, allow_negative=0
    ),
    "scatter_add": lambda step, x, axis, index, values: step.ScatterElements(
        x, index, values, axis=axis, reduction="add", allow_negative=0
    ),
    "slice_scatter": lambda step, x, values, axis=0, *cut: _put_along(
        step, x, axis, _slice(step, _positions(step, x, axis), 0, *cut), values
    ),
    "select_scatter": lambda step, x, values, axis, index: _put_along(
        step, x, axis, step.sizes([index]), step.Unsqueeze(values, [axis])
    ),
    "copy": lambda step, x, values, *_: step.Expand(step.cast(values), step.Shape(x)),
    "full": lambda step, shape, value, **_: step.Expand(step.cast(value), step.sizes(shape)),
    "full_like": lambda step, x, value, **_: step.Expand(step.cast(value), step.Shape(x)),
    "empty": lambda step, shape, **_: step.Expand(step.cast(0), step.sizes(shape)),
    "constant_pad_nd": _pad("constant"),
    **{
        f"{name}_pad{rank}d": _pad(mode)
        for name, mode in [("reflection", "reflect"), ("replication", "edge")]
        for rank in (1, 2, 3)
    },
    operator.getitem: lambda step, results, index: results[index],
}
CONVERTERS |= _SHAPE_OPS
converts("_local_scalar_dense", "item")(lambda step, x: step.cast(step.Reshape(x, step.sizes([]))))

# ---- Reductions


def _reduction(op: str) -> Converter:
    def convert(step: Step, x: Term, dim: Any = None, keepdim: bool = False, **_: Any) -> Any:
        axes = None if dim is None else np.atleast_1d(np.array(dim, np.int64))
        values = getattr(step, f"Reduce{op}")(step.cast(x), axes, keepdims=keepdim)
        if not isinstance(step.example(), tuple | list):
            return values
        return values, getattr(step, f"Arg{op}")(x, axis=dim, keepdims=keepdim)

    return convert


for _key, _name in {
    "sum": "Sum",
    "mean": "Mean",
    "prod": "Prod",
    "amax": "Max",
    "max": "Max",
    "any": "Max",
    "amin": "Min",
    "min": "Min",
}.items():
    CONVERTERS[_key] = _reduction(_name)


@converts("linalg_vector_norm")
def _norm(step: Step, x: Term, order: float = 2, *rest: Any, **options: Any) -> Any:
    refuse_if(order not in (1, 2, np.inf), f"order {order}")
    return _reduction({1: "Sum", 2: "L2", np.inf: "Max"}[order])(
        step, x if order == 2 else step.Abs(x), *rest, **options
    )


@converts("argmax", "argmin")
def _position(step: Step, x: Term, dim: int | None = None, keepdim: bool = False) -> Any:
    op = step.ArgMax if op_name(step.node) == "argmax" else step.ArgMin
    return op(step.Reshape(x, [-1]) if dim is None else x, axis=dim or 0, keepdims=keepdim)


@converts("var")
def _variance(
    step: Step, x: Term, dim: Any = None, *, correction: float | None = None, keepdim: bool = False
) -> Any:
    mean = step.ReduceMean(x, dim)
    count = step.cast(step.Size(x) / step.Size(mean))
    return step.ReduceSumSquare(x - mean, dim, keepdims=keepdim) / (
        count - (1 if correction is None else correction)
    )


converts("softmax", "_softmax")(lambda step, x, axis, *_: step.Softmax(step.cast(x), axis=axis))
converts("log_softmax", "_log_softmax")(lambda step, x, axis, *_: step.LogSoftmax(step.cast(x), axis=axis))
converts("topk")(
    lambda step, x, k, axis=-1, largest=True, *_: step.graph.add(
        "TopK", [x, step.sizes([k])], 2, axis=axis, largest=largest
    )
)


@converts("sort")
def _sort(step: Step, x: Term, dim: int = -1, descending: bool = False, **_: Any) -> Any:
    return step.graph.add("TopK", [x, step.Gather(step.Shape(x), [dim])], 2, axis=dim, largest=descending)


@converts("adaptive_max_pool2d")
def _global_max(step: Step, x: Term, sizes: Sequence[Any]) -> Any:
    refuse_if(list(sizes) != [1, 1], "an output size other than 1")
    return (step.ReduceMax(x, [-2, -1], keepdims=1),)


# ---- Layers

converts("mm", "bmm", "matmul")(_plain("MatMul"))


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


@converts("convolution")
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
    return step.graph.add(
        "rondel.Recurrent",
        [x, h, c, lengths, resets, None, *weights],
        4,
        **{name: getattr(spec, name) for name in names},
    )
