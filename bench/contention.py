"""Measures the gain from a second thread: in a tight loop, with pauses, and beside a busy process.

Times are means rather than medians, so that rare stalls count.
"""

import os
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import infer
import torch
from cases import CASES, Case
from comparison import flags, print_row
from processes import in_own_process

import train

PAUSE = 0.003  # long enough for workers to fall asleep, as between frames of audio


def mean_seconds(call: Callable[[], object], pause: float = 0.0) -> float:
    call()
    samples: list[float] = []
    end = time.perf_counter() + 0.25
    while len(samples) < 2 or time.perf_counter() < end:
        if pause:
            time.sleep(pause)
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.fmean(samples)


@contextmanager
def busy_neighbour() -> Iterator[None]:
    spin = (
        f"import os; os.sched_setaffinity(0, [{max(os.sched_getaffinity(0))}]); print(flush=True)\nwhile 1: 0"
    )
    with subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE) as neighbour:
        assert neighbour.stdout is not None
        neighbour.stdout.readline()
        try:
            yield
        finally:
            neighbour.kill()


def measure(suite: str, cases: list[Case], rounds: int) -> None:
    warnings.simplefilter("ignore")
    for case in cases:
        works = {
            threads: train.prepare(case, "Rondel", threads)
            if suite == "train"
            else infer.prepare("ieee", case, "Rondel", threads)
            for threads in (1, 2)
        }

        def seconds(threads: int, pause: float = 0.0) -> float:
            torch.set_num_threads(threads)
            work = works[threads]  # noqa: B023
            assert work is not None
            return mean_seconds(work.timed, pause)

        taken = []
        for _ in range(rounds):
            quiet = [seconds(1), seconds(2), seconds(1, PAUSE), seconds(2, PAUSE)]
            with busy_neighbour():
                taken.append([*quiet, seconds(2)])
        one, two, one_paused, two_paused, busy = map(statistics.median, zip(*taken, strict=True))
        print_row(f"{suite} {case.name}", 1e3 * one, one / two, one_paused / two_paused, busy / two)
        sys.stdout.flush()


if __name__ == "__main__":
    args = flags(__doc__).parse_args()
    print_row("Case", "One thread, ms", "Gain from two", "With pauses", "Cost of a busy neighbour")
    for name, listed in [("infer", [*infer.STEPS, *CASES]), ("train", CASES)]:
        chosen = [case for case in listed if not args.only or case.name in args.only]
        in_own_process(2, measure, name, chosen, args.rounds)
