"""Guards: the conditions on sizes that a trace assumed, turned into checks in the exported model.

A trace follows one side of each test of a size. The tests that the module's own code made are all kept.
PyTorch's ops make many more, mostly to ask whether a size is 1, which changes their strides but not their
values. Keeping those would make the model refuse a batch of one, so they are left out.
"""

import bisect
import functools
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import sympy
import torch
from torch.utils._sympy.functions import Mod, PythonMod
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from rondel._core import Error, Term
from rondel.graph import GraphBuilder, op
from rondel.torch._aten.elementwise import floor_divide

Place = tuple[str, int]  # an input's name, and an axis
_LARGEST_PINNED = 4096  # past this size, trying every other would take too long
_NO_LIMIT = sys.maxsize

# The graph op for each kind of sympy expression, by class name. Some classes are PyTorch's additions.
_OPS = {
    **{name: name for name in ("Add", "Mul", "Pow", "Max", "Min", "Mod", "Abs", "And", "Or", "Not")},
    "PythonMod": "Mod",
    "PowByNatural": "Pow",
    "FloatPow": "Pow",
    "FloatTrueDiv": "Div",
    "IntTrueDiv": "Div",
    "Equality": "Equal",
    "StrictLessThan": "Less",
    "LessThan": "LessOrEqual",
    "StrictGreaterThan": "Greater",
    "GreaterThan": "GreaterOrEqual",
    "floor": "Floor",
    "FloorToInt": "Floor",
    "ceiling": "Ceil",
    "CeilToInt": "Ceil",
    "RoundToInt": "Round",
    "OpaqueUnaryFn_sqrt": "Sqrt",
    "ToFloat": "Identity",
    "Identity": "Identity",
}


def _term(expression: Any, graph: GraphBuilder, sizes: Mapping[Any, Term]) -> Term:
    """Converts a sympy expression over sizes to a term, in float64, which is exact for any size."""
    if expression.is_Symbol:
        return sizes[expression]
    if expression.is_Number:
        return graph.constant(np.array(float(expression)))
    kind, parts = type(expression).__name__, [_term(each, graph, sizes) for each in expression.args]
    if kind == "Unequality":
        return op("Not", op("Equal", *parts))
    if kind in ("FloorDiv", "CleanDiv"):
        return floor_divide(parts[0], parts[1], is_float=True)
    if kind == "TruncToInt":
        return op("Cast", op("Cast", *parts, to="int64"), to="float64")
    if kind not in _OPS:
        raise Error(f"the module tests a size by {expression}, and a model cannot check {kind}")
    return (
        op(_OPS[kind], *parts)
        if len(parts) == 1
        else functools.reduce(functools.partial(op, _OPS[kind]), parts)
    )


def _all_hold(conditions: Iterable[Any], values: Mapping[Any, int]) -> bool:
    numbers = {symbol: sympy.Integer(value) for symbol, value in values.items()}
    try:
        return all(each.xreplace(numbers) for each in conditions)
    except ZeroDivisionError:
        return False


