"""Times a training step of each case in PyTorch and in Rondel, and checks that their results agree.

A case's time is the best of its per-round medians. PyTorch gets its best chance: one thread where that is
faster, and a malloc that keeps its pages.
"""

import argparse
import os
import statistics
import warnings
from typing import Any

import numpy as np
from cases import CASES, KEEP_PAGES, Case, Step, in_own_process
from numpy.typing import NDArray
from timing import best_median

Measured = tuple[float, list[NDArray[Any]]]


def measure(cases: list[Case], engine: str) -> list[Measured]:
    warnings.simplefilter("ignore")
    results = []
    for case in cases:
        step = Step(case, engine)
        seconds = best_median(step)
        step.module.dropout = 0.0  # the engines draw different masks
        results.append((seconds, [tensor.numpy() for tensor in step()]))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=[case.name for case in CASES])
    args = parser.parse_args()
    cases = [case for case in CASES if not args.only or case.name in args.only]
    os.environ.update(KEEP_PAGES)

    runs: dict[str, list[list[Measured]]] = {"torch": [], "rondel": []}
    entrants = [*(("torch", threads) for threads in sorted({1, args.threads})), ("rondel", args.threads)]
    for engine, threads in entrants * args.rounds:
        runs[engine].append(in_own_process(threads, measure, cases, engine))

    ratios = []
    print(f"{'case':12}{'PyTorch ms':>12}{'Rondel ms':>12}{'ratio':>8}{'error':>8}")
    for index, case in enumerate(cases):
        theirs, ours = (min((run[index] for run in runs[engine]), key=lambda r: r[0]) for engine in runs)
        error = max(
            float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in zip(ours[1], theirs[1], strict=True)
        )
        ratios.append(theirs[0] / ours[0])
        print(f"{case.name:12}{theirs[0] * 1e3:12.1f}{ours[0] * 1e3:12.1f}{ratios[-1]:8.2f}{error:8.0e}")
        if not error < 2e-4:
            raise SystemExit(f"{case.name}: the results differ")
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
