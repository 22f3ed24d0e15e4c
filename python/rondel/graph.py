"""Building a graph op by op, and differentiating it. Ops have ONNX's names, inputs and attributes.

A `Term` is a symbolic value in a graph: an input, a constant or an op's output.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from rondel import _core
from rondel._core import Error, Term
from rondel._exchange import as_tensor
from rondel._model import Model

__all__ = ["GraphBuilder", "Term", "op"]

_Result = TypeVar("_Result")
ScanStep = Callable[[list[Term], list[Term]], Sequence[Term]]


def _result_of(enter: Callable[[Callable[[], None]], None], body: Callable[[], _Result]) -> _Result:
    """Calls `body` through `enter`, which discards its callback's result, and returns that result."""
    results = []
    enter(lambda: results.append(body()))
    return results[0]


class GraphBuilder:
    """Builds a graph op by op, and turns it into a Model. Each op is checked as it is added."""

    def __init__(self, _graph: _core.GraphBuilder | None = None) -> None:
        self._graph = _graph or _core.GraphBuilder()

    def input(self, name: str, shape: Sequence[int | str | None], dtype: Any = "float32") -> Term:
        """Adds an input. Each size is a number, a name such as "batch", or None for any size."""
        return self._graph.input(name, dtype, ["" if size is None else size for size in shape])

    def constant(self, values: Any, name: str = "") -> Term:
        """Adds a constant with a copy of `values`. Python floats become float32, and integers int64."""
        if isinstance(values, float | list | tuple) and np.asarray(values).dtype == np.float64:
            values = np.asarray(values, np.float32 if np.size(values) else np.int64)
        return self._graph.constant(as_tensor(values), name)

    def add(self, op: str, inputs: Sequence[Any], outputs: int = 1, /, **attributes: Any) -> list[Term]:
        """Adds a node for `op`, and returns its first `outputs` outputs.

        Each input is a term, values to make a constant from, or None to leave out an optional input.
        """
        terms = [
            Term() if each is None else each if isinstance(each, Term) else self.constant(each)
            for each in inputs
        ]
        return self._graph.add(op, terms, _plain(attributes), outputs)

    def scan(
        self, state: Sequence[Term], sequences: Sequence[Term], step: ScanStep, reverse: bool = False
    ) -> list[Term]:
        """Adds a loop along the first axis of `sequences`, from the end if `reverse`.

        `step(state, frames)` returns the next state and then any outputs. It is called once, and may use any
        other term. Returns the last state, and then each output with the steps along a new first axis.
        """
        return self._graph.scan(list(state), list(sequences), lambda *given: list(step(*given)), reverse)

    def loop(self, state: Sequence[Term], trips: Term, step: ScanStep) -> list[Term]:
        """A `scan` of `trips` steps, whose one frame is the number of the step."""
        return self._graph.loop(list(state), trips, lambda *given: list(step(*given)))

    def loop_while(
        self, condition: Term, state: Sequence[Term], step: Callable[[list[Term]], Sequence[Term]]
    ) -> list[Term]:
        """Adds a loop that runs if `condition` is true, and returns the last state.

        `step(state)` returns whether to go on, and then the next state.
        """
        return self._graph.loop_while(condition, list(state), lambda given: list(step(given)))

    def branch(
        self, condition: Term, if_true: Callable[[], Sequence[Term]], if_false: Callable[[], Sequence[Term]]
    ) -> list[Term]:
        """Adds a branch, and returns the results of the side that is taken. Only that side's nodes run."""
        return self._graph.branch(condition, lambda: list(if_true()), lambda: list(if_false()))

    def in_scope(self, name: str, body: Callable[[], _Result]) -> _Result:
        """Returns `body()`, and labels the nodes that it adds as part of a layer called `name`."""
        return _result_of(lambda call: self._graph.in_scope(name, call), body)

    def in_range(
        self, name: str, body: Callable[[], _Result], forward_color: int = -1, backprop_color: int = -1
    ) -> _Result:
        """Returns `body()`, and puts the nodes that it adds in a profiling range.

        The nodes run in the range "<name> forward", and their gradients in "<name> backprop".
        """
        return _result_of(lambda call: self._graph.in_range(name, forward_color, backprop_color, call), body)

    def in_precision(self, precision: str, body: Callable[[], _Result]) -> _Result:
        """Returns `body()`, and gives the nodes that it adds this precision, which overrides the model's."""
        return _result_of(lambda call: self._graph.in_precision(precision, call), body)

    def gradients(
        self, outputs: Sequence[Term], upstream: Sequence[Term], sources: Sequence[Term]
    ) -> list[Term]:
        """Adds the nodes of a backward pass, and returns the gradient of each of `sources`.

        `upstream` has the gradient of each of `outputs`.
        """
        return self._graph.gradients(list(outputs), list(upstream), list(sources))

    def tape(self) -> list[Term]:
        """The values that scans store for their gradients.

        To run the backward pass apart, make them outputs of one model and inputs of another.
        """
        return self._graph.tape()

    def model(
        self, inputs: Mapping[str, Term], outputs: Mapping[str, Term], threads: int | None = None
    ) -> Model:
        """A Model that computes `outputs` from `inputs`, each given by name.

        It holds only the nodes that the outputs need. Any term may be an input, which cuts off the nodes that
        computed it.
        """
        return Model(self._graph.model(list(inputs.items()), list(outputs.items()), threads or 0))


def _plain(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes as the plain numbers, strings and lists that the extension takes."""
    plain = {
        name: int(value) if isinstance(value, bool) else np.asarray(value).tolist()
        for name, value in attributes.items()
    }
    for name, value in plain.items():
        if not isinstance(value, int | float | str | list):
            raise Error(f"the attribute {name} is {value!r}, expected a number, text, or a list of them")
    return plain


def op(name: str, /, *inputs: Any, **attributes: Any) -> Term:
    """Adds a node to the graph of its inputs, and returns its first output: `op("Softmax", x, axis=1)`."""
    for each in inputs:
        if isinstance(each, Term) and each:
            return GraphBuilder(each._graph).add(name, inputs, **attributes)[0]
    raise Error(f"{name} is given no term")
