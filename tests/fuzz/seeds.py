"""Writes small models to start the fuzzers from: a few of ONNX's own tests of each op, and the sampler."""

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
