"""Turns the recording of a step into an FX graph of pure ops that a Rondel graph has."""

import contextlib
import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._decomp import decomposition_table
from torch.utils import _pytree

from rondel.torch._aten import CONVERTERS
from rondel.torch._recording import Op, Recording, Slot, traits
from rondel.torch._step_ops import NOISE, REWRITES, with_gradient_of

_aten = torch.ops.aten
_DEEPEST_DECOMPOSITION = 6


class UnfusableError(Exception):
    """Why a step has to run as a plain loop. Its arguments are the reason and the user's line."""


def _example(value: Any) -> Any:
    return fx.node.map_arg(value, lambda node: node.meta["val"])


def _out_of_place(op: Any) -> Any:
    packet = getattr(_aten, traits[op].name, None)
    return getattr(packet, op._overloadname, packet and getattr(packet, packet.overloads()[0]))


class StepGraph:
    """A step's ops. Its placeholders are in four lists, and `results` are the next state and the outputs.

    Random ops become formulas of `noise`: placeholders for uniform or normal samples, which differ at each
    step.
    """

    def __init__(self, recorded: Recording, results: Sequence[Slot]) -> None:
        self.graph = fx.Graph()
        self._line = ""
        tensors = recorded.tensors
        self.arguments = [self._placeholder(each) for each in tensors[: recorded.argument_count]]
        self.captures = [self._placeholder(tensors[place]) for place in recorded.captures]
        self.numbers = [self._placeholder(each) for each in recorded.numbers]
        self.noise: list[fx.Node] = []
        self._varying = set(self.arguments)
        nodes = {
            **dict(enumerate(self.arguments)),
            **dict(zip(recorded.captures, self.captures, strict=True)),
        }
        for k, op in enumerate(recorded.ops):
            self._line = recorded.lines[k] if recorded.lines else ""
            self._add_recorded(op, recorded, nodes, 0)
        self.varying_places = {place for place, node in nodes.items() if node in self._varying}
        self.results = [nodes[slot.place] for slot in results]
        self._drop_unneeded()
        self._join_slices()

    def _placeholder(self, example: Any) -> fx.Node:
        node = self.graph.placeholder("given")
        node.meta["val"] = example
        return node

    def _node(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any], example: Any) -> fx.Node:
        node = self.graph.call_function(target, tuple(args), kwargs)
        node.meta.update(val=example, line=self._line)
        if not self._varying.isdisjoint(node.all_input_nodes):
            self._varying.add(node)
        return node

    def _size(self, size: torch.SymInt, is_alone_in_view: bool) -> Any:
        """An exported size stays symbolic if it follows from the inputs' sizes, or can be left to a view."""

        def built(expression: Any) -> Any:
            if expression.is_Integer:
                return int(expression)
            for node in (*self.arguments, *self.captures):
                for axis, each in enumerate(node.meta["val"].shape):
                    if isinstance(each, torch.SymInt) and each.node.expr == expression:
                        return self._node(_aten.sym_size.int, (node, axis), {}, size)
            if not (expression.is_Add or expression.is_Mul):
                raise LookupError
            combine = operator.add if expression.is_Add else operator.mul
            return functools.reduce(
                lambda *pair: self._node(combine, pair, {}, size), map(built, expression.args)
            )

        if is_alone_in_view and not (size.node.expr.is_number or size.node.expr.is_Symbol):
            return -1
        try:
            return built(size.node.expr)
        except LookupError:
            return -1 if is_alone_in_view else int(size)

    def _add_recorded(self, op: Op, recorded: Recording, nodes: dict[int, fx.Node], depth: int) -> None:
        def thawed(value: Any, may_infer: bool = False) -> Any:
            if isinstance(value, Slot):
                return self.numbers[value.place] if value.is_number else nodes[value.place]
            if isinstance(value, tuple):
                items: list[Any] = []
                for each in value:
                    is_free = not any(isinstance(k, int) and k == -1 for k in (*items, *value))
                    items.append(thawed(each, is_free and traits[op.function].name.endswith("view")))
                return items
            return self._size(value, may_infer) if isinstance(value, torch.SymInt) else value

        args, kwargs = (
            [thawed(each) for each in op.arguments],
            {key: thawed(each) for key, each in op.options},
        )
        if not op.results:
            given = _pytree.tree_leaves(args)
            # The op whose errors are checked is named later, as one that a graph lacks.
            is_read = op.function.namespace == "aten" and traits[op.function].name != "_linalg_check_errors"
            if is_read and any(isinstance(each, fx.Node) and each in self._varying for each in given):
                raise UnfusableError(
                    f"Python reads a value that changes from step to step ({op.function})", self._line
                )
            return
        examples = [recorded.tensors[place] if place >= 0 else None for place in op.results]
        for place, node in zip(
            op.results, self._add(op.function, args, kwargs, examples, depth), strict=False
        ):
            if node is not None and not op.has_gradient and depth == 0:
                node = self._node(_aten.detach.default, [node], {}, _example(node))
                if traits[op.function].mutates and _example(node).requires_grad:
                    node = self._expand(with_gradient_of, [node, args[0]], {}, depth)[0]
            if node is not None:
                nodes[place] = node

    def _add(
        self, op: Any, args: list[Any], kwargs: dict[str, Any], examples: list[Any], depth: int
    ) -> list[Any]:
        """Adds an op, or others that do the same, and returns a node for each result."""
        name, mutates, is_random, *_ = traits[op]
        if is_random:
            kind, formula = NOISE.get(op._opname, (None, None))
            if formula is None or kwargs.get("generator") is not None or examples[0].dtype != torch.float32:
                raise UnfusableError(f"it cannot sample {op}", self._line)
            self.noise.append(self._placeholder(torch.ones_like(examples[0])))
            self.noise[-1].meta["kind"] = kind
            self._varying.add(self.noise[-1])
            return self._expand(formula, [self.noise[-1], *args], kwargs, depth)
        op = (_out_of_place(op) or op) if mutates else op
        rewrite = getattr(op, "impl_aten", None) if op.namespace == "prims" else REWRITES.get(op)
        if rewrite is None and name not in CONVERTERS:
            is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(
                op.name(), "CompositeImplicitAutograd"
            )
            rewrite = op.decompose if is_composite else decomposition_table.get(op)
        if rewrite is not None and depth < _DEEPEST_DECOMPOSITION:
            # If that fails, the op stays, and the conversion names it.
            with contextlib.suppress(UnfusableError):
                return self._expand(rewrite, args, kwargs, depth)
        is_single = len(op._schema.returns) == 1 and isinstance(op._schema.returns[0].type, torch.TensorType)
        node = self._node(op, args, kwargs, examples[0] if is_single else examples)
        return (
            [node]
            if is_single
            else [self._node(operator.getitem, [node, k], {}, each) for k, each in enumerate(examples)]
        )

    def _expand(
        self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], depth: int
    ) -> list[Any]:
        """Adds the ops that `function` applies to these arguments."""
        given: dict[fx.Node, Any] = {}

        def value_of(node: fx.Node) -> Any:
            example = node.meta["val"]
            return given.setdefault(node, example.detach()) if isinstance(example, Tensor) else example

        values, options = fx.node.map_arg((args, kwargs), value_of)
        recorded = Recording(list(given.values()))
        with torch.no_grad():
            result = recorded.call(function, *_as_lists(values), **options)
        places = [None if each is None else recorded.slot(each).place for each in _pytree.tree_leaves(result)]
        if recorded.problem or recorded.captures or any(traits[op.function].is_random for op in recorded.ops):
            raise UnfusableError(f"{function} cannot be rewritten", self._line)
        nodes = dict(enumerate(given))
        for op in recorded.ops:
            self._add_recorded(op, recorded, nodes, depth + 1)
        return [None if place is None else nodes.get(place) for place in places]

    def _drop_unneeded(self) -> None:
        for node in reversed(self.graph.nodes):
            if node.op == "call_function" and not node.users and node not in self.results:
                self.graph.erase_node(node)

    def _join_slices(self) -> None:
        """Merges the slices that take a tensor apart into a split, whose gradient is one concatenation."""
        groups: dict[tuple[fx.Node, int], list[tuple[int, int, fx.Node]]] = defaultdict(list)
        for node in self.graph.find_nodes(op="call_function", target=_aten.slice.Tensor):
            given: list[Any] = list(node.args)
            source, axis, start, end, stride = given + [0, None, None, 1][len(given) - 1 :]
            shape = _example(source).shape
            if stride == 1 and all(isinstance(each, int | None) for each in (start, end, shape[axis])):
                start, end, _ = slice(start, end).indices(shape[axis])
                if 0 < end - start < shape[axis]:
                    groups[source, axis % len(shape)].append((start, end, node))
        for (source, axis), slices in groups.items():
            edges = sorted({0, _example(source).shape[axis], *(edge for each in slices for edge in each[:2])})
            if len(slices) == 1 or any(
                edges.index(end) != edges.index(start) + 1 for start, end, _ in slices
            ):
                continue
            with self.graph.inserting_before(min(node for *_, node in slices)):
                sizes = list(map(operator.sub, edges[1:], edges))
                pieces = self._node(_aten.split_with_sizes.default, [source, sizes, axis], {}, None)
            for start, _, node in slices:
                node.target, node.args = operator.getitem, (pieces, edges.index(start))

    def reaches_a_result(self) -> set[fx.Node]:
        """The nodes that a gradient can flow to from the results."""
        reached = set(self.results)
        for node in reversed(self.graph.nodes):
            is_real = any(
                isinstance(each, Tensor) and each.is_floating_point()
                for each in _pytree.tree_leaves(node.meta["val"])
            )
            passes = (is_real or node.meta["val"] is None) and getattr(node.target, "_opname", "") != "detach"
            if node in reached and passes:
                reached.update(node.all_input_nodes)
        return reached

    def forget_examples(self) -> None:
        for node in self.graph.nodes:
            node.meta.pop("val")

    def run(self, given: dict[fx.Node, Any]) -> list[Tensor]:
        """Runs the step in PyTorch, on a value for each placeholder."""
        values = dict(given)
        for node in self.graph.nodes:
            if node.op == "call_function":
                args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                values[node] = getattr(node.target, "overloadpacket", node.target)(*args, **kwargs)
        return [values[node] for node in self.results]


def _as_lists(values: Sequence[Any]) -> list[Any]:
    return [list(each) if isinstance(each, list) else each for each in values]
