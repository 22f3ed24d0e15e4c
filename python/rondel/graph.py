"""Building a graph op by op, and its gradients. Ops have ONNX's names, inputs and attributes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from rondel import _core
from rondel._core import Error, Term
from rondel._exchange import as_tensor
from rondel._model import Model

__all__ = ["GraphBuilder", "Term", "op"]

_Result = TypeVar("_Result")


def _result_of(enter: Callable[[Callable[[], None]], None], body: Callable[[], _Result]) -> _Result:
    results = []
    enter(lambda: results.append(body()))
    return results[0]


class GraphBuilder:
    """Each op is checked as it is added."""

    def __init__(self, _graph: _core.GraphBuilder | None = None) -> None:
        self._graph = _graph or _core.GraphBuilder()

    def input(self, name: str, shape: Sequence[int | str | None], dtype: Any = "float32") -> Term:
        """A size is a number, a name, or None for any."""
        return self._graph.input(name, dtype, ["" if size is None else size for size in shape])

    def constant(self, values: Any, name: str = "") -> Term:
        """Shares an array. Python's floats become float32, and its integers int64."""
        if isinstance(values, float | list | tuple) and np.asarray(values).dtype == np.float64:
            values = np.asarray(values, np.float32 if np.size(values) else np.int64)
        return self._graph.constant(as_tensor(values), name)

    def add(self, op: str, inputs: Sequence[Any], outputs: int = 1, /, **attributes: Any) -> list[Term]:
        """The first `outputs` outputs of a new node. An input is a term, values for a constant, or None."""
        terms = [
            Term() if each is None else each if isinstance(each, Term) else self.constant(each)
            for each in inputs
        ]
        return self._graph.add(op, terms, _plain(attributes), outputs)

    def in_scope(self, name: str, body: Callable[[], _Result]) -> _Result:
        """Returns body(), whose nodes are in a layer of this name."""
        return _result_of(lambda call: self._graph.in_scope(name, call), body)

    def in_range(
        self, name: str, body: Callable[[], _Result], forward_color: int = -1, backprop_color: int = -1
    ) -> _Result:
        """Returns body(), whose nodes run in "<name> forward", and their gradients in "<name> backprop"."""
        return _result_of(lambda call: self._graph.in_range(name, forward_color, backprop_color, call), body)

    def in_precision(self, precision: str, body: Callable[[], _Result]) -> _Result:
        """Returns body(), whose nodes have this precision, whatever the model's."""
        return _result_of(lambda call: self._graph.in_precision(precision, call), body)

    def gradients(
        self, outputs: Sequence[Term], upstream: Sequence[Term], sources: Sequence[Term]
    ) -> list[Term]:
        """Takes the gradients of `outputs` back to `sources`."""
        return self._graph.gradients(list(outputs), list(upstream), list(sources))

    def model(
        self, inputs: Mapping[str, Term], outputs: Mapping[str, Term], threads: int | None = None
    ) -> Model:
        return Model(self._graph.model(list(inputs.items()), list(outputs.items()), threads or 0))


def _plain(attributes: Mapping[str, Any]) -> dict[str, Any]:
    plain = {
        name: int(value) if isinstance(value, bool) else np.asarray(value).tolist()
        for name, value in attributes.items()
    }
    for name, value in plain.items():
        if not isinstance(value, int | float | str | list):
            raise Error(f"the attribute {name} is {value!r}, expected a number, text, or a list of them")
    return plain


def op(name: str, /, *inputs: Any, **attributes: Any) -> Term:
    """The first output of a new node in its inputs' graph, as in op("Softmax", x, axis=1)."""
    for each in inputs:
        if isinstance(each, Term) and each:
            return GraphBuilder(each._graph).add(name, inputs, **attributes)[0]
    raise Error(f"{name} is given no term")
