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
from rondel.torch._aten import ASSERTIONS, CONVERTERS, Step, dtype_name, op_name
from rondel.torch._capture import capture
from rondel.torch._examples import at_other_sizes, named_leaves, tensors_of, without_ones
from rondel.torch._explain import modules_of
from rondel.torch._frozen import precision_of
from rondel.torch._guards import Guards
from rondel.torch._scan_export import keeping_steps
from rondel.torch._twin import Twin, refuse_state


def _named_outputs(outputs: Any) -> dict[str, Any]:
    return named_leaves(
        outputs, () if isinstance(outputs, Mapping) or hasattr(outputs, "_fields") else ("output",)
    )


def _path_of(node: torch.fx.Node) -> str:
    stack = list(node.meta.get("nn_module_stack", {}).values())
    return str(stack[-1][0]) if stack else ""


def _precisions(module: nn.Module) -> dict[str, str | None]:
    """The precision of each submodule by its path: None unless the submodule was frozen with one."""
    return {path: precision_of(each) for path, each in modules_of(module)}


def _open_or_fixed(size: Any) -> Any:
    """The size as a number if the trace has fixed it, and otherwise still symbolic.

    Where the code requires a size of 1, the tracer records only an upper bound of 2, so that counts as fixed.
    """
    if isinstance(size, int):
        return size
    bounds = size.node.shape_env.bound_sympy(size.node.expr)
    return size.node.hint if bounds.upper <= max(2, bounds.lower) else size


class _Conversion:
    """Converts an exported program into a Rondel graph, and collects every problem for a single error."""

    def __init__(
        self, module: nn.Module, program: torch.export.ExportedProgram, tests: list[Any], names: Sequence[str]
    ) -> None:
        self.module, self.program, self.graph = module, program, GraphBuilder()
        self.precisions = _precisions(module)
        self.values: dict[torch.fx.Node, Any] = {}
        self.problems: list[str] = []
        self.inputs: dict[str, Term] = {}
        self.sizes: dict[str, list[Any]] = {}  # of each input, as the tracer has them
        self._add_inputs(list(names))
        self.guards = Guards(program, self.sizes, tests)
        self.guards.add_checks(self.graph, self.inputs)

    def _symbol_names(self) -> dict[str, str]:
        """The names "steps" and "batch", keyed by the tracer's symbols for a recurrent layer's axes."""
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
                    constants[key] = self.graph.constant(tensor.detach().cpu(), spec.target)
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
            return None  # an input failed to convert, which has already been reported
        arguments, options = torch.fx.node.map_arg((node.args, node.kwargs), self.values.__getitem__)
        work = functools.partial(converter, Step(self.graph, node), *arguments, **options)
        path = _path_of(node)
        if precision := self.precisions.get(path):
            work = functools.partial(self.graph.in_precision, precision, work)
        return self.graph.in_scope(path.replace(".", "/"), work)

    def outputs(self) -> list[Any]:
        (last,) = self.program.graph.find_nodes(op="output")
        needed = {last, *(node for node in self.program.graph.nodes if op_name(node) in ASSERTIONS)}
        for node in reversed(self.program.graph.nodes):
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
    model: Model,
    expected: dict[str, Any],
    arguments: dict[str, Any],
    tolerance: float,
    may_refuse: bool = False,
) -> None:
    """Raises unless the model's outputs match `expected`. With `may_refuse`, the model may raise instead."""
    feeds = tensors_of(arguments)
    where = "for " + ", ".join(f"{name} {list(value.shape)}" for name, value in feeds.items())
    try:
        outputs = model.run(feeds)
    except Error as error:
        if may_refuse:  # unlike a wrong result, an error cannot mislead the user
            return
        raise Error(f"the exported model does not run {where}: {error}") from error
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
    """Converts the module's forward pass, in eval mode, to a `rondel.Model` that runs without PyTorch.

    The module is traced on the example arguments, and the model accepts other sizes wherever the code allows.
    Where the code branches on a size, the model follows the example's side, and refuses sizes that would take
    the other.

    Inputs take the names of forward's parameters; the parts of a tuple `hx` are "hx_0", "hx_1" and so on.
    Outputs are "output", or "output_0" and so on, or the keys of a dict.

    The model is checked against the module on the example and at other sizes. An output may differ by
    `tolerance` times its largest value: by default 1e-4, or 0.05 if a layer is frozen in low precision.
    """
    is_low_precision = any(each not in (None, "ieee") for each in _precisions(module).values())
    try:
        bound = inspect.signature(module.forward).bind(
            *([example_args] if isinstance(example_args, Tensor) else example_args), **(example_kwargs or {})
        )
    except TypeError as error:
        raise Error(f"the example does not fit forward: {error}") from error
    arguments = dict(bound.arguments)

    twin = Twin(module)

    def forward(values: dict[str, Any]) -> dict[str, Any]:
        bound.arguments.update(values)
        return _named_outputs(twin.module(*bound.args, **bound.kwargs))

    def call(values: dict[str, Any]) -> dict[str, Any]:
        return forward(_pytree.tree_map_only(Tensor, Tensor.clone, values))

    def trace(values: dict[str, Any], fixes_ones: bool) -> _Conversion:
        bound.arguments.update(values)
        try:
            program, tests = capture(twin.module, bound.args, bound.kwargs, fixes_ones)
        except Exception as error:
            raise Error(
                f"torch.export cannot follow the module: {str(error).strip().splitlines()[0]}"
            ) from error
        return _Conversion(twin.module, program, tests, list(tensors_of(arguments)))

    # The search for an order of contraction in einsum would fix the sizes.
    with torch.no_grad(), keeping_steps(), torch.backends.opt_einsum.flags(enabled=False):
        refuse_state(twin, forward, arguments)
        expected = call(arguments)
        traced = without_ones(arguments, call)
        conversion = trace(traced, fixes_ones=False)
        given, places = tensors_of(arguments), conversion.guards.places
        if not conversion.guards.hold_at(
            {each: given[name].shape[axis] for each, (name, axis) in places.items()}
        ):
            # The code takes a special path for a size of 1, and the user's example is on that path.
            traced, conversion = arguments, trace(arguments, fixes_ones=True)
        results = dict(zip(expected, conversion.outputs(), strict=True))
        outputs = {
            name: each if isinstance(each, Term) else conversion.graph.constant(each)
            for name, each in results.items()
            if each is not None
        }
        model = conversion.graph.model(conversion.inputs, outputs)
        tolerance = (0.05 if is_low_precision else 1e-4) if tolerance is None else tolerance
        _check(model, expected, arguments, tolerance)
        for count, (other, returned) in enumerate(at_other_sizes(traced, conversion.guards, call)):
            _check(model, returned, other, tolerance, may_refuse=count > 0)
    for name, shape in list(conversion.sizes.items())[:1]:
        if sum(not isinstance(size, int) for size in shape) < min(2, len(shape) - 1):
            warnings.warn(
                f"the module's code fixes sizes of {name}, which is {model.inputs[0].shape}; "
                "loops, len() and math's functions do that, and rondel.torch.scan does not",
                stacklevel=2,
            )
    return model
