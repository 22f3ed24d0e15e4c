"""Times a training step through each cell of own_cells.py: as a loop, compiled, and with rt.scan."""

import argparse
import importlib
import os
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from own_cells import CELLS, Cell
from timing import best_median
from torch._higher_order_ops.scan import scan as prototype_scan

import rondel.torch as rt

SHARED_NAMES = ["clip", "concatenate", "einsum", "exp", "maximum", "minimum", "sqrt", "tanh", "where"]
Work = Callable[[], object]


def arrays_of(cell: Cell) -> tuple[list[Any], list[Any]]:
    random = np.random.default_rng(0)
    scaled = [
        random.standard_normal(s, np.float32) * s[max(len(s) - 2, 0)] ** -0.5
        for s in cell.parameters.values()
    ]
    return scaled, [random.standard_normal((cell.steps, *shape), np.float32) for shape in cell.inputs]


def step_of(cell: Cell, library: Any, parameters: Any, **spelt_apart: Any) -> Any:
    ops = SimpleNamespace(**{name: getattr(library, name) for name in SHARED_NAMES}, **spelt_apart)
    return partial(cell.step, ops, SimpleNamespace(**dict(zip(cell.parameters, parameters, strict=True))))


def plain_loop(step: Any, state: Any, inputs: Any) -> Any:
    outputs = []
    for frame in zip(*(x.unbind() for x in inputs), strict=True):
        state, y = step(state, frame)
        outputs.append(y)
    return state, torch.stack(outputs)


def by_prototype(step: Any, state: Any, inputs: Any) -> Any:
    def unaliased(state: Any, frame: Any) -> Any:
        state, y = step(state, frame)
        return tuple(each.clone() for each in state), y.clone()

    return prototype_scan(unaliased, state, inputs)


def on_torch(scan: Any, cell: Cell, compiles_step: bool = False) -> Work:
    parameters, inputs = (
        tuple(torch.from_numpy(a).requires_grad_() for a in group) for group in arrays_of(cell)
    )
    step = step_of(
        cell,
        torch,
        parameters,
        sigmoid=torch.sigmoid,
        log_sigmoid=torch.nn.functional.logsigmoid,
        stop_gradient=torch.detach,
    )
    torch.compiler.reset()
    step = torch.compile(step) if compiles_step else step
    state = tuple(torch.zeros(shape) for shape in cell.state)

    def run() -> object:
        y = scan(step, state, inputs)[1]
        return torch.autograd.grad(y, [*parameters, *inputs], y.detach())

    return run


def on_jax(cell: Cell) -> Work:
    jax = importlib.import_module("jax")
    apart = {
        "sigmoid": jax.nn.sigmoid,
        "log_sigmoid": jax.nn.log_sigmoid,
        "stop_gradient": jax.lax.stop_gradient,
    }

    def forward(parameters: Any, inputs: Any) -> Any:
        state = tuple(jax.numpy.zeros(shape) for shape in cell.state)
        return jax.lax.scan(step_of(cell, jax.numpy, parameters, **apart), state, tuple(inputs))[1]

    def forward_and_backward(*arguments: Any) -> Any:
        y, backward = jax.vjp(forward, *arguments)
        return y, backward(y)

    compiled, arguments = jax.jit(forward_and_backward), jax.tree.map(jax.numpy.asarray, arrays_of(cell))
    return lambda: jax.block_until_ready(compiled(*arguments))


ENGINES: dict[str, Callable[[Cell], Work]] = {
    "Loop": partial(on_torch, plain_loop),
    "torch.compile on the step": partial(on_torch, plain_loop, compiles_step=True),
    "PyTorch's scan": partial(on_torch, by_prototype),
    "JAX": on_jax,
    "Rondel": partial(on_torch, rt.scan),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", choices=[*CELLS, []], help="by default, all")
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # JAX has no other setting for its threads
    torch.set_num_threads(1)
    print(f"| Cell | {' | '.join(ENGINES)} |\n|---|{'--:|' * len(ENGINES)}")
    for name in parser.parse_args().cells or CELLS:
        times = []
        for make in ENGINES.values():
            try:
                times.append(f"{best_median(make(CELLS[name]), 2, 0.15) * 1e3:.3g}")
            except Exception as error:  # a peer is missing, or cannot trace this cell
                times.append(type(error).__name__)
        print(f"| {name} | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()
