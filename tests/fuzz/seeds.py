"""Writes small models to start the fuzzers from: a few of ONNX's tests of each op, the sampler and amps."""

import json
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case import node

import rondel

folder, counts = Path(sys.argv[1]), Counter()
models = {"sampler": (Path(__file__).parent.parent / "data/sampler.onnx").read_bytes()}
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    cases = node.collect_testcases()
for case in cases:
    graph, values = case.model.graph, case.data_sets[0][0]
    if not all(isinstance(value, np.ndarray | np.generic) for value in values):
        continue
    # All but the first input become weights, which the fuzzer can change.
    for port, value in list(zip(graph.input, values, strict=True))[1:]:
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), port.name))
    if case.model.ByteSize() < 2000 and rondel.onnx_backend.is_compatible(case.model):
        counts[graph.node[0].op_type] += 1
        if counts[graph.node[0].op_type] % 4 == 1:
            models[case.name] = case.model.SerializeToString()

for name, data in models.items():
    (folder / "onnx" / name).write_bytes(data)
    model = rondel.load(data if name != "sampler" else Path(__file__).parent.parent / "data/version1.rondel")
    model.save(folder / "model" / name)
    (folder / "model" / name).write_bytes(
        rondel.load_safetensors(folder / "model" / name)["model"].numpy().tobytes()
    )


def halves(*shape):
    return np.full(shape, 0.5).tolist()


def nam(architecture, count, **config):
    return {"version": "0.7.0", "architecture": architecture, "config": config, "weights": halves(count)}


def layer(kind, *shapes, **more):
    return {"type": kind, "shape": [None, None, 1], "weights": [halves(*shape) for shape in shapes], **more}


wavenet = json.loads((Path(__file__).parent.parent / "data/amp.nam").read_text())
keras = [
    layer("conv1d", (2, 1, 1), (1,), kernel_size=[2], dilation=[3], activation="tanh"),
    layer("gru", (1, 3), (1, 3), (2, 3)),
    layer("lstm", (1, 4), (1, 4), (4,)),
    layer("dense", (1, 1), (1,)),
]
sizes = {"input_size": 1, "output_size": 1, "hidden_size": 1, "num_layers": 1}
weights = {f"rec.{name}_l0": halves(3, 1) for name in ("weight_ih", "weight_hh")} | {
    "lin.weight": halves(1, 1)
}
weights |= {f"rec.{name}_l0": halves(3) for name in ("bias_ih", "bias_hh")}
amps = [
    wavenet,
    nam("SlimmableContainer", 0, submodels=[{"max_value": 1, "model": wavenet}]),
    nam("Linear", 4, receptive_field=3, bias=True),
    nam("LSTM", 16, **sizes),
    nam("ConvNet", 9, channels=1, dilations=[2], batchnorm=True, activation="ReLU"),
    {"in_shape": [None, None, 1], "layers": keras, "in_skip": 1, "samplerate": 44100},
    {
        "model_data": sizes | {"model": "SimpleRNN", "unit_type": "GRU", "skip": 1, "bias_fl": False},
        "state_dict": weights,
    },
]
for number, amp in enumerate(amps):
    (folder / "amp" / str(number)).write_text(json.dumps(amp, separators=",:"))
    rondel.load(folder / "amp" / str(number))
