"""Times loops of single steps, as agents and decoders make: once to act, and once with gradients."""

from typing import Any

import torch
from cases import Case
from comparison import Work, compare, flags, report

import rondel.torch as rt

LOOPS = [
    Case("agent", "LSTMCell", 64, 64, 1, 50),
    Case("agents", "GRUCell", 64, 64, 8, 50),
    Case("decoder", "LSTMCell", 256, 256, 8, 30),
    Case("wide-decoder", "GRUCell", 256, 256, 32, 30),
    Case("policy", "LSTM", 4, 256, 8, 30),
    Case("small-policy", "GRU", 64, 64, 1, 50),
    Case("elman-cell", "RNNCell", 32, 128, 16, 50),
]


def prepare(case: Case, engine: str, _threads: int) -> Work:
    torch.manual_seed(0)
    module, is_cell = getattr(torch.nn, case.cell)(case.input, case.hidden), case.cell.endswith("Cell")
    module = rt.accelerate(module) if engine == "Rondel" else module
    x = torch.randn(case.steps, case.batch, case.input)

    def rollout() -> torch.Tensor:
        state, outputs = None, []
        for frame in x:
            result = module(frame if is_cell else frame[None], state)
            state = result if is_cell else result[1]
            outputs.append(result[0] if isinstance(result, tuple) else result)
        return torch.stack(outputs)

    def run() -> list[Any]:
        with torch.no_grad():
            acted = rollout()
        y = rollout()
        return [acted, *torch.autograd.grad(y, list(module.parameters()), y.detach())]

    return Work(run)


if __name__ == "__main__":
    report(compare(prepare, LOOPS, ["PyTorch", "Rondel"], flags(__doc__).parse_args()))
