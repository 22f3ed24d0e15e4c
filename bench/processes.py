"""A process for each engine, pinned to as many cores as it has threads."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import torch

# Makes glibc's malloc keep freed pages, so that other engines do not pay for page faults at each call.
KEEP_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 33)}


@contextmanager
def own_process(threads: int) -> Iterator[Callable[..., Any]]:
    """Yields call(function, *args), which runs the function in a new process.

    The process is stopped between calls, or its idle workers would spin and slow the other engines.
    """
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
