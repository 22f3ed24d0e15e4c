"""Two cells that PyTorch does not have, on Bach's chorales (JSB Chorales), with rt.scan or a plain loop.

python examples/cells.py JSB_Chorales.mat [--cell minimal] [--loop]
"""

import argparse
import time
from pathlib import Path
from typing import Any

import torch
from scipy.io import loadmat
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

import rondel.torch as rt

KEYS, WIDTH, BATCH = 88, 128, 8


class ScalarLSTM(nn.Module):
    """sLSTM (Beck et al. 2024), whose exponential gates need a normaliser n and a stabiliser m."""

    states = 4

    def __init__(self) -> None:
        super().__init__()
        self.from_input, self.from_state = nn.Linear(KEYS, 4 * WIDTH), nn.Linear(WIDTH, 4 * WIDTH, bias=False)

    def forward(self, state: tuple[Tensor, ...], x: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
        h, c, n, m = state
        i, f, z, o = (self.from_input(x) + self.from_state(h)).chunk(4, -1)
        kept = m + functional.logsigmoid(f)
        m = torch.maximum(i, kept)
        i, f = torch.exp(i - m), torch.exp(kept - m)
        c, n = f * c + i * z.tanh(), f * n + i
        h = o.sigmoid() * c / n
        return (h, c, n, m), h


class MinimalGRU(nn.Module):
    """minGRU (Feng et al. 2024), whose gate does not see the state."""

    states = 1

    def __init__(self) -> None:
        super().__init__()
        self.from_input = nn.Linear(KEYS, 2 * WIDTH)

    def forward(self, state: tuple[Tensor, ...], x: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
        gate, candidate = self.from_input(x).chunk(2, -1)
        h = torch.lerp(state[0], candidate, gate.sigmoid())
        return (h,), functional.relu(h)


def plain_loop(step: Any, state: Any, inputs: Tensor) -> tuple[Any, Tensor]:
    ys = []
    for frame in inputs:
        state, y = step(state, frame)
        ys.append(y)
    return state, torch.stack(ys)


class Composer(nn.Module):
    def __init__(self, cell: ScalarLSTM | MinimalGRU, scan: Any) -> None:
        super().__init__()
        self.cell, self.scan, self.head = cell, scan, nn.Linear(WIDTH, KEYS)

    def forward(self, pieces: list[Tensor]) -> Tensor:
        """The negative log-likelihood of each frame but the pieces' first."""
        frames = pad_sequence(pieces)
        state = (torch.zeros(len(pieces), WIDTH),) * self.cell.states
        logits = self.head(self.scan(self.cell, state, frames[:-1])[1])
        losses = functional.binary_cross_entropy_with_logits(logits, frames[1:], reduction="none").sum(-1)
        return losses[torch.arange(1, len(frames))[:, None] < torch.tensor([len(each) for each in pieces])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cell", choices=["scalar", "minimal"], default="scalar")
    parser.add_argument("--loop", action="store_true", help="run the plain loop in place of rt.scan")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)

    data = loadmat(args.data)
    train, test = (
        [torch.tensor(piece, dtype=torch.float32) for piece in data[part][0]]
        for part in ("traindata", "testdata")
    )
    model = Composer(
        ScalarLSTM() if args.cell == "scalar" else MinimalGRU(), plain_loop if args.loop else rt.scan
    )
    optimiser = torch.optim.Adam(model.parameters(), 1e-2, fused=True)
    for epoch in range(1, args.epochs + 1):
        start = time.perf_counter()
        for batch in torch.randperm(len(train)).split(BATCH):
            optimiser.zero_grad()
            model([train[index] for index in batch]).mean().backward()
            optimiser.step()
        seconds = time.perf_counter() - start
        with torch.no_grad():
            print(f"epoch {epoch}: {seconds:.2f} s, test loss {model(test).mean():.3f} per frame", flush=True)


if __name__ == "__main__":
    main()
