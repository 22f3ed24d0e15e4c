"""Engines take turns at the same cases, each in a process of its own, and their results are compared.

A case's time is the best of its per-round medians. Peers get their best chance: one thread where that is
faster, and a malloc that keeps its pages.
"""

import argparse
import os
import statistics
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from cases import KEEP_PAGES, in_own_process
from numpy.typing import NDArray
from timing import best_median

TOLERANCES = {"ieee": 2e-4, "fp16": 3e-3, "bf16": 2e-2, "int8": 5e-2}


class Work(NamedTuple):
    timed: Callable[[], Sequence[Any]]
    compared: Callable[[], Sequence[Any]] | None = None  # if not the same


class Result(NamedTuple):
    seconds: float
    outputs: list[NDArray[Any]]

    def distance(self, other: "Result") -> float:
        """The largest of any output, over its norm."""
        pairs = zip(self.outputs, other.outputs, strict=True)
        return max(float(np.linalg.norm(a - b) / max(float(np.linalg.norm(b)), 1e-3)) for a, b in pairs)


Results = dict[str, dict[str, Result]]  # by case and engine
# From a case, an engine and its threads. None if the engine cannot run the case.
Prepare = Callable[[Any, str, int], Work | None]


def flags(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="CASE")
    return parser


def _measure(prepare: Prepare, cases: Sequence[Any], engine: str, threads: int) -> dict[str, Result]:
    warnings.simplefilter("ignore")
    results = {}
    for case in cases:
        if work := prepare(case, engine, threads):
            seconds = best_median(work.timed, seconds=0.2)
            results[case.name] = Result(seconds, [np.array(each) for each in (work.compared or work.timed)()])
    return results


def race(prepare: Prepare, cases: Sequence[Any], engines: Sequence[str], args: argparse.Namespace) -> Results:
    """Engines whose names start with "Rondel" get just the threads that were asked for."""
    cases = [case for case in cases if not args.only or case.name in args.only]
    os.environ.update(KEEP_PAGES)
    best: Results = {case.name: {} for case in cases}
    for engine in [*engines] * args.rounds:
        for threads in {args.threads} if engine.startswith("Rondel") else {1, args.threads}:
            for name, result in in_own_process(threads, _measure, prepare, cases, engine, threads).items():
                best[name][engine] = min(
                    best[name].get(engine, result), result, key=lambda each: each.seconds
                )
    return best


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|")


def gain_of(name: str, row: dict[str, Result], precision: str = "ieee") -> float:
    """Rondel's, over the fastest peer. The first peer's results are the truth."""
    ours, peers = row["Rondel"], [result for engine, result in row.items() if engine != "Rondel"]
    if not (distance := ours.distance(peers[0])) < TOLERANCES[precision]:
        raise SystemExit(f"{name}: the results differ by {distance:.1e}")
    return min(peer.seconds for peer in peers) / ours.seconds


def times_of(row: dict[str, Result], engines: Sequence[str]) -> list[float | str]:
    return [1e3 * row[engine].seconds if engine in row else "" for engine in engines]


def report(results: Results, floors: dict[str, float] | None = None, precision: str = "ieee") -> None:
    """A table in ms."""
    engines = list(sorted(results.values(), key=len)[-1])
    print_row("Case", *engines, "Gain", *(["Of the floor"] if floors else []))
    gains = []
    for name, row in results.items():
        gains.append(gain_of(name, row, precision))
        of_floor = [f"{floors[name] / row['Rondel'].seconds:.0%}"] if floors else []
        print_row(name, *times_of(row, engines), f"{gains[-1]:.2f}", *of_floor)
    print(f"geometric mean {statistics.geometric_mean(gains):.2f}, least {min(gains):.2f}")
