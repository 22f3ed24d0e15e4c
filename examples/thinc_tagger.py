"""Tags parts of speech in Thinc, with Rondel's LSTM or, with --stock, Thinc's own."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
from thinc import api

import rondel.thinc


def sentences_in(path: Path) -> list[list[list[str]]]:
    """The fields of each word of a CoNLL-U file."""
    blocks = [[line.split("\t") for line in block.splitlines()] for block in path.read_text().split("\n\n")]
    return [words for block in blocks if (words := [fields for fields in block if fields[0].isdigit()])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--stock", action="store_true")
    args = parser.parse_args()
    api.fix_random_seed(0)

    training, testing = sentences_in(args.train), sentences_in(args.test)
    words, tags = (
        {key: i + 1 for i, key in enumerate(sorted({fields[column] for each in training for fields in each}))}
        for column in (1, 3)
    )

    def encoded(sentences: list[list[list[str]]]) -> tuple[Any, Any]:
        x = [np.array([words.get(fields[1], 0) for fields in each], "i") for each in sentences]
        return x, [
            np.eye(len(tags) + 1, dtype="f")[[tags.get(fields[3], 0) for fields in each]]
            for each in sentences
        ]

    (x, y), (test_x, test_y) = encoded(training), encoded(testing)
    lstm = (api.LSTM if args.stock else rondel.thinc.LSTM)(256, 64, bi=True, depth=2)
    parts: list[Any] = [api.Embed(64, len(words) + 1), lstm, api.Softmax(len(tags) + 1, 256)]
    model: Any = api.chain(api.with_array(parts[0]), api.with_padded(parts[1]), api.with_array(parts[2]))
    model.initialize(X=x[:8], Y=y[:8])
    optimizer = api.Adam(2e-3)
    for epoch in range(args.epochs):
        start = time.perf_counter()
        for batch_x, batch_y in model.ops.multibatch(32, x, y, shuffle=True):
            guesses, backprop = model.begin_update(batch_x)
            backprop([guess - truth for guess, truth in zip(guesses, batch_y, strict=True)])
            model.finish_update(optimizer)
        seconds = time.perf_counter() - start
        right = np.concatenate(model.predict(test_x)).argmax(1) == np.concatenate(test_y).argmax(1)
        print(f"epoch {epoch + 1}: {seconds:.2f} s, accuracy {100 * right.mean():.2f}%")


if __name__ == "__main__":
    main()
