"""A process for each engine, pinned to as many cores as it has threads."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import torch

# For a peer's process: a malloc that keeps its pages.
KEEP_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 33)}


@contextmanager
def own_process(threads: int) -> Iterator[Callable[..., Any]]:
    """Gives call(function, *args). Between calls the process is stopped, or its idle workers would spin."""
    cores = os.sched_getaffinity(0)
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), torch.set_num_threads, (threads,)
    ) as process:
        os.sched_setaffinity(0, sorted(cores)[-threads:])
        try:
            pid = process.submit(os.getpid).result()
        finally:
            os.sched_setaffinity(0, cores)

        def call(function: Callable[..., Any], *args: Any) -> Any:
            os.kill(pid, signal.SIGCONT)
            result = process.submit(function, *args).result()
            os.kill(pid, signal.SIGSTOP)
            return result

        try:
            yield call
        finally:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


def in_own_process(threads: int, function: Callable[..., Any], *args: Any) -> Any:
    with own_process(threads) as call:
        return call(function, *args)
