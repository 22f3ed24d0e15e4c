"""Recognises the batch, the steps and a spectrum's two parts among the open axes of a trace's inputs.

A stream needs these to work out the shape of one frame.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import sympy
import torch

from rondel.torch._aten import op_name
from rondel.torch._exporter.guards import Guards, Place
from rondel.torch._scan_export import first_sequence


def _expression(size: Any) -> Any:
    return sympy.Integer(size) if isinstance(size, int) else size.node.expr


def _sequences(graph: torch.fx.Graph) -> Iterator[torch.Tensor]:
    """A [steps, batch, ...] value of each recurrent layer and scan."""
    for node in graph.nodes:
        if node.target is torch.ops.rondel.rnn.default:
            yield node.meta["val"][0]
        elif op_name(node) == "scan" and (sequence := first_sequence(node)).dim() >= 3:
            yield sequence


def symbol_names(graph: torch.fx.Graph) -> dict[str, str]:
    """The names "steps" and "batch", keyed by the tracer's symbols for those sizes."""
    steps, batches = ([_expression(each.shape[axis]) for each in _sequences(graph)] for axis in (0, 1))
    convolved = [_expression(x.meta["val"].shape[0]) for x in graph.nodes if op_name(x) == "convolution"]
    inputs = (node.meta.get("val") for node in graph.find_nodes(op="placeholder"))
    firsts = [_expression(x.shape[0]) for x in inputs if isinstance(x, torch.Tensor) and x.dim() > 1]
    # A module may fold channels or bands into its batch. The batch is then the factor that leads an input.
    batches += [x for size in batches + convolved for x in sympy.Mul.make_args(size) if x in firsts]
    # Frames that a convolution takes as its batch are no batch if the number of steps depends on them.
    batches = [x for x in batches if not any(size.has(x) for size in steps)]
    names = {}
    for name, sizes in ("steps", steps), ("batch", batches):
        if symbols := [size for size in sizes if size.is_Symbol]:
            names[str(symbols[0])] = name
    return names


def pairs(graph: torch.fx.Graph, guards: Guards) -> set[Place]:
    """The open axes of size 2 that are taken apart by the indices 0 and 1, as a spectrum's two parts are."""
    indices = defaultdict(set)
    for node in graph.nodes:
        if op_name(node) == "select":
            x, axis, index = node.args
            indices[_expression(x.meta["val"].shape[axis])].add(index)
    return {
        (name, axis)
        for symbol, (name, axis) in guards.places.items()
        if axis > 0 and guards.example[symbol] == 2 and indices[symbol] == {0, 1}
    }
