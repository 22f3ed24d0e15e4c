"""From a PyTorch module to a rondel.Model."""

import functools
import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree

from rondel._core import Error, Term
from rondel._model import Model
from rondel.graph import GraphBuilder
from rondel.torch._aten import CONVERTERS, Step, dtype_name, op_name
from rondel.torch._capture import capture, evaluating
from rondel.torch._examples import at_other_sizes, named_leaves, tensors_of, without_ones
from rondel.torch._swap import modules_of


def _named_outputs(outputs: Any) -> dict[str, Any]:
    return named_leaves(
        outputs, () if isinstance(outputs, Mapping) or hasattr(outputs, "_fields") else ("output",)
    )


def _path_of(node: torch.fx.Node) -> str:
    stack = list(node.meta.get("nn_module_stack", {}).values())
    return str(stack[-1][0]) if stack else ""


def _precisions(module: nn.Module) -> dict[str, str | None]:
    """Those of frozen layers, by path."""
    return {path: getattr(each, "_rondel_precision", None) for path, each in modules_of(module)}


def _open_or_fixed(size: Any) -> Any:
    """The tracer bounds a size by 2 where the code asks for 1."""
    if isinstance(size, int):
        return size
    bounds = size.node.shape_env.bound_sympy(size.node.expr)
    return size.node.hint if bounds.upper <= max(2, bounds.lower) else size


class _Conversion:
    def __init__(
        self, module: nn.Module, program: torch.export.ExportedProgram, names: Sequence[str]
    ) -> None:
        self.module, self.program, self.graph = module, program, GraphBuilder()
        self.precisions = _precisions(module)
        self.values: dict[torch.fx.Node, Any] = {}
        self.problems: list[str] = []
        self.inputs: dict[str, Term] = {}
        self.sizes: dict[str, list[Any]] = {}  # of each input, as the tracer has them
        self._add_inputs(list(names))

    def _symbol_names(self) -> dict[str, str]:
        names: dict[str, str] = {}
        for node in self.program.graph.find_nodes(op="call_function", target=torch.ops.rondel.rnn.default):
            sequence = node.meta["val"][0]
            for size, name in zip(sequence.shape, ("steps", "batch"), strict=False):
                if name not in names.values():
                    names.setdefault(str(size), name)
        return names

    def _add_inputs(self, names: list[str]) -> None:
        stored, symbols, constants = (
            {**self.program.state_dict, **self.program.constants},
            self._symbol_names(),
            {},
        )
        for node, spec in zip(
            self.program.graph.find_nodes(op="placeholder"),
            self.program.graph_signature.input_specs,
            strict=True,
        ):
            example = node.meta.get("val")
            if spec.target is not None:
                tensor: Any = stored[spec.target]
                key = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
                if key not in constants and node.users:
                    constants[key] = self.graph.constant(
                        tensor.detach().cpu().clone(memory_format=torch.contiguous_format), spec.target
                    )
                self.values[node] = constants.get(key)
            elif isinstance(example, Tensor):
                name = names.pop(0)
                self.sizes[name] = [_open_or_fixed(size) for size in example.shape]
                shape = [
                    size if isinstance(size, int) else symbols.setdefault(str(size), f"{name}_{axis}")
                    for axis, size in enumerate(self.sizes[name])
                ]
                self.values[node] = self.inputs[name] = self.graph.input(
                    name, shape, dtype_name(example.dtype)
                )
            else:
                self.values[node] = example

    def _convert(self, node: torch.fx.Node) -> Any:
        converter = CONVERTERS.get(op_name(node))
        if converter is None:
            raise Error("it has no op in a graph")
        if any(each not in self.values for each in node.all_input_nodes):
            return None  # an earlier problem
        arguments, options = torch.fx.node.map_arg((node.args, node.kwargs), self.values.__getitem__)
        work = functools.partial(converter, Step(self.graph, node), *arguments, **options)
        path = _path_of(node)
        if precision := self.precisions.get(path):
            work = functools.partial(self.graph.in_precision, precision, work)
        return self.graph.in_scope(path.replace(".", "/"), work)

    def outputs(self) -> list[Any]:
        (last,) = self.program.graph.find_nodes(op="output")
        needed = {last}
        for node in reversed(self.program.graph.nodes):  # leaves out the tracer's assertions
            needed.update(node.all_input_nodes if node in needed else ())
        for node in self.program.graph.nodes:
            try:
                if (
                    node.op == "call_function"
                    and node in needed
                    and (result := self._convert(node)) is not None
                ):
                    self.values[node] = result
            except (Error, TypeError, IndexError) as error:
                self.problems.append(
                    f"{_path_of(node) or type(self.module).__name__}: {node.target}: {error}"
                )
        signature = self.program.graph_signature
        changed = [*signature.buffers_to_mutate.values(), *signature.user_inputs_to_mutate.values()]
        self.problems += [f"{name}: it is changed in place; return the new value instead" for name in changed]
        if self.problems:
            raise Error("the module cannot be exported:\n  " + "\n  ".join(dict.fromkeys(self.problems)))
        results: Any = last.args[0]
        return [self.values[each] if isinstance(each, torch.fx.Node) else each for each in results]


