"""Times one step of each cell under no_grad: stock, swapped and frozen."""

import copy
import functools
import timeit
from typing import Any

import torch

import rondel.torch as rt

SIZES = [(8, 1), (64, 1), (128, 1), (512, 1), (256, 8), (256, 32)]  # of the cell, and of the batch
KINDS = ["LSTMCell", "GRUCell", "RNNCell"]
TURNS, CALLS = 15, 50


@torch.no_grad()
def microseconds(kind: str, size: int, batch: int) -> list[float]:
    """The best time of a call of each of the three cells, which take turns."""
    stock: Any = getattr(torch.nn, kind)(size, size)
    cells = [stock, rt.accelerate(copy.deepcopy(stock)), rt.freeze(copy.deepcopy(stock))]
    x = torch.randn(batch, size)
    calls = [functools.partial(cell, x, stock(x)) for cell in cells]
    turns = [[timeit.timeit(call, number=CALLS) for call in calls] for _ in range(TURNS)]
    return [min(times) / CALLS * 1e6 for times in zip(*turns, strict=True)]


def main() -> None:
    torch.set_num_threads(1)
    print("| n | Batch |", *(f"{kind}: stock µs | swapped | frozen |" for kind in KINDS))
    print("|--:" * (2 + 3 * len(KINDS)) + "|")
    for size, batch in SIZES:
        times = [time for kind in KINDS for time in microseconds(kind, size, batch)]
        print(f"| {size} | {batch} |", *(f"{time:.0f} |" for time in times))


if __name__ == "__main__":
    main()
