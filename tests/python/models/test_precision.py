"""fp16, bf16 and int8."""

import json

import ml_dtypes
import numpy as np
import pytest
import torch
from graphs import Graph, floats
from helpers import command, command_error
from scipy.io import wavfile

import rondel
import rondel.torch as rt

RANDOM = np.random.default_rng(0)
LOW_PRECISION = ["fp16", "bf16", "int8"]
W, X = floats(RANDOM, 301, 75), floats(RANDOM, 20, 301)


def product(weights=W, **options):
    graph = Graph()
    graph.MatMul(graph.input(X, "x", ["rows", weights.shape[0]]), weights, outputs=["y"])
    return graph.load("y", **options)


def as_int8(values, axis):
    bits = (np.abs(values).max(axis, keepdims=True) / np.float32(127)).view("u4")
    scale = ((bits + 0xFF) & 0xFFFFFF00).view("f4")
    return np.rint(values * (1 / scale)).astype("i8"), scale


@pytest.mark.parametrize("rows", [1, 3, 7, 20])
def test_the_formulas(rows):
    x = X[:rows]
    for precision, dtype in [("fp16", np.float16), ("bf16", ml_dtypes.bfloat16)]:
        np.testing.assert_array_equal(
            product(precision=precision).run({"x": x})["y"],
            product(W.astype(dtype).astype("f4")).run({"x": x})["y"],
        )
    (a, rows_scale), (b, columns_scale) = as_int8(x, 1), as_int8(W, 0)
    np.testing.assert_array_equal(
        product(precision="int8").run({"x": x})["y"], (a @ b).astype("f4") * (rows_scale * columns_scale)
    )


def test_int8_does_not_saturate():
    x = np.float32([[1], [-1], [0]]) * np.ones(8192, "f4")
    np.testing.assert_allclose(
        product(-np.ones((8192, 3), "f4"), precision="int8").run({"x": x})["y"][:, 0],
        [-8192, 8192, 0],
        rtol=1e-4,
    )


@pytest.mark.parametrize("precision", LOW_PRECISION)
def test_small_layers_stay_in_float32(precision):
    np.testing.assert_array_equal(
        product(W[:, :20], precision=precision).run({"x": X})["y"], product(W[:, :20]).run({"x": X})["y"]
    )


@pytest.mark.parametrize(("precision", "error"), [("fp16", 1e-3), ("bf16", 1e-2), ("int8", 3e-2)])
@pytest.mark.parametrize(
    "cell", [torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN, torch.nn.LSTMCell, torch.nn.GRUCell, torch.nn.RNNCell]
)
def test_every_cell(cell, precision, error, tmp_path):
    module, x = cell(96, 100), torch.randn(9, 96)
    exact, model = module(x)[0].detach(), rt.export(module, (x,))
    rounded = rt.freeze(module, precision)(x)[0]
    assert error / 100 < (rounded - exact).norm() / exact.norm() < error
    model.precision = precision
    model.save(tmp_path / "m.rondel")
    ours = next(iter(rondel.load(tmp_path / "m.rondel").run({"input": x}).values()))
    np.testing.assert_array_equal(ours[0] if ours.ndim > rounded.ndim else ours, rounded)


def test_the_call_comes_before_the_model_and_the_model_before_the_process():
    expected = {name: product(precision=name).run({"x": X})["y"] for name in ["ieee", *LOW_PRECISION]}
    plain, half = product(), product(precision="FP16")
    before = plain.stream()
    rondel.set_default_precision("int8")
    try:
        results = [
            plain.run({"x": X}),
            half.run({"x": X}),
            half.run({"x": X}, "bf16"),
            before.step({"x": X}),
            half.stream(precision="ieee").step({"x": X}),
        ]
    finally:
        rondel.set_default_precision(None)
    for result, name in zip(results, ["int8", "fp16", "bf16", "ieee", "ieee"], strict=True):
        np.testing.assert_array_equal(result["y"], expected[name])
    assert (plain.precision, half.precision, rondel.default_precision()) == (None, "fp16", "ieee")
    for call in (
        lambda: plain.run({"x": X}, "tf32"),
        lambda: rondel.set_default_precision("int4"),
        lambda: product(precision="fp8"),
    ):
        with pytest.raises(rondel.Error, match="one of: ieee, fp16, bf16, int8"):
            call()


@pytest.mark.parametrize(("precision", "share"), [("fp16", 0.52), ("bf16", 0.52), ("int8", 0.27)])
def test_a_file_is_smaller_and_gives_the_same_bits(precision, share, tmp_path):
    source, path = tmp_path / "m.rondel", tmp_path / "rounded.rondel"
    product().save(source)
    np.save(tmp_path / "x.npy", X)
    report = command(
        "convert", source, path, "--precision", precision, "--check", tmp_path / "x.npy"
    ).decode()
    assert path.stat().st_size < share * source.stat().st_size
    y, exact = rondel.load(path).run({"x": X})["y"], product().run({"x": X})["y"]
    np.testing.assert_array_equal(y, product(precision=precision).run({"x": X})["y"])
    assert f"{path.stat().st_size} bytes" in report
    assert float(report.split("y: ")[1].split()[0]) == pytest.approx(
        np.linalg.norm(y - exact) / np.linalg.norm(exact), rel=0.01
    )
    assert json.loads(command("inspect", path, "--json"))["precision"] == precision
    assert "cannot be undone" in command_error("convert", source, source, "--precision", precision)

    # What was packed before the weights were rounded serves after, so nothing is packed anew.
    command("convert", source, path, "--precision", precision, "--pack")
    command("convert", path, source, "--pack")
    assert len(rondel.load_safetensors(source)) == len(rondel.load_safetensors(path))