def _check(
    model: Model, expected: dict[str, Any], arguments: dict[str, Any], tolerance: float, guard: Any = None
) -> None:
    feeds = tensors_of(arguments)
    where = "for " + ", ".join(f"{name} {list(value.shape)}" for name, value in feeds.items())
    try:
        outputs = model.run(feeds)
    except Error as error:
        if guard is not None:  # an error there misleads nobody
            return
        raise Error(f"the exported model does not run {where}: {error}") from error
    where += "" if guard is None else f", as the code branches on a size ({guard})"
    for name, ours in outputs.items():
        theirs = torch.as_tensor(expected[name]).cpu().double().numpy()
        differs = f"the exported model differs {where}: {name} is"
        if ours.shape != theirs.shape:
            raise Error(f"{differs} {list(ours.shape)}, expected {list(theirs.shape)}")
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1e-3)
        if not np.allclose(ours, theirs, rtol=0, atol=tolerance * scale, equal_nan=True):
            raise Error(f"{differs} off by {np.abs(ours - theirs).max():.3g}, of {scale:.3g}")


def export(
    module: nn.Module,
    example_args: Any,
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    tolerance: float | None = None,
) -> Model:
    """The module's forward pass in eval mode, as a model whose sizes stay open wherever the code allows.

    Inputs are named as forward's parameters, and the parts of a tuple as "hx_0". Outputs are "output", or
    "output_0" and so on, or the keys of a dict. The model is checked against the module on the example and at
    other sizes, to `tolerance` of an output's largest value: by default 1e-4, or 0.05 with narrow frozen
    layers.
    """
    is_narrow = any(each not in (None, "ieee") for each in _precisions(module).values())
    try:
        bound = inspect.signature(module.forward).bind(
            *([example_args] if isinstance(example_args, Tensor) else example_args), **(example_kwargs or {})
        )
    except TypeError as error:
        raise Error(f"the example does not fit forward: {error}") from error
    arguments = dict(bound.arguments)

    def call(values: dict[str, Any]) -> dict[str, Any]:
        bound.arguments.update(_pytree.tree_map_only(Tensor, Tensor.clone, values))
        return _named_outputs(module(*bound.args, **bound.kwargs))

    with evaluating(module):
        expected = call(arguments)
        for name, again in call(arguments).items():
            if isinstance(again, Tensor) and not torch.allclose(again, expected[name], equal_nan=True):
                raise Error(f"{name} changes from call to call; pass state, and random values, as arguments")
        traced = without_ones(arguments, call)
        bound.arguments.update(traced)
        try:
            program = capture(module, bound.args, bound.kwargs)
        except Exception as error:
            raise Error(
                f"torch.export cannot follow the module: {str(error).strip().splitlines()[0]}"
            ) from error
        conversion = _Conversion(module, program, list(tensors_of(arguments)))
        results = dict(zip(expected, conversion.outputs(), strict=True))
        outputs = {
            name: each if isinstance(each, Term) else conversion.graph.constant(each)
            for name, each in results.items()
            if each is not None
        }
        model = conversion.graph.model(conversion.inputs, outputs)
        tolerance = (0.05 if is_narrow else 1e-4) if tolerance is None else tolerance
        _check(model, expected, arguments, tolerance)
        for other, guard in at_other_sizes(traced, conversion.sizes, call):
            _check(model, call(other), other, tolerance, guard)
    for name, shape in list(conversion.sizes.items())[:1]:
        if sum(not isinstance(size, int) for size in shape) < min(2, len(shape) - 1):
            warnings.warn(
                f"the module's code fixes sizes of {name}, which is {model.inputs[0].shape}; "
                "loops, len() and math's functions do that",
                stacklevel=2,
            )
    return model
