"""Converters for arithmetic, comparisons, activations and casts."""

import math
import operator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from rondel._core import Term
from rondel.graph import op as apply_op
from rondel.torch._aten.table import (
    CONVERTERS,
    Converter,
    Step,
    converts,
    dtype_of,
    op_name,
    plain,
    refuse_if,
)


def _comparison(op: str, negated: bool = False) -> Converter:
    def convert(step: Step, a: Any, b: Any) -> Term:
        dtype = torch.result_type(
            *(1 if isinstance(each, torch.SymInt) else each for each in (step.example(0), step.example(1)))
        )
        result: Term = getattr(step, op)(step.cast(a, dtype), step.cast(b, dtype))
        return step.Not(result) if negated else result

    return convert


for _name in (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor HardSwish Log Mul Neg Pow Reciprocal "
    "Relu Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh"
).split():
    CONVERTERS[_name.lower()] = plain(_name)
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
    converts(*_keys)(plain(_name))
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
    a, b, is_float = step.cast(a), step.cast(b), dtype_of(step.example()).is_floating_point
    if step.node.target is operator.floordiv:
        # A plain division of sizes keeps the outputs' shapes known.
        is_plain = not is_float and all(statically_known_true(step.example(k) >= 0) for k in (0, 1))
        return a / b if is_plain else floor_divide(a, b, is_float)
    if rounding_mode == "floor":
        return floor_divide(a, b, is_float)
    refuse_if(rounding_mode and is_float, "truncation of floats")
    return a / b


# Python's roundings of a size. The cast to an integer truncates.
_ROUNDINGS: dict[Any, str] = {math.ceil: "Ceil", math.floor: "Floor", round: "Round", math.trunc: "Identity"}


@converts(*_ROUNDINGS)
def _rounded_size(step: Step, x: Any, digits: int | None = None) -> Any:
    refuse_if(digits, "rounding to decimal places")
    return step.cast(getattr(step, _ROUNDINGS[step.node.target])(step.cast(x, torch.float64)))


# The ops by which PyTorch checks values at run time, such as that one_hot's classes are in range.
ASSERTIONS = ("_assert_async", "_assert_scalar")


@converts(*ASSERTIONS)
def _assertion(step: Step, condition: Any, message: str = "") -> Term:
    return step.graph.add("rondel.Check", [step.cast(condition, torch.bool)], message=message)[0]


@converts("clamp", "clamp_min")
def _clamp(step: Step, x: Term, min: Any = None, max: Any = None) -> Term:
    x, bounds = step.cast(x), [step.cast(min), step.cast(max)]
    if not any(isinstance(step.example(k), Tensor) for k in range(1, len(step.node.args))):
        return step.Clip(x, *bounds)
    for is_beyond, bound in zip((step.Less, step.Greater), bounds, strict=True):
        x = x if bound is None else step.Where(is_beyond(x, bound), bound, x)
    return x


@converts("hardtanh")
def _hardtanh(step: Step, x: Term, least: float = -1, most: float = 1) -> Term:
    low, high = step.cast(least), step.cast(most)
    if not step.has_gradient:
        return step.Clip(x, low, high)
    return step.Where(step.LessOrEqual(x, low), low, step.Where(step.GreaterOrEqual(x, high), high, x))


@converts("elu")
def _elu(step: Step, x: Term, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Term:
    y = step.Elu(x if input_scale == 1 else x * input_scale, alpha=float(alpha))
    y = y if input_scale == 1 else step.Where(step.Greater(x, step.cast(0)), x, y)
    return y if scale == 1 else y * scale


@converts("atan2")
def arc_tangent(step: Step, y: Any, x: Any) -> Term:
    """It divides the smaller coordinate by the larger, so the gradient is finite on the axes too."""
    y, x, zero, one = map(step.cast, (y, x, 0, 1))

    def sign(value: Term) -> Term:
        """1 or -1, which tells the two zeros apart."""
        return step.Where(step.Or(step.Less(value, zero), step.Less(one / value, zero)), -one, one)

    is_steep = step.Greater(step.Abs(y), step.Abs(x))
    small, large = step.Where(is_steep, x, y), step.Where(is_steep, y, x)
    are_infinite = step.And(step.IsInf(x), step.IsInf(y))
    ratio = small / step.Where(step.Equal(large, zero), one, large)
    angle = step.Atan(step.Where(are_infinite, sign(x) * sign(y), ratio))
    half_turn = sign(y) * math.pi
    shallow = step.Where(step.Less(sign(x), zero), angle + half_turn, angle)
    return step.Where(is_steep, half_turn / 2 - angle, shallow)


@converts("detach")
def detach(step: Step, x: Term) -> Term:
    return step.graph.add("rondel.Detach", [x])[0] if step.has_gradient else x


_FORMULAS: dict[str, Converter] = {
    "rsqrt": lambda step, x: 1 / step.Sqrt(step.cast(x)),
    "log1p": plain("Log1p"),
    "expm1": plain("Expm1"),
    "log10": lambda step, x: step.Log(step.cast(x)) / np.log(10).item(),
    "log2": lambda step, x: step.Log(step.cast(x)) / np.log(2).item(),
    "exp2": lambda step, x: step.Pow(step.cast(2), step.cast(x)),
    "trunc": lambda step, x: step.Where(step.Less(x, step.cast(0)), step.Ceil(x), step.Floor(x)),
    "angle": lambda step, x: step.cast(step.Less(step.cast(x), step.cast(0))) * math.pi,
    "fmod": plain("Mod", fmod=1),
    "isinf": lambda step, x: step.IsInf(step.cast(x, torch.float64)),
    "isnan": lambda step, x: step.Not(step.Equal(x, x)),
    "gelu": lambda step, x, approximate="none": step.Gelu(x, approximate=approximate),
    "leaky_relu": lambda step, x, negative_slope=0.01: step.LeakyRelu(x, alpha=float(negative_slope)),
    "softplus": lambda step, x, beta=1, threshold=20: (
        step.Softplus(x * beta) / beta
        if threshold >= 20
        else step.Where(step.Greater(x * beta, step.cast(threshold)), x, step.Softplus(x * beta) / beta)
    ),
    "rsub": lambda step, a, b, alpha=1: step.cast(b) - (step.cast(a) if alpha == 1 else step.cast(a) * alpha),
    "clamp_max": lambda step, x, most: _clamp(step, x, None, most),
    "masked_fill": lambda step, x, mask, value: step.Where(mask, step.cast(value), x),
    "hardsigmoid": lambda step, x: step.HardSigmoid(x, alpha=1 / 6),
    "silu": lambda step, x: x * step.Sigmoid(x),
    "log_sigmoid_forward": lambda step, x: [-step.Softplus(-x)],
    "_prelu_kernel": lambda step, x, slope: step.PRelu(x, slope),
    "where": lambda step, condition, a, b: step.Where(condition, step.cast(a), step.cast(b)),
}
CONVERTERS.update(_FORMULAS)
converts(
    "_to_copy",
    "clone",
    "alias",
    "contiguous",
    "lift_fresh",
    "scalar_tensor",
    "lift_fresh_copy",
    torch.sym_float,
)(lambda step, x, **_: step.cast(x))