class Guards:
    """The conditions that the inputs' sizes must meet for a trace to be valid.

    `shapes` are the inputs' shapes, with the tracer's symbolic sizes. `tests` are the conditions that the
    module's own code assumed.
    """

    def __init__(
        self, program: torch.export.ExportedProgram, shapes: Mapping[str, list[Any]], tests: Iterable[Any]
    ) -> None:
        nodes = {
            (name, axis): size.node
            for name, shape in shapes.items()
            for axis, size in enumerate(shape)
            if not isinstance(size, int)
        }
        self.sizes: dict[Place, Any] = {place: node.expr for place, node in nodes.items()}
        self.places: dict[Any, Place] = {}  # the first axis that has each symbol for its size
        self.example: dict[Any, int] = {}
        self.conditions: list[Any] = []
        if not nodes:
            return
        for place, size in self.sizes.items():
            if size.is_Symbol and size not in self.places:
                self.places[size], self.example[size] = place, nodes[place].hint
        tracer = next(iter(nodes.values())).shape_env
        fixed = {each: value for each, value in tracer.backed_var_to_val.items() if each not in self.places}

        def in_own_symbols(conditions: Iterable[Any]) -> list[Any]:
            return [tracer.replace(each).xreplace(fixed) for each in conditions]

        tensors = [node.meta.get("val") for node in program.graph.nodes]
        inner = {
            size.node.expr
            for each in tensors
            for size in getattr(each, "shape", ())
            if not isinstance(size, int)
        }
        above_one = tuple(
            (symbol, ValueRanges(self._least_above_one(symbol, inner), int_oo)) for symbol in self.places
        )
        own = in_own_symbols(tests)
        # The tracer assumes that every size is positive, so a test against 0 is never recorded.
        own += [sympy.Ge(symbol, 1, evaluate=False) for symbol in self.places if own]
        own += [
            each
            for each in in_own_symbols(guard.expr for guard in tracer.guards)
            # Skip "not equal" guards: an op's general path also handles the special case that it ruled out.
            if not isinstance(each, sympy.Ne)
            and tracer._maybe_evaluate_static(each, axioms=(), var_to_range=above_one) is not sympy.true
        ]
        own += in_own_symbols(
            sympy.Ne(size.node.expr, 1) for node in program.graph.nodes for size in _kept_by_squeeze(node)
        )
        self.conditions = [
            each
            for each in dict.fromkeys(own)
            if each is not sympy.true and each.free_symbols <= self.places.keys()
        ]

    def _least_above_one(self, symbol: Any, sizes: set[Any]) -> int:
        """The least value of `symbol` at which all `sizes` that depend on it alone exceed 1.

        The result is at least 2, and otherwise no more than the symbol's value in the example.
        """
        growing = [size for size in sizes if size.free_symbols == {symbol}]
        low, high = 2, max(self.example[symbol], 2)
        while low < high:
            middle = (low + high) // 2
            is_above = all(size.xreplace({symbol: sympy.Integer(middle)}) > 1 for size in growing)
            low, high = (low, middle) if is_above else (middle + 1, high)
        return low

    def hold_at(self, values: Mapping[Any, int]) -> bool:
        """Whether every condition holds for these values of the symbols."""
        return _all_hold(self.conditions, values)

    def pinned(self) -> set[Place]:
        """The places whose size is symbolic, though the conditions allow only the example's.

        A reshape that leaves one size to be inferred does that to the others.
        """

        def is_pinned(symbol: Any, size: int) -> bool:
            others = (other for other in range(2 * size, 0, -1) if other != size)
            if size > _LARGEST_PINNED or any(self.hold_at(self.example | {symbol: n}) for n in others):
                return False
            # It may yet change together with another.
            linked = {x for each in self.conditions if symbol in each.free_symbols for x in each.free_symbols}
            return all(self.hold_at(self.example | {x: 2 * self.example[x]}) for x in linked - {symbol})

        return {self.places[symbol] for symbol, size in self.example.items() if is_pinned(symbol, size)}

    def _span(self, condition: Any) -> range | None:
        """The consecutive sizes that a condition on one size allows, or None for any other condition.

        The range stops at _NO_LIMIT unless it is narrow.
        """
        if len(condition.free_symbols) != 1 or not condition.free_symbols <= self.example.keys():
            return None
        if isinstance(condition, sympy.Ne) or condition.has(sympy.Mod, Mod, PythonMod):
            return None
        (symbol,) = condition.free_symbols
        size = self.example[symbol]

        def holds(n: int) -> bool:
            return _all_hold([condition], {symbol: n})

        # An inequality is a limit that the code means to set, so it counts as narrow only below twice the
        # example. An equation mostly comes from int() and is not meant, so a far wider range counts.
        is_equation = isinstance(condition, sympy.Eq)
        far = size * (1024 if is_equation else 2)
        first = bisect.bisect(range(size), False, lo=1, key=holds)
        if holds(far):
            return None if is_equation else range(first, _NO_LIMIT)
        end = bisect.bisect(range(far), False, lo=size, key=lambda n: not holds(n))
        return range(first, end) if end - first > 1 else None

    def confined(self) -> dict[Place, range]:
        """The open places that take only a narrow range of sizes, with those sizes."""
        found: dict[Place, range] = {}
        for condition in self.conditions:
            if span := self._span(condition):
                place = self.places[next(iter(condition.free_symbols))]
                other = found.get(place, span)
                found[place] = range(max(span.start, other.start), min(span.stop, other.stop))
        return {place: span for place, span in found.items() if span.stop != _NO_LIMIT}

    def add_checks(self, graph: GraphBuilder, inputs: Mapping[str, Term]) -> None:
        """Adds a rondel.Check node for each condition, and for each input size that depends on others."""

        @functools.cache
        def size_at(place: Place) -> Term:
            return op("Cast", op("Gather", op("Shape", inputs[place[0]]), place[1]), to="float64")

        def check(condition: Any, places: Mapping[Any, Place]) -> None:
            used = {
                symbol: places[symbol] for symbol in sorted(condition.free_symbols, key=places.__getitem__)
            }
            names = {symbol: sympy.Symbol(f"{name}.shape[{axis}]") for symbol, (name, axis) in used.items()}
            with sympy.evaluate(False):
                shown = condition.xreplace(names)
            text = f"{shown.lhs} {shown.rel_op} {shown.rhs}" if shown.is_Relational else str(shown)
            if isinstance(condition, sympy.Eq) and (span := self._span(condition)):
                text = f"{span[0]} <= {next(iter(names.values()))} <= {span[-1]}"
            holds = _term(condition, graph, {symbol: size_at(place) for symbol, place in used.items()})
            op("rondel.Check", holds, message=f"sizes have {text}, as on the branch that was traced")

        other = sympy.Symbol("other")
        for place, size in self.sizes.items():
            if self.places.get(size) != place:
                check(sympy.Eq(other, size), {**self.places, other: place})
        for condition in self.conditions:
            check(condition, self.places)


def _kept_by_squeeze(node: Any) -> list[Any]:
    """The symbolic sizes that this node, if a squeeze, would drop at 1. The tracer assumes that none is 1."""
    if getattr(node.target, "_opname", "") != "squeeze":
        return []
    shape = node.args[0].meta["val"].shape
    axes = np.atleast_1d(node.args[1]).tolist() if len(node.args) > 1 else range(len(shape))
    return [shape[axis] for axis in axes if shape and not isinstance(shape[axis], int)]
