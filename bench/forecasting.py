"""`rondel train forecast` on ETTh1 by the literature's protocol, beside the same model in PyTorch.

Rondel's time is the whole command, with reading the file and fitting the baselines. PyTorch's is only its
loop over the same number of epochs, on windows that are already in memory.
"""

import argparse
import copy
import re
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

TARGETS = ("HUFL", "HULL", "MUFL", "MULL", "LUFL", "LULL", "OT")
STEPS, SEASON, HIDDEN, BATCH = 96, 24, 64, 36
PARTS = (0, 8640, 11520, 14400)


class SegRNN(nn.Module):
    """The network of cli/forecast/segrnn.cc, for these sizes."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.gru = (
            nn.Linear(SEASON, HIDDEN, bias=False),
            nn.GRU(HIDDEN, HIDDEN, batch_first=True),
        )
        self.gates, self.head = nn.Linear(HIDDEN, 2 * HIDDEN, bias=False), nn.Linear(HIDDEN, SEASON)
        self.calendar, self.direct = nn.Linear(8, len(TARGETS) * HIDDEN), nn.Linear(STEPS, STEPS, bias=False)
        for weight in (*self.calendar.parameters(), self.direct.weight):
            nn.init.zeros_(weight)
        self.positions = nn.Parameter(0.3 * torch.randn(STEPS // SEASON, 2 * HIDDEN))
        self.bias, self.slope = nn.Parameter(-torch.ones(STEPS)), nn.Parameter(-torch.ones(1))

    def forward(self, history: Tensor, calendar: Tensor) -> Tensor:
        last, scale = history[..., -1:], history.std(-1, correction=0, keepdim=True) + 1e-30
        x = (history - last) / scale
        embedded = self.embedding(x.unflatten(-1, (-1, SEASON))) + self.calendar(calendar).view(
            len(x), -1, 1, HIDDEN
        )
        state = self.gru(embedded.relu().flatten(0, 1))[1].view(len(x), -1, 1, HIDDEN)
        candidate, update = (self.gates(state) + self.positions).chunk(2, -1)
        decoded = torch.lerp(candidate.tanh(), state, update.sigmoid())
        y = self.head(nn.functional.dropout(decoded, 0.1, self.training)).flatten(2) + self.direct(x)
        error = ((x[..., SEASON:] - x[..., :-SEASON]).abs().mean(-1, keepdim=True) + 0.01).log()
        repeat = x[..., -SEASON:].repeat(1, 1, STEPS // SEASON)
        return torch.lerp(y, repeat, (self.bias + self.slope * error).sigmoid()) * scale + last


def ours(path: Path, threads: int) -> tuple[float, float, int]:
    """The seconds, the test error and the number of epochs."""
    flags = [
        *(f"--target={name}" for name in TARGETS),
        "--horizon=96",
        "--split=8640,2880,2880",
        "--loss=mixed",
    ]
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        output = subprocess.check_output(
            ["rondel", "train", "forecast", path, *flags, f"--threads={threads}", f"--out={folder}/m.rondel"],
            text=True,
        )
        seconds = time.perf_counter() - start
    return seconds, float(re.findall(r"model +MAE \S+ +MSE (\S+)", output)[0]), output.count("training loss")


def theirs(path: Path, epochs: int) -> tuple[float, float]:
    values = torch.from_numpy(np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 8)))
    values = ((values - values[: PARTS[1]].mean(0)) / values[: PARTS[1]].std(0, correction=0)).float()
    windows = values.unfold(0, 2 * STEPS, 1).contiguous()
    angles = (
        torch.outer(torch.arange(len(windows)) + STEPS - 1, torch.arange(1, 5))
        % SEASON
        * (2 * torch.pi / SEASON)
    )
    calendar = torch.cat([angles.sin(), angles.cos()], 1)
    training, validation, test = (
        torch.arange(max(PARTS[k] - STEPS, 0), PARTS[k + 1] - 2 * STEPS + 1) for k in range(3)
    )
    model = SegRNN()
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3, fused=True)
    half = 2 * len(training) // BATCH
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + (step / half) ** 2))

    def errors(rows: Tensor) -> Tensor:
        shown = calendar[rows] * (rows % 11 != 0)[:, None] if model.training else calendar[rows]
        history, future = windows[rows].chunk(2, -1)
        forecast: Tensor = model(history, shown)
        return forecast - future

    def loss(error: Tensor) -> Tensor:
        return (error.abs() + 0.3 * error.square()).mean()

    start, best = time.perf_counter(), (float("inf"), model.state_dict())
    for _ in range(epochs):
        model.train()
        for rows in torch.randperm(len(training)).split(BATCH):
            optimizer.zero_grad()
            loss(errors(rows)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            score = loss(torch.cat([errors(rows) for rows in validation.split(256)])).item()
        best = (score, copy.deepcopy(model.state_dict())) if score < best[0] else best
    seconds = time.perf_counter() - start
    model.load_state_dict(best[1])
    return seconds, errors(test).square().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("etth", type=Path, help="ETTh1.csv")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(args.threads)
    seconds, error, epochs = ours(args.etth, args.threads)
    their_seconds, their_error = theirs(args.etth, epochs)
    print(f"Rondel   {seconds:.1f} s  test MSE {error:.4f}, in {epochs} epochs")
    print(f"PyTorch  {their_seconds:.1f} s  test MSE {their_error:.4f}\n{their_seconds / seconds:.2f}x")


if __name__ == "__main__":
    main()
