"""Times inference of each layer, with state in and out, against PyTorch, ONNX Runtime and OpenVINO.

With --precision int8, ONNX Runtime's own dynamic quantisation is compared too.
"""

import logging
import tempfile
from functools import partial
from pathlib import Path

import torch
from cases import CASES, Case, Step
from comparison import TOLERANCES, Work, compare, flags, report
from engines import call_of
from floors import floors_of
from torch.utils._pytree import tree_leaves

import rondel.torch as rt

STEPS = [Case("vad-step", "LSTM", 128, 128, 1, 1), Case("denoise-step", "GRU", 256, 256, 1, 1, layers=2)]
# The small sizes of Baidu's DeepBench, where the input is as wide as the state.
DEEPBENCH = [
    Case(f"{cell} {hidden} x {steps}, batch {batch}", cell, hidden, hidden, batch, steps)
    for cell, hidden, steps, batches in [
        ("RNN", 32, 672, [1]),
        ("RNN", 64, 96, [1]),
        ("LSTM", 256, 150, [1, 4, 16]),
        ("LSTM", 512, 25, [1, 4, 16]),
        ("LSTM", 1024, 25, [1, 4, 16]),
    ]
    for batch in batches
]


def prepare(precision: str, case: Case, engine: str, threads: int) -> Work | None:
    logging.disable()
    step = Step(case, "torch")
    module, x = step.module.eval().requires_grad_(False), step.x
    state = module(x)[1]
    if engine == "PyTorch" or (engine == "Rondel" and (case.ragged or case.projection)):
        module = rt.freeze(module, precision) if engine == "Rondel" else module

        @torch.inference_mode()
        def call() -> list[torch.Tensor]:
            y, last = module(x, state)
            return [y.data if case.ragged else y, *tree_leaves(last)]

        return Work(call)
    if case.ragged or case.projection:  # ONNX's recurrent ops have no packed input or projection
        return None
    feeds = {
        name: value.detach().numpy() for name, value in zip("xhc", tree_leaves((x, state)), strict=False)
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "layer.onnx")
        torch.onnx.export(module, (x, state), path, dynamo=False, input_names=list(feeds))
        return call_of(path, feeds, engine, threads, precision)


if __name__ == "__main__":
    parser = flags(__doc__)
    parser.add_argument("--precision", choices=TOLERANCES, default="ieee")
    parser.add_argument("--deepbench", action="store_true", help="its sizes instead")
    args = parser.parse_args()
    cases = DEEPBENCH if args.deepbench else [*STEPS, *CASES]
    engines = [
        "PyTorch",
        "ONNX Runtime",
        "ONNX Runtime int8" if args.precision == "int8" else "OpenVINO",
        "Rondel",
    ]
    results = compare(partial(prepare, args.precision), cases, engines, args)
    report(results, floors_of(cases, args.threads) if args.precision == "ieee" else None, args.precision)
