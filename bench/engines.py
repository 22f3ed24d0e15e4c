"""Prepares a call of an ONNX file in Rondel, OpenVINO or ONNX Runtime."""

import tempfile
from pathlib import Path
from typing import Any

import onnxruntime
from comparison import Work
from onnxruntime.quantization import quantize_dynamic

import rondel


def session(path: Path | bytes, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def call_of(
    path: Path, feeds: dict[str, Any], engine: str, threads: int, precision: str = "ieee"
) -> Work | None:
    if engine == "Rondel":
        model = rondel.load(path, threads=threads, precision=precision)
        return Work(lambda: list(model.run(feeds).values()))
    if engine == "OpenVINO":
        import openvino

        core = openvino.Core()
        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
        }
        try:
            graph = core.read_model(path)
            graph.reshape({name: list(value.shape) for name, value in feeds.items()})
            request = core.compile_model(graph, "CPU", settings).create_infer_request()
        except RuntimeError:
            return None
        return Work(lambda: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple())
    with tempfile.TemporaryDirectory() as folder:
        if engine == "ONNX Runtime int8":
            quantize_dynamic(path, path := Path(folder, "quantised.onnx"))
        opened = session(path, threads)
    return Work(lambda: opened.run(None, feeds))
