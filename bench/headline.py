"""Runs the main benchmarks on one thread and on several, for the table and chart of docs/performance.md."""

import argparse
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import infer
import lengths
import loops
import models
from cases import CASES, Case
from chart import Groups, draw
from comparison import Results, compare_on_both, flags, gain_of, print_row, times_of
from floors import floors_of

import train

ENGINES = ["PyTorch", "ONNX Runtime", "OpenVINO", "Rondel"]


class Suite(NamedTuple):
    title: str
    run: Callable[[argparse.Namespace], tuple[Results, Results]]
    layers: Sequence[Case] = ()  # the cases for which a floor is estimated
    training: bool = False
    turns_per_round: int = 1  # more where turns are short, so that a busy spell of the host cannot cover all


def inference(title: str, cases: Sequence[Case]) -> Suite:
    return Suite(title, partial(compare_on_both, partial(infer.prepare, "ieee"), cases, ENGINES), cases)


SUITES = [
    Suite("A frame of a stream", models.compare_streams, turns_per_round=4),
    Suite("A call of a model", models.compare_calls, turns_per_round=4),
    Suite("Four calls at new lengths", lengths.compare_lengths),
    inference("Inference of a layer", [*infer.STEPS, *CASES]),
    inference("DeepBench", infer.DEEPBENCH),
    Suite(
        "A training step", partial(compare_on_both, train.prepare, CASES, ["PyTorch", "Rondel"]), CASES, True
    ),
    Suite(
        "A loop of single steps", partial(compare_on_both, loops.prepare, loops.LOOPS, ["PyTorch", "Rondel"])
    ),
]


def print_suite(suite: Suite, args: argparse.Namespace) -> dict[str, tuple[float, float]]:
    """Runs a suite and prints its rows. Returns each case's gain on one thread and on several."""
    one, more = suite.run(argparse.Namespace(**vars(args) | {"rounds": args.rounds * suite.turns_per_round}))
    floors = floors_of(suite.layers, 1, suite.training) if suite.layers else {}
    gains = {name: (gain_of(name, one[name]), gain_of(name, more[name])) for name in one}
    means = [f"**{statistics.geometric_mean(each):.2f}**" for each in zip(*gains.values(), strict=True)]
    print_row(f"**{suite.title}**", *[""] * len(ENGINES), means[0], "", "", means[1])
    for name, (alone, shared) in gains.items():
        of_floor = f"{floors[name] / one[name]['Rondel'].seconds:.0%}" if floors else ""
        ours = times_of(more[name], ["Rondel"])
        print_row(name, *times_of(one[name], ENGINES), f"{alone:.2f}", of_floor, *ours, f"{shared:.2f}")
    return gains


if __name__ == "__main__":
    parser = flags(__doc__)
    parser.set_defaults(threads=2, rounds=4)
    parser.add_argument("folder", type=Path, help="holds the files that models.py names")
    parser.add_argument("--chart", type=Path, default=Path(__file__).parent.parent / "docs/gains.svg")
    args = parser.parse_args()
    if args.only:
        parser.error("for some of the cases, run models, lengths, infer, train or loops")
    print_row("Case", *ENGINES, "Gain", "Of the floor", f"Rondel, {args.threads} threads", "Gain")
    print("|---" + "|--:" * (len(ENGINES) + 4) + "|")
    groups: Groups = {suite.title: print_suite(suite, args) for suite in SUITES}
    args.chart.write_text(draw(groups, ("one thread", f"{args.threads} threads")), encoding="utf-8")
