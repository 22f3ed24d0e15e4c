"""Times published ONNX models against ONNX Runtime and OpenVINO: by call, by frame or by precision."""

import argparse
import tempfile
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from comparison import TOLERANCES, Results, Work, compare, compare_on_both, flags, print_row, report
from engines import call_of, session

import rondel


@dataclass(frozen=True)
class Published:
    name: str
    file: str
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # where the file leaves them open
    state: dict[str, str] = field(default_factory=dict)

    def feeds(self, folder: Path) -> dict[str, Any]:
        random = np.random.default_rng(0)
        return {
            port.name: np.array(16000)
            if port.name == "sr"
            else 0.1 * random.standard_normal(self.shapes.get(port.name, port.shape), np.float32)  # type: ignore[arg-type]
            for port in rondel.load(folder / self.file).inputs
        }


SILERO = "silero-vad/silero_vad.onnx"
ENCODER = "deepfilternet3/enc.onnx"
CRNN = "ppocr-crnn/en_number_mobile_v2.0_rec_infer.onnx"
MODELS = [
    Published("Silero VAD", SILERO, {"input": (1, 576), "state": (2, 1, 128)}, {"state": "stateN"}),
    Published("Silero VAD, batch 32", SILERO, {"input": (32, 576), "state": (2, 32, 128)}),
    Published(
        "GTCRN",
        "gtcrn/gtcrn_simple.onnx",
        state={f"{name}_cache": f"{name}_cache_out" for name in ("conv", "tra", "inter")},
    ),
    Published("DTLN 1", "dtln/model_1.onnx", state={"input_3": "tf_op_layer_stack_2"}),
    Published("DTLN 2", "dtln/model_2.onnx", state={"input_5": "tf_op_layer_stack_5"}),
    Published(
        "DeepFilterNet3 encoder",
        ENCODER,
        {"feat_erb": (1, 1, 100, 32), "feat_spec": (1, 2, 100, 96)},
    ),
    Published(
        "DeepFilterNet3 decoder",
        "deepfilternet3/erb_dec_streaming.onnx",
        {"emb": (1, 1, 512), **{f"e{k}": (1, 64, 1, width) for k, width in enumerate([32, 16, 8, 8])}},
        {"erb_h0": "erb_h1"},
    ),
    Published("PP-OCR CRNN", CRNN, {"x": (1, 3, 32, 320)}),
]


def call(folder: Path, case: Published, engine: str, threads: int) -> Work | None:
    engine, _, precision = engine.partition(":")
    return call_of(folder / case.file, case.feeds(folder), engine, threads, precision or "ieee")


def frame(folder: Path, case: Published, engine: str, threads: int) -> Work:
    """The work of one frame of a stream. Only the first frame's outputs are compared between engines."""
    feeds = case.feeds(folder)
    if engine == "Rondel":
        stream = rondel.load(folder / case.file).stream(case.state, threads=threads)
        given = {name: value for name, value in feeds.items() if name not in case.state}
        first = list(stream.step(given).values())
        return Work(lambda: list(stream.step(given).values()), lambda: first)
    opened = session(folder / case.file, threads)
    wanted = [
        *case.state.values(),
        *(port.name for port in opened.get_outputs() if port.name not in case.state.values()),
    ]
    feeds |= {name: 0 * feeds[name] for name in case.state}

    def step() -> Any:
        outputs = opened.run(wanted, feeds)
        feeds.update(zip(case.state, outputs, strict=False))
        return outputs[len(case.state) :]

    first = step()
    return Work(step, lambda: first)


def print_precisions(folder: Path, results: Results) -> None:
    print_row("Model", "KB", *(f"{name}: size | speed | error" for name in list(TOLERANCES)[1:]))
    for case in (each for each in MODELS if each.name in results):
        sizes, cells = [], []
        for precision, result in zip(TOLERANCES, results[case.name].values(), strict=True):
            with tempfile.TemporaryDirectory() as scratch:
                rondel.load(folder / case.file, precision=precision).save(path := Path(scratch, "m.rondel"))
                sizes.append(path.stat().st_size)
            exact = results[case.name]["Rondel:ieee"]
            cells += [
                f"{sizes[-1] / sizes[0]:.0%}",
                f"{exact.seconds / result.seconds:.2f}",
                f"{result.distance(exact):.0e}",
            ]
        print_row(case.name, sizes[0] // 1000, *cells[3:])


def compare_calls(args: argparse.Namespace) -> tuple[Results, Results]:
    return compare_on_both(partial(call, args.folder), MODELS, ["ONNX Runtime", "OpenVINO", "Rondel"], args)


def compare_streams(args: argparse.Namespace) -> tuple[Results, Results]:
    cases = [each for each in MODELS if each.state]
    return compare_on_both(partial(frame, args.folder), cases, ["ONNX Runtime", "Rondel"], args)


if __name__ == "__main__":
    parser = flags(__doc__)
    parser.add_argument("folder", type=Path, help="holds the files that MODELS names")
    parser.add_argument("what", choices=["calls", "streams", "precisions"])
    args = parser.parse_args()
    if args.what == "precisions":
        engines = [f"Rondel:{name}" for name in TOLERANCES]
        print_precisions(args.folder, compare(partial(call, args.folder), MODELS, engines, args))
    else:
        report((compare_calls if args.what == "calls" else compare_streams)(args)[1])
