"""Estimates a layer's floor: the least time that it could take, from peak rates measured on this machine.

A GEMM takes the longer of two times: its arithmetic at the peak rate, and reading its weights from the level
of memory that they fit in. A step adds its gates' activations at their best rate, and is never faster than a
step of a layer with one hidden unit.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from cases import Case, Step
from timing import best_median

import rondel.torch as rt
from rondel import _core
from rondel.graph import GraphBuilder

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
ACTIVATIONS = {"LSTM": 5, "GRU": 3, "RNN": 1}


def _fixed_and_each(seconds: Callable[[int], float], count: int) -> tuple[float, float]:
    """Splits the time `seconds(n)` into the time at n = 1 and the cost of each further item."""
    fixed = seconds(1)
    return fixed, (seconds(count + 1) - fixed) / count


def _activations(count: int) -> float:
    """The seconds per element for a chain of `count` sigmoids."""
    graph = GraphBuilder()
    y = x = graph.input("x", [2048])
    for _ in range(count):
        y = graph.add("Sigmoid", [y])[0]
    model, feeds = graph.model({"x": x}, {"y": y}, threads=1), {"x": np.ones(2048, "f4")}
    return best_median(lambda: model.run(feeds), 3, 0.02) / 2048


def _one_unit(cell: str, training: bool, steps: int) -> float:
    """The seconds for a layer with one hidden unit, which is all overhead and latency."""
    step = Step(Case("", cell, 1, 1, 1, steps), "rondel")
    if training:
        return best_median(step, 3, 0.02)
    model, feeds = rt.export(step.module, (step.x,)), {"input": step.x.numpy()}
    return best_median(lambda: model.run(feeds), 3, 0.02)


def _floors_now(cases: Sequence[Case], threads: int, training: bool) -> dict[str, float]:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    peak = max(_core.peak_flops(threads) for _ in range(5))
    activation = _fixed_and_each(_activations, 16)[1] / threads
    latencies = {cell: _fixed_and_each(partial(_one_unit, cell, training), 1000) for cell in GATES}

    def floor(case: Case) -> float:
        rows, directions = Step(case, "torch").rows, 1 + case.bidirectional
        h_size, gates = case.projection or case.hidden, GATES[case.cell] * case.hidden
        inputs = [case.input] + [directions * h_size] * (case.layers - 1)
        recurrent = gates * h_size + case.projection * case.hidden
        everything = directions * sum(gates * size + recurrent for size in inputs)

        def product(weights: int, times: int) -> float:
            rate = _core.peak_bytes_per_second(4 * (weights if times > 1 else everything), threads)
            return max(2 * weights * rows / peak, 4 * weights * times / rate)

        # Training adds two GEMMs for each forward one: for the gradients of its input and of its weights.
        total, (call, latency) = 0.0, latencies[case.cell]
        for layer, size in enumerate(inputs):
            steps = (1 + training) * product(recurrent, case.steps) + rows * case.hidden * ACTIVATIONS[
                case.cell
            ] * activation
            total += max(steps, case.steps * latency / min(threads, directions))
            total += (1 + (training and (layer > 0 or case.input_gradient))) * product(gates * size, 1)
        return float(call + directions * total + training * 2 * everything * rows / peak)

    return {case.name: floor(case) for case in cases}


def floors_of(cases: Sequence[Case], threads: int, training: bool = False) -> dict[str, float]:
    """Each case's floor in seconds. It is the least of five tries, as a busy machine would flatter Rondel."""
    tries = [_floors_now(cases, threads, training) for _ in range(5)]
    return {case.name: min(each[case.name] for each in tries) for case in cases}
