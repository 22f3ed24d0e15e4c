"""Times Rondel's casts and PyTorch's on one thread, at a size that fits in cache and one that does not.

Each cast allocates its result. The two engines take turns in one process, whose malloc keeps freed pages so
that PyTorch does not pay for page faults.
"""

import os
from functools import partial

import torch
from processes import KEEP_PAGES, in_own_process
from timing import best_median

import rondel

COUNTS = 1 << 16, 1 << 22
LOW_PRECISION = ["float16", "bfloat16", *(name for name in rondel.dtypes if name.startswith("float8"))]
OTHERS = ["float64", "int32", "int64", "uint8"]
PAIRS = [
    *(pair for name in LOW_PRECISION + OTHERS for pair in (("float32", name), (name, "float32"))),
    ("bfloat16", "float16"),
]


def measure() -> None:
    print(
        f"{'ns a value':28}"
        + "".join(f"{f'{count} PyTorch':>17}{'Rondel':>8}{'ratio':>7}" for count in COUNTS)
    )
    for source, target in PAIRS:
        print(f"{source + ' to ' + target:28}", end="")
        for count in COUNTS:
            values = (torch.randn(count).abs() * 20).to(getattr(torch, source))
            calls = (
                partial(values.to, getattr(torch, target)),
                partial(rondel.cast, rondel.from_dlpack(values), target, threads=1),
            )
            turns = [[best_median(call, seconds=0.04) for call in calls] for _ in range(5)]
            theirs, ours = (min(times) / count * 1e9 for times in zip(*turns, strict=True))
            print(f"{theirs:17.3f}{ours:8.3f}{theirs / ours:7.2f}", end="")
        print()


if __name__ == "__main__":
    os.environ.update(KEEP_PAGES)
    in_own_process(1, measure)
