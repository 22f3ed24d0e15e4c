"""Times a training step of each layer, in PyTorch and in Rondel's drop-in."""

from cases import CASES, Case, Step
from comparison import Work, compare, flags, report
from floors import floors_of
from torch import Tensor


def prepare(case: Case, engine: str, _threads: int) -> Work:
    step = Step(case, "rondel" if engine == "Rondel" else "torch")

    def without_dropout() -> list[Tensor]:  # the engines draw different masks
        step.module.dropout = 0.0
        return step()

    return Work(step, without_dropout)


if __name__ == "__main__":
    args = flags(__doc__).parse_args()
    report(
        compare(prepare, CASES, ["PyTorch", "Rondel"], args), floors_of(CASES, args.threads, training=True)
    )