@pytest.mark.parametrize(("precision", "most"), [("fp16", 0.001), ("int8", 0.01)])
def test_silero_keeps_its_decisions(precision, most, corpus):
    model, samples = (
        rondel.load(corpus / "models/silero-vad/silero_vad.onnx"),
        wavfile.read(corpus / "models/silero-vad/test.wav")[1] / 32768,
    )
    exact, rounded = (
        model.stream(
            {"state": "stateN"}, {"sr": 16000}, framing=rondel.Framing(576, 512), precision=name
        ).run_clip(samples)["output"]
        for name in ("ieee", precision)
    )
    assert (exact != rounded).any()
    assert np.mean((exact > 0.5) != (rounded > 0.5)) <= most


@pytest.mark.parametrize(
    ("precision", "largest", "past"), [("fp16", 65519, 65520), ("bf16", 3.39e38, 3.4e38)]
)
def test_a_weight_that_would_become_infinite_is_refused(precision, largest, past, tmp_path):
    module, x = torch.nn.Sequential(torch.nn.Linear(128, 64), torch.nn.GRU(64, 64)), torch.zeros(2, 128)
    for weight in module[0].weight, module[1].weight_hh_l0:
        weight.data[0, 0] = -largest
        assert np.isfinite(
            rt.export(module, (x[:1],), tolerance=np.inf).run({"input": x[:1]}, precision)["output_0"]
        ).all()
        weight.data[0, 0] = -past
        model = rt.export(module, (x[:1],), tolerance=np.inf)
        model.precision = precision
        with pytest.raises(rondel.Error, match=f"which is infinite in {precision}"):
            model.run({"input": x})
        with pytest.raises(rondel.Error, match=f"which is infinite in {precision}"):
            model.save(tmp_path / "m.rondel")
        weight.data[0, 0] = 0
    module[1].weight_ih_l0.data[0, 0] = past
    with pytest.raises(rondel.Error, match="weight_ih holds"):
        rt.freeze(module, precision)


def recurrent_graph(op, hidden, bias_is_input=False, **attributes):
    random, graph, gates = np.random.default_rng(0), Graph(), {"LSTM": 4, "GRU": 3}[op]
    x = graph.input(floats(random, 5, 1, 128))
    weights = [floats(random, 1, gates * hidden, width, scale=0.1) for width in (128, hidden)]
    bias = floats(random, 1, 2 * gates * hidden)
    y = getattr(graph, op)(
        x, *weights, graph.input(bias) if bias_is_input else bias, hidden_size=hidden, **attributes
    )
    return graph, y


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8"])
@pytest.mark.parametrize(
    "arguments",
    [
        {"op": "GRU", "hidden": 64},
        {"op": "GRU", "hidden": 96},
        {"op": "GRU", "hidden": 64, "linear_before_reset": 1, "clip": 3.0},
        {"op": "LSTM", "hidden": 64, "clip": 3.0},
        {"op": "LSTM", "hidden": 64, "bias_is_input": True},
    ],
)
def test_saving_changes_no_bit_however_an_op_uses_its_weights(arguments, precision, tmp_path):
    graph, y = recurrent_graph(**arguments)
    model = graph.load(y, precision=precision)
    model.save(tmp_path / "m.rondel")
    np.testing.assert_equal(rondel.load(tmp_path / "m.rondel").run(graph.feeds), model.run(graph.feeds))


@pytest.mark.parametrize("first", ["fp16", "bf16", "int8"])
@pytest.mark.parametrize("second", ["fp16", "int8", "ieee"])
def test_a_rounded_file_is_saved_again_in_its_new_precision(first, second, tmp_path):
    graph, y = recurrent_graph("LSTM", 128)
    paths = [tmp_path / f"{name}.rondel" for name in ("first", "second", "direct")]
    graph.load(y, precision=first).save(paths[0])
    model = rondel.load(paths[0], precision=second)
    model.save(paths[1], pack=False)
    np.testing.assert_equal(rondel.load(paths[1]).run(graph.feeds), model.run(graph.feeds))
    graph.load(y, precision=first if second == "ieee" else second).save(paths[2])
    assert paths[1].stat().st_size == pytest.approx(paths[2].stat().st_size, rel=0.01)
    if second not in (first, "ieee"):
        with pytest.raises(rondel.Error, match="cannot be undone"):
            model.save(paths[0])
