"""Predicting the next chord of Bach's chorales (JSB Chorales), with stock or swapped layers.

python examples/chorales.py JSB_Chorales.mat [--cell GRU] [--stock]
"""

import argparse
import time
from pathlib import Path

import torch
from scipy.io import loadmat
from torch import Tensor, nn

import rondel.torch as rt

KEYS = 88


class Composer(nn.Module):
    def __init__(self, cell: str) -> None:
        super().__init__()
        self.rnn = getattr(nn, cell)(KEYS, 200, num_layers=2, dropout=0.2)
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(200, KEYS))

    def forward(self, piece: Tensor) -> Tensor:
        """The negative log-likelihood of each frame of [frames, KEYS] but the first."""
        logits = self.head(self.rnn(piece[:-1])[0])
        return nn.functional.binary_cross_entropy_with_logits(logits, piece[1:], reduction="none").sum(1)


@torch.no_grad()
def loss_per_frame(model: Composer, pieces: list[Tensor]) -> float:
    model.eval()
    return float(torch.cat([model(piece) for piece in pieces]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cell", choices=["LSTM", "GRU"], default="LSTM")
    parser.add_argument("--stock", action="store_true", help="keep PyTorch's own layers")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(args.seed)

    data = loadmat(args.data)
    train, valid, test = (
        [torch.tensor(piece, dtype=torch.float32) for piece in data[part][0]]
        for part in ("traindata", "validdata", "testdata")
    )
    model = Composer(args.cell)
    optimiser = torch.optim.Adam(model.parameters(), 2e-3, fused=True)
    if not args.stock:
        rt.accelerate(model)

    shuffler = torch.Generator().manual_seed(args.seed)
    results = []
    for epoch in range(1, args.epochs + 1):
        start = time.perf_counter()
        model.train()
        for index in torch.randperm(len(train), generator=shuffler):
            optimiser.zero_grad()
            model(train[index]).mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
        seconds = time.perf_counter() - start
        results.append((loss_per_frame(model, valid), loss_per_frame(model, test), epoch))
        print(f"epoch {epoch}: {seconds:.1f} s, validation loss {results[-1][0]:.3f}", flush=True)
    _, test_loss, epoch = min(results)
    print(f"test loss {test_loss:.3f} per frame, at epoch {epoch}")


if __name__ == "__main__":
    main()
