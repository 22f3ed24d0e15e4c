"""Converters for ops on complex tensors, in terms of those for their real and imaginary parts."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from rondel._core import Term
from rondel.torch._aten.elementwise import arc_tangent
from rondel.torch._aten.table import (
    CONVERTERS,
    Complex,
    Converter,
    Step,
    converts,
    dtype_of,
    op_name,
    plain,
    refuse_if,
)

_Converter = TypeVar("_Converter", bound=Converter)


def _converts(*names: Any) -> Callable[[_Converter], _Converter]:
    return converts(*(("complex", name) for name in names))


def _part(step: Step, value: Any, name: str) -> Any:
    """The "real" or "imag" part of a tensor or a number, which may be real, or of each in a list."""
    if isinstance(value, list | tuple):
        return [_part(step, each, name) for each in value]
    if isinstance(value, Term):
        return value if name == "real" else step.Expand(step.cast(0), step.Shape(value))
    return getattr(value, name)


def _parts(step: Step, value: Any) -> Complex:
    return Complex(step.cast(_part(step, value, "real")), step.cast(_part(step, value, "imag")))


def _linear(name: str, places: Sequence[int]) -> Converter:
    """For an op that treats both parts alike. `places` are those of the arguments that hold values."""

    def convert(step: Step, *arguments: Any, **options: Any) -> Any:
        refuse_if(isinstance(options.get("alpha"), complex), "a complex alpha")
        real, imag = (
            CONVERTERS[name](
                step,
                *(_part(step, each, part) if k in places else each for k, each in enumerate(arguments)),
                **options,
            )
            for part in ("real", "imag")
        )
        if isinstance(real, list):
            return list(map(Complex, real, imag))
        return Complex(real, imag) if dtype_of(step.example()).is_complex else real

    return convert


for _places, _names in {
    (0,): "_to_copy _unsafe_view alias cat clone cumsum detach expand flip gather index index_select "
    "lift_fresh_copy mean neg permute repeat scalar_tensor select slice split_with_sizes squeeze sum "
    "sym_numel sym_size unfold unsqueeze view",
    (0, 1): "add copy full_like select_scatter slice_scatter sub",
    (0, 2): "constant_pad_nd index_put",
    (1,): "full",
    (1, 2): "where",
    (): "empty",
}.items():
    for _name in _names.split():
        _converts(_name)(_linear(_name, _places))


@_converts("mul", "mm", "bmm", "matmul")
def _product(step: Step, a: Any, b: Any) -> Complex:
    times = functools.partial(CONVERTERS["mul" if op_name(step.node) in ("mul", "div") else "mm"], step)
    if not isinstance(b, Complex | complex):
        return Complex(times(a.real, b), times(a.imag, b))
    if not isinstance(a, Complex | complex):
        return Complex(times(a, b.real), times(a, b.imag))
    return Complex(
        times(a.real, b.real) - times(a.imag, b.imag), times(a.real, b.imag) + times(a.imag, b.real)
    )


@_converts("abs")
def _magnitude(step: Step, z: Complex) -> Term:
    """The squares are taken in units of the larger part, so that they neither overflow nor vanish."""
    real, imag = step.Abs(z.real), step.Abs(z.imag)
    large, small = step.Max(real, imag), step.Min(real, imag)
    ratio = step.Where(step.Equal(large, small), step.cast(1), small / large)
    return large * step.Sqrt(ratio * ratio + 1)


@converts("hypot")
def _hypotenuse(step: Step, a: Any, b: Any) -> Term:
    if step.has_gradient:  # _magnitude lacks the right gradient where |a| equals |b|
        return step.Sqrt(step.cast(a) * step.cast(a) + step.cast(b) * step.cast(b))
    return _magnitude(step, Complex(step.cast(a), step.cast(b)))


@_converts("reciprocal")
def _reciprocal(step: Step, z: Complex) -> Complex:
    size = _magnitude(step, z)
    return Complex(z.real / size / size, -z.imag / size / size)


@_converts("div")
def _quotient(step: Step, a: Any, b: Any) -> Complex:
    if isinstance(b, Complex | complex):
        return _product(step, a, _reciprocal(step, _parts(step, b)))
    return Complex(a.real / step.cast(b), a.imag / step.cast(b))


@_converts("angle")
def _angle(step: Step, z: Complex) -> Term:
    return arc_tangent(step, z.imag, z.real)


@_converts("polar")
def _polar(step: Step, size: Term, angle: Term) -> Complex:
    return Complex(size * step.Cos(angle), size * step.Sin(angle))


@_converts("pow")
def _power(step: Step, z: Any, exponent: Any) -> Complex:
    refuse_if(not isinstance(z, Complex) or isinstance(exponent, Complex | complex), "a complex exponent")
    exponent = step.cast(exponent)
    return _polar(step, step.Pow(_magnitude(step, z), exponent), _angle(step, z) * exponent)


@_converts("sgn")
def _direction(step: Step, z: Complex) -> Complex:
    size = _magnitude(step, z)
    return _quotient(step, z, step.Where(step.Equal(size, step.cast(0)), step.cast(1), size))


_converts("sqrt")(lambda step, z: _power(step, z, 0.5))
_converts("exp")(lambda step, z: _polar(step, step.Exp(z.real), z.imag))
_converts("log")(lambda step, z: Complex(step.Log(_magnitude(step, z)), _angle(step, z)))
_converts("_conj", "conj_physical", "_conj_physical")(lambda step, z: Complex(z.real, -z.imag))
_converts("complex")(lambda step, a, b: Complex(step.Expand(a, step.Shape(b)), step.Expand(b, step.Shape(a))))
_converts("view_as_real")(lambda step, z: z.pairs())
_converts("view_as_complex")(lambda step, x: Complex.from_pairs(x))
_converts(operator.getitem)(lambda step, results, index: results[index])
converts("_neg_view")(plain("Neg"))
