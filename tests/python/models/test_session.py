"""`import rondel as ort`: ONNX Runtime's interface, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import Graph, assert_agree, frame_model, peer

import rondel

FEEDS = {"x": np.ones((2, 16), "f4"), "h": np.ones((1, 2, 12), "f4"), "gain": np.array(1)}


def described(ports):
    return [(port.name, port.type, port.shape) for port in ports]


def ordinary_program(ort, path):
    ort.set_default_logger_severity(3)
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [name for name in ort.get_available_providers() if name.startswith("CPU")]
    session = ort.InferenceSession(path, sess_options=options, providers=providers)
    meta = session.get_modelmeta()
    facts = [getattr(meta, name) for name in dir(onnxruntime.ModelMetadata) if not name.startswith("_")]
    facts += [
        ort.get_device(),
        session.get_providers(),
        described(session.get_inputs() + session.get_outputs()),
    ]
    results = session.run(None, FEEDS, ort.RunOptions()) + session.run(["h_next", "y"], FEEDS)
    return facts, results + session.run(["y"], {**FEEDS, "gain": np.array([3])})


def test_an_ordinary_program_needs_only_the_import_changed(tmp_path):
    model = frame_model()
    model.producer_name, model.domain, model.doc_string, model.model_version = (
        "a tool",
        "org.example",
        "café",
        7,
    )
    model.graph.doc_string = "frames"
    onnx.helper.set_model_props(model, {"rate": "16000"})
    onnx.save(model, tmp_path / "model.onnx")
    ours, theirs = (ordinary_program(ort, str(tmp_path / "model.onnx")) for ort in (rondel, onnxruntime))
    assert ours[0] == theirs[0]
    assert_agree(ours[1], theirs[1])


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_every_option_that_both_have_has_the_same_default(name):
    ours, theirs = getattr(rondel, name)(), getattr(onnxruntime, name)()
    for option in (option for option in ours.__slots__ if not option.startswith("_")):
        a, b = getattr(ours, option), getattr(theirs, option)
        assert a == getattr(b, "value", b), option


def test_a_weight_that_is_an_input_is_overridden_even_once_the_file_is_gone(tmp_path):
    graph = Graph()
    weights = graph.name_of(np.eye(2, dtype="f4"))
    file = graph.model(
        graph.MatMul(graph.input(np.float32([1, 2]), "x"), graph.input(np.eye(2, dtype="f4"), weights))
    )
    onnx.save(file, tmp_path / "model.onnx")
    ours, theirs = rondel.InferenceSession(tmp_path / "model.onnx"), peer(file)
    (tmp_path / "model.onnx").unlink()
    assert described(ours.get_overridable_initializers()) == described(theirs.get_overridable_initializers())
    assert described(ours.get_inputs()) == described(theirs.get_inputs())
    for extra in {}, {weights: np.ones((2, 2), "f4")}, {weights: np.zeros((2, 2), "f4")}, {}:
        feeds = {"x": np.float32([1, 2]), **extra}
        assert_agree(ours.run(None, feeds), theirs.run(None, feeds))


def test_what_cannot_be_honoured_is_an_error():
    file = frame_model().SerializeToString()
    session = rondel.InferenceSession(file)
    for call, message in [
        (
            lambda: rondel.InferenceSession(file, rondel.SessionOptions(enable_profiling=True)),
            "enable_profiling",
        ),
        (
            lambda: rondel.InferenceSession(file, rondel.SessionOptions(optimized_model_filepath="a")),
            "optimized",
        ),
        (lambda: rondel.SessionOptions().register_custom_ops_library("a.so"), "custom op"),
        (lambda: setattr(rondel.RunOptions(), "terminate", True), "terminate"),
        (lambda: rondel.OrtValue.ortvalue_from_numpy(FEEDS["x"]), "OrtValue"),
        (session.io_binding, "binding"),
        (lambda: session.set_providers(["CUDAExecutionProvider"]), "cpu only"),
        (lambda: session.run(["z"], FEEDS), "no output 'z'"),
    ]:
        with pytest.raises(rondel.Error, match=message):
            call()
