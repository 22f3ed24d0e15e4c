"""Times calls and training steps at lengths that have not come before, beside the same work repeated."""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from engines import session
from models import MODELS

import rondel
from rondel import layers, train

ROUNDS = 7
# For each model, the axis of its inputs that holds the length, and the lengths to try.
LENGTHS = {"DeepFilterNet3 encoder": (2, range(20, 100, 7)), "PP-OCR CRNN": (3, range(60, 320, 23))}
Call = Callable[[Any], object]


def new_and_repeated(make: Callable[[], Call], longest: Any, items: Sequence[Any]) -> tuple[float, float]:
    """The mean milliseconds for an item that is new and for one met before, after one call on the longest."""
    times = np.full((2, len(items)), np.inf)
    for _ in range(ROUNDS):
        call = make()
        call(longest)
        for passed in times:
            for k, item in enumerate(items):
                start = time.perf_counter()
                call(item)
                passed[k] = min(passed[k], time.perf_counter() - start)
    new, repeated = 1e3 * times.mean(axis=1)
    return float(new), float(repeated)


def model_call(path: Path, engine: str) -> Call:
    return rondel.load(path, threads=1).run if engine == "Rondel" else partial(session(path, 1).run, None)


def tagger_step() -> Call:
    net = layers.chain(layers.embedding(64, 1000), layers.lstm(64, bidirectional=True), layers.linear(17))
    trainer = train.Trainer(net.initialize(np.zeros((1, 1), np.int64)), train.cross_entropy, threads=1)
    return lambda batch: trainer.step(batch[0], batch[1], lengths=batch[2])


def sentences(steps: int) -> tuple[Any, Any, Any]:
    random = np.random.default_rng(steps)
    words, tags = (random.integers(0, classes, (32, steps)) for classes in (1000, 17))
    return words, tags, random.integers(steps // 2, steps + 1, 32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of the published models")
    folder = parser.parse_args().folder
    print("| Case | ONNX Runtime | Rondel | Rondel, repeated |\n|---|--:|--:|--:|")
    for case in (case for case in MODELS if case.name in LENGTHS):
        axis, lengths = LENGTHS[case.name]
        longest = case.feeds(folder)
        feeds = [{name: x.take(range(length), axis) for name, x in longest.items()} for length in lengths]
        theirs, ours = (
            new_and_repeated(partial(model_call, folder / case.file, engine), longest, feeds)
            for engine in ("ONNX Runtime", "Rondel")
        )
        print(f"| {case.name} | {theirs[0]:.3g} | {ours[0]:.3g} | {ours[1]:.3g} |")
    new, repeated = new_and_repeated(
        tagger_step, sentences(46), [sentences(steps) for steps in range(5, 46, 3)]
    )
    print(f"| A training step of a BiLSTM tagger | | {new:.3g} | {repeated:.3g} |")


if __name__ == "__main__":
    main()
