"""Times sampling 4M random values in Rondel and in PyTorch on the CPU. Each call allocates its result.

PyTorch gets a malloc that keeps freed pages.
"""

import os

import torch
from processes import KEEP_PAGES, in_own_process
from timing import best_median

from rondel.random import Generator

COUNT = 1 << 22


def measure(engine: str) -> dict[str, float]:
    x, g = torch.randn(COUNT), Generator(0, threads=torch.get_num_threads())
    array = x.numpy()
    calls = {
        "uniform": (lambda: torch.rand(COUNT), lambda: g.uniform(COUNT)),
        "normal": (lambda: torch.randn(COUNT), lambda: g.normal(COUNT)),
        "dropout": (lambda: torch.native_dropout(x, 0.3, True), lambda: g.dropout(array, 0.3)),
        "bernoulli": (lambda: torch.empty(COUNT).bernoulli_(0.3), lambda: g.bernoulli(COUNT, 0.3)),
        "exponential": (lambda: torch.empty(COUNT).exponential_(), lambda: g.exponential(COUNT)),
        "normal float64": (
            lambda: torch.randn(COUNT, dtype=torch.float64),
            lambda: g.normal(COUNT, dtype="float64"),
        ),
    }
    return {
        name: best_median(both[engine == "rondel"], rounds=3) / COUNT * 1e9 for name, both in calls.items()
    }


def main() -> None:
    os.environ.update(KEEP_PAGES)
    theirs, one, two = (
        in_own_process(n, measure, engine) for engine, n in (("torch", 1), ("rondel", 1), ("rondel", 2))
    )
    print(f"{'ns a value':16}{'PyTorch':>9}{'Rondel':>9}{'ratio':>8}{'2 threads':>11}{'gain':>7}")
    for name, time in one.items():
        print(f"{name:16}{theirs[name]:9.2f}{time:9.2f}{theirs[name] / time:8.1f}", end="")
        print(f"{two[name]:11.2f}{time / two[name]:7.2f}")


if __name__ == "__main__":
    main()
