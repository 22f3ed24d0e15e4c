"""The table of converters, and what a converter works with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree

from rondel._core import Error, Term
from rondel.graph import GraphBuilder
from rondel.graph import op as apply_op

Converter = Callable[..., Any]
_Converter = TypeVar("_Converter", bound=Converter)
# By the name of an ATen op, or by Python's operator. With complex values, the key is ("complex", name).
CONVERTERS: dict[Any, Converter] = {}


def dtype_name(dtype: torch.dtype) -> str:
    """The graph's dtype for these values, or their real parts. Half precision is computed in float32."""
    real = dtype.to_real()
    return "float32" if real in (torch.float16, torch.bfloat16) else str(real).removeprefix("torch.")


@dataclass(frozen=True)
class Complex:
    """A complex tensor, as two terms of the same shape. A graph has only real values."""

    real: Term
    imag: Term

    @staticmethod
    def from_pairs(pairs: Term) -> "Complex":
        """The inverse of `pairs`."""
        return Complex(*(apply_op("Gather", pairs, k, axis=-1) for k in (0, 1)))

    def pairs(self) -> Term:
        """The parts along a new last axis, as torch.view_as_real gives them."""
        return apply_op("Concat", *(apply_op("Unsqueeze", x, [-1]) for x in (self.real, self.imag)), axis=-1)


@dataclass
class Step:
    """One node of the FX graph while it is converted. `step.Relu(x)`, or any other op's name, adds that op.

    Symbolic sizes are int64 terms with no axes.
    """

    graph: GraphBuilder
    node: torch.fx.Node
    # Set if the graph will be differentiated. Some ops then take a slower form that has PyTorch's gradient.
    has_gradient: bool = False

    def __getattr__(self, op: str) -> Callable[..., Term]:
        return lambda *inputs, **attributes: self.graph.add(op, inputs, **attributes)[0]

    def example(self, argument: int | None = None) -> Any:
        """The tracer's fake value for the node's result, or for its argument at this index."""
        source = self.node if argument is None else self.node.args[argument]
        return source.meta["val"] if isinstance(source, torch.fx.Node) else source

    def cast(self, value: Any, dtype: torch.dtype | None = None) -> Any:
        """A term or a number as a term of `dtype`, by default that of the node's result. None stays None."""
        name = dtype_name(dtype or dtype_of(self.example()))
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


def dtype_of(example: Any) -> torch.dtype:
    if isinstance(example, tuple | list):
        return dtype_of(example[0])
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


def converts(*keys: Any) -> Callable[[_Converter], _Converter]:
    """A decorator that registers a converter under each of these keys of CONVERTERS."""

    def register(converter: _Converter) -> _Converter:
        CONVERTERS.update(dict.fromkeys(keys, converter))
        return converter

    return register


def refuse_if(condition: Any, what: str) -> None:
    if condition:
        raise Error(f"{what} is not supported")


def op_name(node: torch.fx.Node) -> Any:
    """The node's key in CONVERTERS: the name of its ATen op, or else its Python callable."""
    return getattr(node.target, "_opname", node.target)


def converter_for(node: torch.fx.Node) -> Converter:
    """Raises if the table has no converter for the node's op on its kind of numbers."""
    examples = _pytree.tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    is_complex = any(isinstance(each, Tensor) and each.is_complex() for each in examples)
    key = ("complex", op_name(node)) if is_complex else op_name(node)
    if key not in CONVERTERS:
        raise Error("it has no op in a graph" + " for complex numbers" * is_complex)
    return CONVERTERS[key]


def plain(op: str, **attributes: Any) -> Converter:
    """The converter to one op, whose inputs all have the dtype of the result."""
    return lambda step, *inputs: getattr(step, op)(*map(step.cast, inputs), **attributes)
