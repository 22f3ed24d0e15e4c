"""Guitar-amp models: Neural Amp Modeler's, RTNeural's and GuitarML's files."""

import json

import numpy as np
import pytest
import torch
from random_causal import blocks_of

import rondel

F = torch.nn.functional


def load(description):
    return rondel.load(json.dumps(description).encode())


def play(model, x):
    """The output of a stream in random blocks, once it has had the bits of a run on the whole clip."""
    stream, x = model.stream(), np.asarray(x, "f4")
    y = np.concatenate(
        [
            stream.step({"input": x[block]})["output"]
            for block in blocks_of(np.random.default_rng(0), len(x), (1, 7, 64, 300))
        ]
    )
    np.testing.assert_array_equal(y, model.run({"input": x})["output"])
    assert stream.delay == 0
    return y


def assert_near(ours, theirs):
    theirs = np.asarray(theirs)
    assert ours.shape == theirs.shape
    assert np.linalg.norm(ours - theirs) <= 1e-4 * np.linalg.norm(theirs)


@pytest.mark.parametrize("name", ["A2", "lstm", "slimmable_container", "wavenet", "wavenet_a1_standard"])
def test_a_nam_file_sounds_as_in_its_own_engine(corpus, name, tmp_path):
    folder = corpus / "models/amps/nam"
    model, x = rondel.load(folder / f"{name}.nam"), np.load(folder / "input.npy")
    y = play(model, x)
    assert_near(y, np.load(folder / f"{name}.npy"))
    assert model.streaming.framing.rate == 48000
    model.save(tmp_path / "amp.rondel")
    np.testing.assert_array_equal(rondel.load(tmp_path / "amp.rondel").audio_stream().process(x)["output"], y)


def test_a_long_clip_in_one_step_takes_little_memory(corpus):
    path = corpus / "models/amps/nam/wavenet_a1_standard.nam"
    x = np.random.default_rng(0).uniform(-1, 1, 200_000).astype("f4")
    stream = rondel.load(path, memory_limit=16 << 20).stream()
    whole = rondel.load(path).run({"input": x})["output"]
    np.testing.assert_array_equal(stream.step({"input": x})["output"], whole)


@pytest.mark.parametrize("name", ["conv", "dense", "gru", "gru_1d", "lstm"])
def test_an_rtneural_file_gives_what_its_own_tests_expect(corpus, name):
    folder = corpus / "models/amps/rtneural"
    x, y = (np.loadtxt(folder / f"{name}_{part}.csv", ndmin=2) for part in "xy")
    assert_near(play(rondel.load(folder / f"{name}.json"), x), y)


def nam(architecture, config, parts, **more):
    weights = [value for part in parts for value in part.flatten().tolist()]
    return {"version": "0.5.4", "architecture": architecture, "config": config, "weights": weights, **more}


