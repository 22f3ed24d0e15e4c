"""Times training steps on a GPU: standard cells against PyTorch's cuDNN call, variants against a loop."""

import statistics
import warnings
from collections.abc import Callable
from functools import partial

import torch
from cases import CASES, Step
from timing import best_median
from variants import VARIANTS, pair

import rondel
from rondel.torch import _routing


def seconds(step: Callable[[], object]) -> float:
    def synchronised() -> None:
        step()
        torch.cuda.synchronize()

    return best_median(synchronised, rounds=2, seconds=0.06)


def set_precision(name: str) -> None:
    torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.rnn.fp32_precision = name  # type: ignore[attr-defined]


def compare(title: str, steps: dict[str, tuple[Callable[[], object], Callable[[], object]]]) -> None:
    print(
        f"\n{title:28}"
        + "".join(f"{name + ' PyTorch':>14}{'Rondel':>9}{'ratio':>7}" for name in ("ieee", "tf32"))
    )
    ratios: dict[str, list[float]] = {"ieee": [], "tf32": []}
    for name, (theirs, ours) in steps.items():
        print(f"{name:28}", end="")
        for precision, found in ratios.items():
            set_precision(precision)
            their_time, our_time = seconds(theirs), seconds(ours)
            found.append(their_time / our_time)
            print(f"{their_time * 1e3:14.2f}{our_time * 1e3:9.2f}{found[-1]:7.2f}", end="")
        print(flush=True)
    set_precision("ieee")  # building the next steps checks their results, which needs float32
    print(
        f"{'geometric mean':28}"
        + "".join(f"{statistics.geometric_mean(found):30.2f}" for found in ratios.values())
    )


def main() -> None:
    warnings.simplefilter("ignore")
    versions = f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    print(f"{rondel.cuda.device_info().name}, {versions}; times in ms")
    _routing.standard_cells_on_gpu = True
    standard = partial(Step, device="cuda")
    compare(
        "standard cells", {case.name: (standard(case, "torch"), standard(case, "rondel")) for case in CASES}
    )
    compare("variants", {f"{cell} {name}": pair(cell, name, "cuda") for cell, name in VARIANTS})


if __name__ == "__main__":
    main()
