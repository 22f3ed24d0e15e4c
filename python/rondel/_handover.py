"""Passing a file descriptor in a multiprocessing message.

The receiver fetches the descriptor from a thread of the sender, so a worker that returns a result and exits
has to wait for that. multiprocessing has no public way to tell, so its private names are used here alone.
"""

import multiprocessing.resource_sharer
import multiprocessing.util
import os
import time
import weakref
from multiprocessing import context, parent_process, reduction
from typing import Any

_SECONDS_TO_WAIT = 5
# Exit handlers run from the highest priority: queues close at 10, the fetching thread's socket goes at 0, and
# queues are flushed at -5.
_BEFORE_THE_SOCKET_GOES = 5
_QUEUE_FLUSH = -5

_sharer: Any = multiprocessing.resource_sharer
_util: Any = multiprocessing.util
_offered: set[int] = set()  # the sharer's keys for Rondel's descriptors


def hand_over(descriptor: int) -> Any:
    """Takes ownership. In the receiver, `detach()` on the result gives the descriptor."""
    duplicate: Any = reduction.DupFd(descriptor)
    starting = context.get_spawning_popen()
    if starting is None:
        os.close(descriptor)
        _offered.intersection_update(list(_sharer._resource_sharer._cache))
        _offered.add(duplicate._id[1])
    else:  # it is not duplicated until the process starts
        weakref.finalize(starting, os.close, descriptor)
    return duplicate


def _wait_for_receivers() -> None:
    if parent_process() is None:
        return
    for (priority, _), flush in list(_util._finalizer_registry.items()):
        if priority == _QUEUE_FLUSH:
            flush()
    if not _offered:
        return
    deadline = time.monotonic() + _SECONDS_TO_WAIT
    while (
        any(key in _sharer._resource_sharer._cache for key in list(_offered)) and time.monotonic() < deadline
    ):
        time.sleep(0.002)
    _sharer.stop(_SECONDS_TO_WAIT)  # lets the last fetch finish


def _start_process(offered: set[int]) -> None:
    offered.clear()
    _util.Finalize(None, _wait_for_receivers, exitpriority=_BEFORE_THE_SOCKET_GOES)


_start_process(_offered)
_util.register_after_fork(_offered, _start_process)
