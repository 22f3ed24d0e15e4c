"""A small training run. Run as a program under a release, it writes that release's files in tests/data."""

import sys
from pathlib import Path

import numpy as np

import rondel
from rondel import layers, train

generator = rondel.random.Generator(7)
X, Y = generator.normal((24, 6, 3)), generator.normal((24, 2))
WIDE = generator.normal((2, 64))


def fit(checkpoint, stops):
    """Returns the net. With `stops` the run ends in the middle of its second epoch."""
    net = layers.chain(
        layers.lstm(5), layers.dropout(0.2), layers.gru(4), layers.last_step(), layers.linear()
    )
    trainer = train.Trainer(net.initialize(X, Y), rule=train.AdamW(0.01), clip_norm=1)
    train.fit(
        trainer,
        train.rows_of(X, Y),
        epochs=3,
        batch_size=8,
        checkpoint=checkpoint,
        resume=checkpoint is not None,
        on_progress=lambda progress: not (stops and (progress.epoch, progress.batch) == (1, 1)),
    )
    return net


def write(folder):
    model = fit(None, stops=False).to_model()
    fit(folder / "unfinished.checkpoint", stops=True)
    results = {"trained": model.run({"x": X})["y"]}
    model.save(folder / "trained.rondel", pack=True)
    wide = layers.linear(128).initialize(WIDE).to_model()  # the least that is stored in low precision
    for precision in ("fp16", "int8"):
        wide.precision = precision
        wide.save(folder / f"{precision}.rondel")
        results[precision] = rondel.load(folder / f"{precision}.rondel").run({"x": WIDE})["y"]
    rondel.save_safetensors(
        folder / "results.safetensors", {key: np.asarray(y) for key, y in results.items()}
    )


if __name__ == "__main__":
    write(Path(sys.argv[1]))
