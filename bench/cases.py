"""The layer shapes that the benchmarks run, and a training step for each."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.utils.rnn import pack_padded_sequence

import rondel.torch as rt


@dataclass(frozen=True)
class Case:
    name: str
    cell: str
    input: int
    hidden: int
    batch: int
    steps: int
    layers: int = 1
    bidirectional: bool = False
    dropout: float = 0.0
    projection: int = 0
    ragged: bool = False
    input_gradient: bool = False


CASES = [
    Case("guitar-amp", "LSTM", 1, 40, 1, 4096),
    Case("utterance", "LSTM", 80, 256, 1, 500, layers=2),
    Case("ocr", "LSTM", 256, 256, 8, 100, layers=2, bidirectional=True, input_gradient=True),
    Case("forecast", "GRU", 16, 64, 64, 168, layers=2),
    Case("hydrology", "LSTM", 32, 126, 128, 365),
    Case("language", "LSTM", 650, 650, 20, 35, layers=2, dropout=0.5, input_gradient=True),
    Case("tagger", "GRU", 100, 200, 32, 60, bidirectional=True, input_gradient=True),
    Case("elman", "RNN", 64, 256, 32, 100),
    Case("packed", "LSTM", 100, 128, 64, 80, layers=2, bidirectional=True, ragged=True, input_gradient=True),
    Case("projected", "LSTM", 80, 320, 16, 100, projection=128),
]


class Step:
    """A forward and backward pass through PyTorch's module (engine "torch") or the drop-in ("rondel")."""

    def __init__(self, case: Case, engine: str, device: str = "cpu") -> None:
        torch.manual_seed(0)
        extra = {"proj_size": case.projection} if case.projection else {}
        self.module = getattr(torch.nn, case.cell)(
            case.input,
            case.hidden,
            case.layers,
            dropout=case.dropout,
            bidirectional=case.bidirectional,
            device=device,
            **extra,
        )
        if engine == "rondel":
            rt.accelerate(self.module)
        self.x: Any = torch.randn(case.steps, case.batch, case.input, device=device)
        if case.ragged:
            lengths = torch.randint(1, case.steps + 1, (case.batch,))
            self.x = pack_padded_sequence(self.x, lengths, enforce_sorted=False)
        values = self.x.data if case.ragged else self.x
        self.rows = values.numel() // case.input
        self.leaves = [*self.module.parameters(), *([values.requires_grad_()] if case.input_gradient else [])]

    def __call__(self) -> list[torch.Tensor]:
        output = self.module(self.x)[0]
        y = output if isinstance(output, torch.Tensor) else output.data
        return [y.detach(), *torch.autograd.grad(y, self.leaves, y.detach())]
