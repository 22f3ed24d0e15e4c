"""Times an epoch of each of the two `rondel train` recipes, in Rondel and in PyTorch.

With --epochs N, it also trains the text model for N epochs in both, and prints the validation losses.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from processes import KEEP_PAGES, in_own_process
from torch import nn

from rondel import layers, train

Epoch = Callable[[], Any]


def forecaster(path: Path, threads: int) -> tuple[Epoch, Epoch]:
    """Rondel's epoch and PyTorch's, for a GRU of 64 that forecasts 24 steps from 96, in batches of 128."""
    series = np.loadtxt(path, np.float32, delimiter=",", skiprows=1, usecols=-1)
    windows = np.lib.stride_tricks.sliding_window_view(series[: len(series) * 7 // 10] / series.std(), 120)
    windows = windows - windows[:, 95:96]
    x, y = windows[:, :96, None].copy(), windows[:, 96:].copy()
    net = layers.chain(layers.gru(64), layers.last_step(), layers.linear()).initialize(x, y)
    trainer, data = (
        train.Trainer(net, rule=train.AdamW(2e-3), clip_norm=1, threads=threads),
        train.rows_of(x, y),
    )

    gru, head = nn.GRU(1, 64, batch_first=True), nn.Linear(64, 24)
    parameters = [*gru.parameters(), *head.parameters()]
    optimizer = torch.optim.AdamW(parameters, 2e-3, fused=True)

    def theirs() -> None:
        for rows in torch.randperm(len(x)).split(128):
            optimizer.zero_grad()
            nn.functional.mse_loss(
                head(gru(torch.from_numpy(x)[rows])[1][0]), torch.from_numpy(y)[rows]
            ).backward()
            nn.utils.clip_grad_norm_(parameters, 1)
            optimizer.step()

    return lambda: train.fit(trainer, data, 1, 128), theirs


def text_model(path: Path, threads: int, share: float = 1) -> tuple[Epoch, Epoch]:
    """Rondel's epoch and PyTorch's, each returning its validation loss, on this `share` of the text.

    The model is an embedding of 128 and two LSTM layers of 128, on batches of 50 sequences of 50 steps.
    """
    characters, ids = np.unique(np.frombuffer(path.read_bytes(), np.uint8), return_inverse=True)
    ids = ids[: int(len(ids) * share)]
    parts = np.split(ids, [len(ids) - len(ids) // 20])
    net = layers.chain(layers.embedding(128), layers.lstm(128, 2), layers.linear()).initialize(
        ids[None], ids[None]
    )
    trainer = train.Trainer(
        net,
        train.cross_entropy,
        train.AdamW(2e-3, weight_decay=0),
        clip_norm=5,
        carry_state=True,
        threads=threads,
    )
    data, held_out = (train.pieces_of(part[:-1], part[1:], 50, 50) for part in parts)

    embedding, lstm, head = (
        nn.Embedding(int(ids.max()) + 1, 128),
        nn.LSTM(128, 128, 2),
        nn.Linear(128, len(characters)),
    )
    parameters = [*embedding.parameters(), *lstm.parameters(), *head.parameters()]
    optimizer = torch.optim.Adam(parameters, 2e-3, fused=True)

    def pass_over(part: Any) -> float:
        size, state, losses = (len(part) - 1) // 2500 * 2500, None, []
        x, y = (
            torch.from_numpy(part[first : first + size]).view(50, -1).T.contiguous().split(50)
            for first in (0, 1)
        )
        for inputs, targets in zip(x, y, strict=True):
            features, (h, c) = lstm(embedding(inputs), state)
            loss, state = (
                nn.functional.cross_entropy(head(features).flatten(0, 1), targets.flatten()),
                (h.detach(), c.detach()),
            )
            losses.append(loss.item())
            if loss.requires_grad:
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(parameters, 5)
                optimizer.step()
        return statistics.mean(losses)

    def theirs() -> float:
        pass_over(parts[0])
        with torch.no_grad():
            return pass_over(parts[1])

    return lambda: train.fit(trainer, data, validation=held_out).history[0].validation, theirs


def seconds(epoch: Epoch) -> float:
    start = time.perf_counter()
    epoch()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("etth", type=Path, help="ETTh1.csv")
    parser.add_argument("text", type=Path, help="tinyshakespeare's input.txt")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=0)
    args = parser.parse_args()
    os.environ.update(KEEP_PAGES)
    in_own_process(args.threads, compare, args)


def compare(args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    for name, pair in [
        ("forecaster", forecaster(args.etth, args.threads)),
        ("text, a fifth", text_model(args.text, args.threads, 0.2)),
    ]:
        ours, theirs = map(min, zip(*([seconds(epoch) for epoch in pair] for _ in range(3)), strict=True))
        print(f"{name:14} PyTorch {theirs:.2f} s  Rondel {ours:.2f} s  {theirs / ours:.2f}x", flush=True)
    pair = text_model(args.text, args.threads)
    for epoch in range(args.epochs):
        print(
            f"epoch {epoch + 1}: validation loss {pair[1]():.4f} in PyTorch, {pair[0]():.4f} in Rondel",
            flush=True,
        )


if __name__ == "__main__":
    main()
