"""Times published models at lengths that they have not met, after one call at the greatest."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from comparison import Results, Work, compare_on_both, flags, report
from engines import session
from models import CRNN, ENCODER

import rondel

CALLS = 4  # in one timing, at lengths spread over the case's range
N = -1  # stands for the length in a shape


class OpenModel(NamedTuple):
    name: str
    file: str
    lengths: range
    shapes: dict[str, list[int]]
    values: tuple[float, float] = (-1, 1)  # the range of the inputs
    precision: str | None = None  # if the file is quantised

    def feeds(self, dtypes: dict[str, Any], length: int) -> dict[str, Any]:
        random = np.random.default_rng(length)
        return {
            name: random.uniform(*self.values, [length if n == N else n for n in shape]).astype(dtypes[name])
            for name, shape in self.shapes.items()
        }


MODELS = [
    OpenModel("AECMOS", "wild/aecmos_16k.onnx", range(300, 901), {"input": [1, 3, N, 160], "h0": [4, 1, 64]}),
    OpenModel("BeatNet", "wild/beatnet.onnx", range(100, 501), {"input": [1, N, 272]}),
    OpenModel(
        "DeepFilterNet3 encoder",
        ENCODER,
        range(20, 101),
        {"feat_erb": [1, 1, N, 32], "feat_spec": [1, 2, N, 96]},
    ),
    OpenModel("G2P encoder", "wild/g2p_id_encoder.onnx", range(3, 31), {"input_1": [1, N, 28]}),
    OpenModel(
        "NSNet2",
        "wild/plc_nsnet2.onnx",
        range(100, 501),
        {"input": [N, 1, 805], "h01": [1, 1, 134], "h02": [1, 1, 100]},
    ),
    OpenModel(
        "PLCMOS",
        "wild/plcmos_v2.onnx",
        range(300, 901),
        {"degraded_audio": [1, 1, N, 257], "rater_embed": [1, 64]},
    ),
    OpenModel("Pose GRU", "wild/pose_gru.onnx", range(10, 91), {"input": [1, N, 34]}),
    OpenModel("PP-OCR CRNN", CRNN, range(60, 321), {"x": [1, 3, 32, N]}),
    OpenModel("tract's BiLSTM", "wild/tract_bidi.onnx", range(20, 301), {"input": [1, N]}, (97, 123)),
    OpenModel(
        "pyannote, int8",
        "wild/pyannote_q.onnx",
        range(32000, 160001),
        {"input_values": [1, 1, N]},
        (-0.1, 0.1),
        "int8",
    ),
    OpenModel(
        "Tashkeel, int8", "wild/tashkeel_rawi_int8.onnx", range(20, 301), {"input": [1, N]}, (4, 20), "int8"
    ),
]


def prepare(folder: Path, case: OpenModel, engine: str, threads: int) -> Work:
    path = folder / case.file
    dtypes = {port.name: port.dtype for port in rondel.load(path).inputs}
    *calls, longest = (
        case.feeds(dtypes, case.lengths[k * (len(case.lengths) - 1) // CALLS]) for k in range(CALLS + 1)
    )
    opened: Any = None

    def run(feeds: dict[str, Any]) -> Any:
        return opened.run(feeds).values() if engine == "Rondel" else opened.run(None, feeds)

    def load_again() -> None:
        nonlocal opened
        opened = rondel.load(path, threads=threads) if engine == "Rondel" else session(path, threads)
        run(longest)

    return Work(lambda: [output for feeds in calls for output in run(feeds)], before=load_again)


def compare_lengths(args: argparse.Namespace) -> tuple[Results, Results]:
    return compare_on_both(partial(prepare, args.folder), MODELS, ["ONNX Runtime", "Rondel"], args)


if __name__ == "__main__":
    parser = flags(__doc__)
    parser.add_argument("folder", type=Path, help="holds the files that MODELS names")
    report(compare_lengths(parser.parse_args())[1])
