"""Times streams on one thread: many that step together, and one of a model for whole clips."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from timing import best_median

import rondel

BASINS, FORCINGS, HIDDEN = 671, 32, 256
ROUNDS = 20


class Basin(torch.nn.Module):
    """One day of a rainfall-runoff model."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = torch.nn.LSTM(FORCINGS, HIDDEN), torch.nn.Linear(HIDDEN, 1)

    def forward(self, x: torch.Tensor, h: torch.Tensor, c: torch.Tensor) -> tuple[torch.Tensor, ...]:
        y, state = self.lstm(x[None], (h, c))
        return self.head(y[0]), *state


def compare(name: str, call: Callable[[], object], beside: Callable[[], object]) -> None:
    times = [[best_median(each, seconds=0.05) for each in (call, beside)] for _ in range(ROUNDS)]
    first, second = 1e6 * np.min(times, 0)
    print(f"{name}: {first:.1f} us against {second:.1f}, {first / second:.2f} times")


def basin_model(is_open: bool) -> rondel.Model:
    rows = 2 if is_open else 1
    inputs = (torch.zeros(rows, FORCINGS), torch.zeros(1, rows, HIDDEN), torch.zeros(1, rows, HIDDEN))
    axes = {"x": {0: "batch"}, "h": {1: "batch"}, "c": {1: "batch"}}
    with tempfile.NamedTemporaryFile() as file:
        torch.onnx.export(
            Basin(),
            inputs,
            file.name,
            input_names=list(axes),
            output_names=["y", "h_next", "c_next"],
            dynamic_axes=axes if is_open else None,
            dynamo=False,
        )
        model = rondel.load(file.name, threads=1)
    model.streaming = rondel.Streaming({"h": "h_next", "c": "c_next"})
    return model


def basins(is_open: bool) -> None:
    x = np.random.default_rng(0).standard_normal((BASINS, FORCINGS), np.float32)
    model, batched = basin_model(is_open), basin_model(True).stream()
    streams, frames = [model.stream() for _ in x], [{"x": row[None]} for row in x]
    name = f"{BASINS} streams with {'an open batch' if is_open else 'a batch of 1'}, and one batched stream"
    compare(name, lambda: rondel.step_many(streams, frames), lambda: batched.step({"x": x}))


def decoders(folder: Path) -> None:
    whole, by_hand = (rondel.load(folder / name) for name in ("erb_dec.onnx", "erb_dec_streaming.onnx"))
    shapes = {port.name: port.shape or () for port in whole.inputs}
    frame = {
        name: np.ones([size if isinstance(size, int) else 1 for size in shape], "f4")
        for name, shape in shapes.items()
    }
    converted = whole.stream(time={name: shape.index("S") for name, shape in shapes.items()})
    made = by_hand.stream({"erb_h0": "erb_h1"})
    compare(
        "DeepFilterNet3's decoder, converted and made by hand",
        lambda: converted.step(frame),
        lambda: made.step(frame),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="with DeepFilterNet3's erb_dec.onnx and erb_dec_streaming.onnx"
    )
    decoders(parser.parse_args().folder)
    basins(True)
    basins(False)


if __name__ == "__main__":
    main()
