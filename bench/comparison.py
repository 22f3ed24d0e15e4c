"""The benchmark harness: runs each engine in its own process, and compares their times and results.

The engines take short turns at a case, so all meet the same noise, and a case's time is the best of its
per-round medians. The peers (the engines other than Rondel) get their best chance: one thread where that is
faster, and a malloc that keeps freed pages.
"""

import argparse
import os
import statistics
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from processes import KEEP_PAGES, own_process
from timing import best_median

TOLERANCES = {"ieee": 2e-4, "fp16": 3e-3, "bf16": 2e-2, "int8": 5e-2}


class Work(NamedTuple):
    """One engine's way to run a case: the call to time, and the call whose outputs are compared."""

    timed: Callable[[], Sequence[Any]]
    compared: Callable[[], Sequence[Any]] | None = None  # None to compare the outputs of `timed`
    before: Callable[[], object] = lambda: None  # runs before each call of `timed`, and is not timed


class Result(NamedTuple):
    seconds: float
    outputs: list[NDArray[Any]]
    file_precision: str | None = None  # of a case whose file is quantised itself, which sets the tolerance

    def distance(self, other: "Result") -> float:
        """The largest error of any output against `other`, relative to that output's norm."""
        pairs = zip(self.outputs, other.outputs, strict=True)
        return max(float(np.linalg.norm(a - b) / max(float(np.linalg.norm(b)), 1e-3)) for a, b in pairs)


Results = dict[str, dict[str, Result]]  # by case and engine
# Makes the Work for a case, an engine and a thread count. Returns None if the engine cannot run the case.
Prepare = Callable[[Any, str, int], Work | None]


def flags(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", nargs="+", metavar="CASE")
    return parser


_work: Work | None = None  # the current case, set only in an engine's own process


def _prepare(prepare: Prepare, case: Any, engine: str, threads: int) -> bool:
    global _work
    warnings.simplefilter("ignore")
    _work = prepare(case, engine, threads)
    return _work is not None


def _seconds() -> float:
    assert _work is not None
    return best_median(_work.timed, seconds=0.1, before=_work.before)


def _outputs() -> list[NDArray[Any]]:
    assert _work is not None
    return [np.array(each) for each in (_work.compared or _work.timed)()]


def compare_on_both(
    prepare: Prepare, cases: Sequence[Any], engines: Sequence[str], args: argparse.Namespace
) -> tuple[Results, Results]:
    """The results on one thread, and on `args.threads`. In the second, a peer keeps its better time."""
    os.environ.update(KEEP_PAGES)
    one: Results = {}
    more: Results = {}
    with ExitStack() as stack:
        processes = {
            (engine, threads): stack.enter_context(own_process(threads))
            for engine in engines
            for threads in sorted({1, args.threads})
        }
        for case in (each for each in cases if not args.only or each.name in args.only):
            able = {key: call for key, call in processes.items() if call(_prepare, prepare, case, *key)}
            rounds = [{key: call(_seconds) for key, call in able.items()} for _ in range(args.rounds)]
            alone, shared = one.setdefault(case.name, {}), more.setdefault(case.name, {})
            for (engine, threads), call in able.items():
                result = Result(
                    min(each[engine, threads] for each in rounds),
                    call(_outputs),
                    getattr(case, "precision", None),
                )
                first = alone.setdefault(engine, result)
                keeps_first = first.seconds < result.seconds and not engine.startswith("Rondel")
                shared[engine] = first if keeps_first else result
    return one, more


def compare(
    prepare: Prepare, cases: Sequence[Any], engines: Sequence[str], args: argparse.Namespace
) -> Results:
    return compare_on_both(prepare, cases, engines, args)[1]


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|")


def gain_of(name: str, row: dict[str, Result], precision: str = "ieee") -> float:
    """The fastest peer's time divided by Rondel's. Exits if Rondel's outputs differ from the first peer's."""
    ours, peers = row["Rondel"], [result for engine, result in row.items() if engine != "Rondel"]
    tolerance = TOLERANCES[ours.file_precision or precision]
    if not (distance := ours.distance(peers[0])) < tolerance:
        raise SystemExit(f"{name}: the results differ by {distance:.1e}")
    return min(peer.seconds for peer in peers) / ours.seconds


def times_of(row: dict[str, Result], engines: Sequence[str]) -> list[float | str]:
    return [1e3 * row[engine].seconds if engine in row else "" for engine in engines]


def report(results: Results, floors: dict[str, float] | None = None, precision: str = "ieee") -> None:
    """Prints a table of times in milliseconds, and the gains."""
    engines = list(sorted(results.values(), key=len)[-1])
    print_row("Case", *engines, "Gain", *(["Of the floor"] if floors else []))
    gains = []
    for name, row in results.items():
        gains.append(gain_of(name, row, precision))
        of_floor = [f"{floors[name] / row['Rondel'].seconds:.0%}"] if floors else []
        print_row(name, *times_of(row, engines), f"{gains[-1]:.2f}", *of_floor)
    print(f"geometric mean {statistics.geometric_mean(gains):.2f}, least {min(gains):.2f}")
