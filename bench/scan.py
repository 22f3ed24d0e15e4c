"""Times a training step through each cell of own_cells.py: as a loop, in JAX, and with rt.scan."""

import importlib
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from comparison import Work, compare_on_both, flags, report
from own_cells import CELLS, Cell
from torch._higher_order_ops.scan import scan as prototype_scan

import rondel.torch as rt

SHARED_NAMES = ["clip", "concatenate", "einsum", "exp", "maximum", "minimum", "sqrt", "tanh", "where"]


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

    def run() -> list[Any]:
        y = scan(step, state, inputs)[1]
        return [y.detach(), *torch.autograd.grad(y, [*parameters, *inputs], y.detach())]

    return Work(run)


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
        return jax.tree.leaves([y, backward(y)])

    compiled, arguments = jax.jit(forward_and_backward), jax.tree.map(jax.numpy.asarray, arrays_of(cell))
    return Work(lambda: jax.block_until_ready(compiled(*arguments)))


ENGINES: dict[str, Callable[[Cell], Work]] = {
    "Loop": partial(on_torch, plain_loop),
    "torch.compile on the step": partial(on_torch, plain_loop, compiles_step=True),
    "PyTorch's scan": partial(on_torch, by_prototype),
    "JAX": on_jax,
    "Rondel": partial(on_torch, rt.scan),
}


def prepare(case: Any, engine: str, _threads: int) -> Work:
    return ENGINES[engine](CELLS[case.name])


if __name__ == "__main__":
    parser = flags(__doc__)
    parser.add_argument("--peers", nargs="+", choices=list(ENGINES)[:-1], default=["Loop", "JAX"])
    args = parser.parse_args()
    cases = [SimpleNamespace(name=name) for name in CELLS]
    alone, shared = compare_on_both(prepare, cases, [*args.peers, "Rondel"], args)
    for results in [alone, shared][: min(args.threads, 2)]:
        report(results)
