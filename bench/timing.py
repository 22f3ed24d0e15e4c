"""How every benchmark times a call."""

import statistics
import time
from collections.abc import Callable


def best_median(
    call: Callable[[], object],
    rounds: int = 1,
    seconds: float = 0.3,
    before: Callable[[], object] = lambda: None,
) -> float:
    """The seconds that `call` takes: the least of the rounds' medians, after one call to warm up.

    `before` runs before each call, and is not timed.
    """
    before()
    call()
    medians = []
    for _ in range(rounds):
        samples: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(samples) < 3 or time.perf_counter() < deadline:
            before()
            start = time.perf_counter()
            call()
            samples.append(time.perf_counter() - start)
        medians.append(statistics.median(samples))
    return min(medians)
