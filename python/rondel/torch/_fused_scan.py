"""Runs a StepGraph along a sequence as a Rondel Scan, forwards and backwards."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from rondel._core import Error, Term
from rondel._model import Model
from rondel.graph import GraphBuilder, op
from rondel.random import Generator
from rondel.torch._aten import Step, converter_for, dtype_name
from rondel.torch._step_graph import StepGraph, UnfusableError


def _has_shape_of(a: Term, b: Term) -> bool:
    try:
        return a.shape == b.shape
    except Error:  # not known until the model runs
        return True


def add_scan(
    graph: GraphBuilder,
    step: StepGraph,
    states: int,
    terms: dict[fx.Node, Term],
    reverse: bool,
    has_gradient: bool,
) -> list[Term]:
    """Adds the scan of `step`, and returns its last state and its outputs.

    `terms` has each placeholder's value: the first state, whole sequences, or what the step captures. A scan
    with a gradient stands in for PyTorch's loop, so it computes only in float32.
    """
    varying = [*step.arguments, *step.noise]

    def body(state: list[Term], frames: list[Term]) -> list[Term]:
        values: dict[fx.Node, Any] = {**terms, **dict(zip(varying, [*state, *frames], strict=True))}
        for node in (node for node in step.graph.nodes if node.op == "call_function"):
            example = node.meta["val"]
            try:
                converter = converter_for(node)
                if isinstance(example, Tensor) and (
                    example.is_complex()
                    or (has_gradient and example.is_floating_point() and example.dtype != torch.float32)
                ):
                    raise Error(f"its result is {example.dtype}")
                args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                convert = partial(converter, Step(graph, node, has_gradient), *args, **kwargs)
                values[node] = graph.in_scope(f"{node.target} at {node.meta['line']}", convert)
            except (Error, TypeError, IndexError) as error:
                raise UnfusableError(f"{node.target}: {error}", node.meta["line"]) from error
        results = [values[node] for node in step.results]
        # Where open sizes hide that a state keeps its shape, a reshape says so.
        for k, before in enumerate(state):
            if not _has_shape_of(results[k], before):
                results[k] = op("Reshape", results[k], op("Shape", before), allowzero=1)
        return results

    given = [terms[node] for node in varying]
    return graph.scan(given[:states], given[states:], body, reverse)


def _run(model: Model, tensors: Sequence[Tensor]) -> list[Tensor]:
    dense = [each.resolve_neg().contiguous() for each in tensors]
    dense = [each.clone() if each.data_ptr() % each.element_size() else each for each in dense]
    results = model._model.run_inside_torch(
        [(each.data_ptr(), each.shape) for each in dense], torch.get_num_threads()
    )
    return [torch.from_numpy(each.numpy()) for each in results]


def _named(terms: Sequence[Term], prefix: str) -> dict[str, Term]:
    return {f"{prefix}{k}": term for k, term in enumerate(terms)}


class FusedScan:
    """The models for one recorded step, at any number of steps.

    Their inputs are the state, the sequences, the captured tensors, any noise, and the Python numbers as one
    vector. `on_slow_gradient` is called when a backward pass has to be left to PyTorch.
    """

    def __init__(
        self,
        step: StepGraph,
        states: int,
        reverse: bool,
        wants_gradient: Sequence[bool],
        on_slow_gradient: Callable[[str], None],
    ) -> None:
        self.step, self.states, self.reverse, self.on_slow_gradient = step, states, reverse, on_slow_gradient
        self.graph = GraphBuilder()
        self.placeholders = [*step.arguments, *step.captures, *step.noise]
        self.noise = [(node.meta["kind"], tuple(node.meta["val"].shape)) for node in step.noise]
        sequences = {*step.arguments[states:], *step.noise}
        self.inputs = [
            self.graph.input(
                node.name,
                ["steps"] * (node in sequences) + list(node.meta["val"].shape),
                dtype_name(node.meta["val"].dtype),
            )
            for node in self.placeholders
        ]
        terms = dict(zip(self.placeholders, self.inputs, strict=True))
        self.inputs.append(self.graph.input("numbers", [len(step.numbers)]))
        terms |= {
            node: self.graph.add("Gather", [self.inputs[-1], k])[0] for k, node in enumerate(step.numbers)
        }
        self.outputs = add_scan(self.graph, step, states, terms, reverse, has_gradient=True)

        reached = step.reaches_a_result()
        self.sources = [
            k for k, is_wanted in enumerate(wants_gradient) if is_wanted and self.placeholders[k] in reached
        ]
        self._backward_models: dict[tuple[int, ...], Model] = {}
        self._building = threading.Lock()
        self.tape: list[Term] = []
        if self.sources:
            # Any other set of upstream gradients needs only part of this tape.
            self._gradients([k for k, term in enumerate(self.outputs) if term.dtype == "float32"])
            self.tape = self.graph.tape()
        self.forward_model = self.graph.model(
            _named(self.inputs, "x"), _named([*self.outputs, *self.tape], "y")
        )
        step.forget_examples()

    def _gradients(self, outputs: Sequence[int]) -> tuple[list[Term], list[Term]]:
        """Adds a backward pass from these outputs. Returns its new inputs and its results."""
        upstream = [self.graph.input("upstream", self.outputs[k].shape) for k in outputs]
        sources = [self.inputs[k] for k in self.sources]
        return upstream, self.graph.gradients([self.outputs[k] for k in outputs], upstream, sources)

    def backward_model(self, outputs: tuple[int, ...]) -> Model:
        with self._building:
            if outputs not in self._backward_models:
                upstream, gradients = self._gradients(outputs)
                inputs = _named([*self.inputs, *self.tape, *upstream], "x")
                self._backward_models[outputs] = self.graph.model(inputs, _named(gradients, "y"))
            return self._backward_models[outputs]

    def __call__(self, tensors: list[Tensor], numbers: Sequence[float]) -> Sequence[Tensor]:
        """The last state and the outputs, from the state, the sequences and the captured tensors."""
        if self.noise:
            generator = Generator(int(torch.randint(2**62, (), device="cpu")))
            steps = len(tensors[self.states])
            tensors = tensors + [
                torch.from_numpy(getattr(generator, kind)((steps, *shape))) for kind, shape in self.noise
            ]
        tensors = [*tensors, torch.tensor(numbers, dtype=torch.float32, device="cpu")]
        return RondelScan.apply(self, *tensors) if self.sources else _run(self.forward_model, tensors)

    def replay(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Runs the recorded ops as a PyTorch loop, which can be differentiated any number of times."""
        step, states = self.step, self.states
        given: dict[fx.Node, Any] = dict(
            zip([*self.placeholders, *step.numbers], [*tensors[:-1], *tensors[-1].tolist()], strict=True)
        )
        sequences = {node: given[node].unbind() for node in (*step.arguments[states:], *step.noise)}
        outputs = []
        for t in range(len(tensors[states]))[:: -1 if self.reverse else 1]:
            results = step.run({**given, **{node: frames[t] for node, frames in sequences.items()}})
            given.update(zip(step.arguments[:states], results, strict=False))
            outputs.append(results[states:])
        stacks = [torch.stack(each) for each in zip(*outputs[:: -1 if self.reverse else 1], strict=True)]
        return [*(given[node] for node in step.arguments[:states]), *stacks]


class RondelScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scan: FusedScan, *tensors: Tensor) -> tuple[Tensor, ...]:
        results = _run(scan.forward_model, tensors)
        outputs, tape = results[: len(scan.outputs)], results[len(scan.outputs) :]
        ctx.scan = scan
        ctx.save_for_backward(*tensors, *tape)
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        scan, saved = ctx.scan, ctx.saved_tensors
        given = {k: each for k, each in enumerate(upstream) if each is not None and not each._is_zerotensor()}
        if not given:
            found: Sequence[Tensor | None] = [None] * len(scan.sources)
        elif torch.is_grad_enabled() or not all(map(torch._C._has_storage, given.values())):
            scan.on_slow_gradient("a second derivative or a batched gradient is taken")
            found = _gradients_by_replay(scan, saved[: len(scan.inputs)], given)
        else:
            try:
                found = _run(scan.backward_model(tuple(given)), [*saved, *given.values()])
            except Error as error:
                scan.on_slow_gradient(str(error))
                found = _gradients_by_replay(scan, saved[: len(scan.inputs)], given)
        gradients = dict(zip(scan.sources, found, strict=True))
        return None, *map(gradients.get, range(len(scan.inputs)))


def _gradients_by_replay(
    scan: FusedScan, tensors: Sequence[Tensor], upstream: dict[int, Tensor]
) -> Sequence[Tensor | None]:
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views, so that autograd does not also follow a path by which one input was made from another.
        aliases = [each.view_as(each) for each in tensors]
        outputs = scan.replay(aliases)
    used = [k for k in upstream if outputs[k].requires_grad]
    if not used:
        return [None] * len(scan.sources)
    return torch.autograd.grad(
        [outputs[k] for k in used],
        [aliases[k] for k in scan.sources],
        [upstream[k] for k in used],
        create_graph=create_graph,
        allow_unused=True,
    )
