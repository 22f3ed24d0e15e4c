"""From the FX graph of a trace to a Rondel graph."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.export.graph_signature import InputKind

from rondel._core import Error, Term
from rondel.graph import GraphBuilder
from rondel.torch._aten import Complex, Step, converter_for, dtype_name, op_name
from rondel.torch._aten.elementwise import ASSERTIONS
from rondel.torch._exporter.axes import symbol_names
from rondel.torch._exporter.control_flow import is_marker, nested
from rondel.torch._exporter.forward import as_array
from rondel.torch._exporter.guards import Guards


def _own_name(path: str) -> str:
    """A path within the user's module, from one within the Forward that holds it."""
    return path.partition(".")[2] if path.partition(".")[0] == "module" else path


def _path_of(node: fx.Node) -> str:
    stack = list(node.meta.get("nn_module_stack", {}).values())
    parts = _own_name(str(stack[-1][0])) if stack else "", node.meta.get("custom", {}).get("script_layer")
    return ".".join(filter(None, parts))


def _as_term(value: Any) -> Any:
    return value.pairs() if isinstance(value, Complex) else value


def _as_value(term: Term, example: Tensor) -> Term | Complex:
    """The inverse of `_as_term`."""
    return Complex.from_pairs(term) if example.is_complex() else term


def _open_or_fixed(size: Any) -> Any:
    """The size as a number if the trace has fixed it, and otherwise still symbolic.

    Where the code requires a size of 1, the tracer records only an upper bound of 2, so that counts as fixed.
    """
    if isinstance(size, int):
        return size
    bounds = size.node.shape_env.bound_sympy(size.node.expr)
    return size.node.hint if bounds.upper <= max(2, bounds.lower) else size


class Conversion:
    """Converts an exported program, and collects every problem for a single error.

    `names` are those of the program's tensor inputs, and `precisions` those of the submodules, by their
    paths.
    """

    def __init__(
        self,
        program: torch.export.ExportedProgram,
        tests: list[Any],
        names: Sequence[str],
        precisions: Mapping[str, str | None],
    ) -> None:
        self.program, self.precisions, self.graph = program, precisions, GraphBuilder()
        self.values: dict[fx.Node, Any] = {}  # None for a node that could not be converted
        self.bodies: dict[fx.Node, list[list[fx.Node]]] = {}
        self.problems: list[str] = []
        self.inputs: dict[str, Term] = {}
        self.sizes: dict[str, list[Any]] = {}  # of each input, as the tracer has them
        self._add_inputs(list(names))
        self.guards = Guards(program, self.sizes, tests)
        self.guards.add_checks(self.graph, self.inputs)

    def _add_inputs(self, names: list[str]) -> None:
        stored, constants = {**self.program.state_dict, **self.program.constants}, {}
        symbols = symbol_names(self.program.graph)
        for node, spec in zip(
            self.program.graph.find_nodes(op="placeholder"),
            self.program.graph_signature.input_specs,
            strict=True,
        ):
            example = node.meta.get("val")
            if spec.target is not None:
                tensor: Any = stored[spec.target]
                key = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj()
                if key not in constants and node.users:
                    constants[key] = _as_value(
                        self.graph.constant(as_array(tensor), _own_name(spec.target)), tensor
                    )
                self.values[node] = constants.get(key)
            elif isinstance(example, Tensor) and spec.kind == InputKind.USER_INPUT:
                name = names.pop(0)
                self.sizes[name] = [_open_or_fixed(size) for size in example.shape]
                shape = [
                    size if isinstance(size, int) else symbols.setdefault(str(size), f"{name}_{axis}")
                    for axis, size in enumerate(self.sizes[name])
                ]
                shape += [2] * example.is_complex()
                self.inputs[name] = self.graph.input(name, shape, dtype_name(example.dtype))
                self.values[node] = _as_value(self.inputs[name], example)
            else:
                self.values[node] = example

    def _value(self, node: fx.Node) -> Any:
        """The node's value. The tracer may reuse a size or a view from within a body, which is made again."""
        if node not in self.values:
            is_size = not isinstance(node.meta.get("val"), Tensor | list | tuple)
            is_view = node.target is operator.getitem or getattr(node.target, "is_view", False)
            if not (is_size or is_view or is_marker(node)):
                raise Error("it reads a tensor that the body of a while_loop or a cond changed in place")
            self.values[node] = self._convert(node)
        return self.values[node]

    def _body(self, nodes: list[fx.Node], results: Any, state: Sequence[Term] = ()) -> list[Term]:
        outside = dict(self.values)
        self.values[nodes[0]] = list(map(_as_value, state, nodes[0].meta["val"]))
        self._convert_all(nodes[1:])
        terms = [_as_term(self._value(each)) for each in results]
        self.values = outside
        if None in terms:
            raise Error("its body cannot be exported")
        return terms

    def _control_flow(self, node: fx.Node) -> Any:
        arguments: Any = node.args
        first, *lists = arguments
        if op_name(node) == "enter":
            return list(map(self._value, lists[0]))
        condition, bodies = self._value(first), self.bodies[node]
        if op_name(node) == "branch":
            sides = (functools.partial(self._body, *each) for each in zip(bodies, lists, strict=True))
            terms = self.graph.branch(condition, *sides)
        else:
            state = [_as_term(self._value(each)) for each in lists[0]]
            terms = self.graph.loop_while(
                condition, state, functools.partial(self._body, bodies[0], lists[1])
            )
        return list(map(_as_value, terms, node.meta["val"]))

    def _convert(self, node: fx.Node) -> Any:
        if is_marker(node):
            return self._control_flow(node)
        converter = converter_for(node)
        if any(self._value(each) is None for each in node.all_input_nodes):
            return None  # which has already been reported
        arguments, options = fx.node.map_arg((node.args, node.kwargs), self._value)
        work = functools.partial(converter, Step(self.graph, node), *arguments, **options)
        path = _path_of(node)
        if precision := self.precisions.get(path):
            work = functools.partial(self.graph.in_precision, precision, work)
        return self.graph.in_scope(path.replace(".", "/"), work)

    def _convert_all(self, nodes: Sequence[fx.Node]) -> None:
        for node in nodes:
            try:
                self.values[node] = self._convert(node)
            except (Error, TypeError, IndexError) as error:
                self.values[node] = None
                self.problems.append(f"{_path_of(node) or 'forward'}: {node.target}: {error}")

    def outputs(self) -> list[Term | None]:
        """Converts the graph, and returns a term for each of its results that is not None."""
        nodes = self.program.graph.nodes
        (last,) = self.program.graph.find_nodes(op="output")
        # The results start with the last values of any buffers that are overwritten, and never read.
        results: Any = last.args[0]
        results = results[len(results) - len(self.program.graph_signature.user_outputs) :]
        needed = {node for node in nodes if node in results or op_name(node) in ASSERTIONS or is_marker(node)}
        for node in reversed(nodes):
            needed.update(node.all_input_nodes if node in needed else ())
        outermost, self.bodies = nested(
            node for node in nodes if node.op == "call_function" and node in needed
        )
        self._convert_all(outermost)
        if self.problems:
            raise Error("the module cannot be exported:\n  " + "\n  ".join(dict.fromkeys(self.problems)))
        values = (_as_term(self._value(each)) if isinstance(each, fx.Node) else each for each in results)
        return [each if isinstance(each, Term | None) else self.graph.constant(each) for each in values]