def drawn(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [0.5 * torch.randn(shape, generator=generator, dtype=torch.float64) for shape in shapes]


def causal(x, weight, bias=None, dilation=1):
    return F.conv1d(F.pad(x, ((weight.shape[2] - 1) * dilation, 0)), weight, bias, dilation=dilation)


def after_silence(x):
    return F.pad(x, (100, 0))[None, None]


LINEAR = nam("Linear", {"receptive_field": 2, "bias": False}, [torch.ones(2)])


def test_a_linear_model_is_an_impulse_response():
    x, response, bias = drawn(500, 40, 1)
    model = load(
        nam(
            "Linear",
            {"receptive_field": 40, "bias": True},
            [response, bias],
            sample_rate=44100.0,
            metadata={"loudness": -20.5},
        )
    )
    assert_near(play(model, x), np.convolve(x, response)[:500] + bias.item())
    assert (model.streaming.framing.rate, model.metadata["loudness"]) == (44100, "-20.5")


def test_a_conv_net_starts_from_silence():
    x, first, mean, scale, shift, head, bias = drawn(500, (3, 1, 2), 3, 3, 3, (1, 3, 1), 1)
    variance, epsilon = mean**2 + 0.5, torch.tensor(1e-3)
    config = {"channels": 3, "dilations": [4], "batchnorm": True, "activation": "Hardtanh"}
    model = load(nam("ConvNet", config, [first, mean, variance, scale, shift, epsilon, head, bias]))
    hidden = F.batch_norm(causal(after_silence(x), first, None, 4), mean, variance, scale, shift, eps=1e-3)
    assert_near(play(model, x), causal(F.hardtanh(hidden), head, bias)[0, 0, 100:])


def test_a_gated_wavenet_starts_from_silence():
    x, *parts = drawn(500, (2, 1, 1), *[(4, 2, 3), 4, (4, 1, 1), (2, 2, 1), 2] * 2, (1, 2, 1), 1, 1)
    sizes = {"input_size": 1, "condition_size": 1, "head_size": 1, "channels": 2, "kernel_size": 3}
    array = sizes | {"dilations": [1, 5], "activation": "Tanh", "gated": True, "head_bias": True}
    model = load(nam("WaveNet", {"layers": [array], "head": None, "head_scale": 9}, parts))
    sound = after_silence(x)
    y, head = causal(sound, parts[0]), 0
    for k, dilation in enumerate([1, 5]):
        weight, bias, mixin, residual, offset = parts[1 + 5 * k : 6 + 5 * k]
        value, gate = (causal(y, weight, bias, dilation) + causal(sound, mixin)).chunk(2, 1)
        z = value.tanh() * gate.sigmoid()
        y, head = y + causal(z, residual, offset), head + z
    assert_near(play(model, x), (causal(head, *parts[-3:-1]) * parts[-1])[0, 0, 100:])


@pytest.mark.parametrize(
    ("unit", "inputs", "layers", "skip"), [("LSTM", 1, 1, 1), ("GRU", 2, 2, 1), ("RNN", 1, 1, 0)]
)
def test_a_guitarml_file_is_its_pytorch_module(unit, inputs, layers, skip):
    torch.manual_seed(0)
    module = torch.nn.ModuleDict(
        {"rec": getattr(torch.nn, unit)(inputs, 8, layers), "lin": torch.nn.Linear(8, 1)}
    ).double()
    sizes = {"input_size": inputs, "output_size": 1, "hidden_size": 8, "num_layers": layers}
    settings = sizes | {"model": "SimpleRNN", "unit_type": unit, "skip": skip, "bias_fl": True}
    model = load(
        {
            "model_data": settings,
            "state_dict": {name: value.tolist() for name, value in module.state_dict().items()},
        }
    )
    (x,) = drawn((400, inputs))
    assert_near(play(model, x), (module["lin"](module["rec"](x)[0]) + skip * x[:, :1]).detach())


def test_the_skip_and_the_gains_beside_rtneurals_layers_are_applied():
    layer = {"type": "dense", "shape": [None, None, 1], "weights": [[[2], [3]], [0]]}
    model = load(
        {"in_shape": [None, None, 2], "layers": [layer], "in_skip": 1, "in_gain": 20, "out_gain": -20}
    )
    assert_near(play(model, [[1, 1]]), [[(2 * 10 + 3 + 10) / 10]])


@pytest.mark.parametrize("spelling", [b"\xef\xbb\xbf%s", b"\r\n  %s\r\n"])
def test_a_file_that_an_editor_saved_is_the_same(spelling):
    assert play(rondel.load(spelling % json.dumps(LINEAR, indent=2).encode()), [1, 2]).tolist() == [1, 3]


def keras(**layer):
    return {"in_shape": [None, None, 1], "layers": [{"shape": [None, None, 1], "weights": [[[1]]]} | layer]}


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (LINEAR | {"version": "0.8.0"}, 'version "0.8.0"'),
        (LINEAR | {"architecture": "CatLSTM"}, 'architecture is "CatLSTM"'),
        (LINEAR | {"weights": [1]}, "has 1 weights, and its layers need more"),
        (LINEAR | {"weights": [1, 2, 3]}, "has 3 weights, and its layers take 2"),
        (LINEAR | {"weights": [1, "2"]}, "not a number"),
        (LINEAR | {"weights": [1, 1e300]}, "too large"),
        (LINEAR | {"sample_rate": 0}, "sample rate is 0"),
        (
            nam(
                "ConvNet",
                {"channels": 1, "dilations": [1], "batchnorm": False, "activation": "Mish"},
                [torch.ones(5)],
            ),
            'activation "Mish"',
        ),
        (keras(type="attention"), 'layer 0: its type is "attention"'),
        (keras(type="dense", activation="gelu"), 'activation "gelu"'),
        (keras(type="conv1d", strides=[2]), "stride of 1"),
        (keras(type="dense", weights=[[[1, 2]]]), "2 items along axis 1, expected 1"),
        (keras(type="activation") | {"samplerate": "44.1k"}, 'sample rate is "44.1k"'),
        ({"weight": [1]}, "it is JSON, and not a model"),
    ],
)
def test_what_is_not_covered_is_refused_by_name(description, message):
    with pytest.raises(rondel.Error, match=message):
        load(description)


def test_saving_does_not_replace_the_file_that_it_came_from(tmp_path):
    (tmp_path / "amp.json").write_text(json.dumps(LINEAR))
    with pytest.raises(rondel.Error, match="it is a model in JSON"):
        rondel.load(tmp_path / "amp.json").save(tmp_path / "amp.json")
