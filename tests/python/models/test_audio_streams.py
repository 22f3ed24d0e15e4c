"""Audio streams: blocks of any size in, and as many samples out."""

import numpy as np
import pytest
import soundfile
import torch
from graphs import Graph, floats
from random_causal import blocks_of

import rondel

CLIP = floats(np.random.default_rng(0), 3000, scale=0.3)


def effect(shape, build=lambda g, x: g.Identity(x)):
    g = Graph()
    g.Identity(build(g, g.input(np.float32(0), "x", shape)), outputs=["y"])
    return g.load("y")


def played(stream, clip, seed=0, sizes=(1, 5, 64, 700)):
    """The output in random blocks, without the zeros that it starts with."""
    pieces = []
    for block in blocks_of(np.random.default_rng(seed), len(clip), sizes):
        pieces.append(stream.process(clip[block])["y"])
        assert len(pieces[-1]) == len(clip[block])
    y = np.concatenate([*pieces, stream.finish()["y"]])
    assert not y[: stream.latency].any()
    return y[stream.latency :]


def filtered(g, x):
    return g.Conv(x, np.array([[[1, 2, 3, 4]]], "f4"), pads=[1, 2])


def spectral(g, x):
    """Each frame gets some of its neighbours."""
    weights = np.eye(2, dtype="f4")[:, :, None, None] * np.array([[[0.2, 1, -0.3]]], "f4")
    return g.Transpose(
        g.Conv(g.Transpose(x, perm=[0, 3, 1, 2]), weights, pads=[0, 1, 0, 1]), perm=[0, 2, 3, 1]
    )


KINDS = {
    "hops": ([1, 48], lambda g, x: g.Neg(x), rondel.Streaming(framing=rondel.Framing(48, 48)), 47),
    "windows": ([1, 64], lambda g, x: g.Neg(x), rondel.Streaming(framing=rondel.Framing(64, 16)), 63),
    "spectra": (
        [33, 2],
        lambda g, x: g.Neg(x),
        rondel.Streaming(framing=rondel.Framing(64, 32, stft="sqrt-hann")),
        63,
    ),
    "samples": ([1, 1, "n"], filtered, rondel.Streaming(time={"x": 2}), 2),
    "spectrogram": (
        [1, 33, "n", 2],
        spectral,
        rondel.Streaming(time={"x": 2}, framing=rondel.Framing(64, 16, stft="hann")),
        63 + 16,
    ),
}


def opened(kind, **options):
    shape, build, streaming, _ = KINDS[kind]
    return effect(shape, build).audio_stream(streaming, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_the_blocks_change_no_bit(kind):
    stream = opened(kind)
    assert stream.latency == KINDS[kind][3]
    first = played(stream, CLIP)
    assert len(first) == len(CLIP)
    np.testing.assert_array_equal(played(stream, CLIP, sizes=(1,)), first)
    np.testing.assert_array_equal(played(opened(kind, max_block=7), CLIP, 1), first)


@pytest.mark.parametrize("length", [1, 20, 64, 3000])
@pytest.mark.parametrize(("kind", "gain"), [("hops", -1), ("windows", -4), ("spectra", -1)])
def test_frames_join_to_the_clip_again(kind, gain, length):
    np.testing.assert_allclose(played(opened(kind), CLIP[:length]), gain * CLIP[:length], atol=1e-5)


def test_samples_are_those_of_the_whole_clip():
    expected = effect([1, 1, "n"], filtered).run({"x": CLIP[None, None]})["y"][0, 0]
    np.testing.assert_array_equal(played(opened("samples"), CLIP), expected)


def test_spectra_are_those_of_pytorch():
    window = torch.hann_window(64, dtype=torch.float64)
    spectra = torch.stft(torch.from_numpy(CLIP).double(), 64, 16, window=window, return_complex=True)
    padded = torch.nn.functional.pad(spectra, (1, 1))
    expected = torch.istft(0.2 * padded[:, :-2] + spectra - 0.3 * padded[:, 2:], 64, 16, window=window)
    np.testing.assert_allclose(played(opened("spectrogram"), CLIP)[:2900], expected[:2900], atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_the_state_holds_the_samples_that_wait(kind):
    first, second = opened(kind), opened(kind)
    first.process(CLIP[:1001])
    second.set_state(first.get_state())
    np.testing.assert_array_equal(second.process(CLIP[1001:])["y"], first.process(CLIP[1001:])["y"])
    first.reset()
    np.testing.assert_array_equal(played(first, CLIP), played(opened(kind), CLIP))


def test_two_inputs_and_a_value_for_each_frame():
    g = Graph()
    rest = g.Sub(*(g.input(np.float32(0), name, [1, 100]) for name in ("mic", "far")), outputs=["y"])
    g.ReduceMax(rest, outputs=["peak"])
    stream = g.load("y", "peak").audio_stream(rondel.Streaming(framing=rondel.Framing(100, 100)))
    assert (stream.inputs, stream.outputs) == (["mic", "far"], ["y"])
    y = stream.process({"mic": 3 * CLIP, "far": CLIP})["y"]
    np.testing.assert_array_equal(y[99:], (3 * CLIP - CLIP)[:-99])
    assert [step["peak"].item() for step in stream.steps] == (3 * CLIP - CLIP).reshape(30, 100).max(
        1
    ).tolist()
    with pytest.raises(rondel.Error, match="the inputs are"):
        stream.process(CLIP)


@pytest.mark.parametrize(
    ("shape", "streaming", "options", "message"),
    [
        ([1, 48], rondel.Streaming(), {}, "needs a time axis"),
        ([1, 48], rondel.Streaming(framing=rondel.Framing(64, 16)), {}, "the window has 64 samples"),
        ([2, "n"], rondel.Streaming(time={"x": 1}), {}, "one value at a time"),
        ([1, "n"], rondel.Streaming(time={"x": 1}), {"max_block": 0}, "max_block is 0"),
    ],
)
def test_what_cannot_take_audio_is_refused(shape, streaming, options, message):
    with pytest.raises(rondel.Error, match=message):
        effect(shape).audio_stream(streaming, **options)


def test_a_published_denoiser_gives_its_own_result(corpus):
    folder = corpus / "models/gtcrn"
    state = {name: name + "_out" for name in ("conv_cache", "tra_cache", "inter_cache")}
    model = rondel.load(folder / "gtcrn.onnx")
    stream = model.audio_stream(rondel.Streaming(state, framing=rondel.Framing(512, 256, stft="sqrt-hann")))
    noisy = soundfile.read(folder / "mix.wav", dtype="f4")[0][:32000]
    clean = np.concatenate([stream.process(block)["enh"] for block in noisy.reshape(-1, 160)])[
        stream.latency :
    ]

    window = torch.hann_window(512).sqrt()
    frames = torch.view_as_real(
        torch.stft(torch.from_numpy(noisy), 512, 256, window=window, return_complex=True)
    )
    spectra = model.stream(state).run_frames({"mix": frames.permute(1, 0, 2)[:, None, :, None].numpy()})[
        "enh"
    ]
    expected = torch.istft(
        torch.view_as_complex(torch.from_numpy(spectra[:, 0, :, 0])).T, 512, 256, window=window
    )
    np.testing.assert_allclose(clean, expected[: len(clean)], atol=1e-5)


@pytest.mark.parametrize(("shape", "result"), [([1, 66], [33, 2]), ([33, 2], [1, 66])])
def test_a_spectrum_needs_an_axis_for_its_two_parts(shape, result):
    model = effect(shape, lambda g, x: g.Reshape(x, np.array(result)))
    with pytest.raises(rondel.Error, match=r"is \[1, 66\] a frame.*an axis of size 2"):
        model.audio_stream(rondel.Streaming(framing=rondel.Framing(64, 32, stft="hann")))


def test_a_model_of_samples_records_only_its_rate(tmp_path):
    model = effect([1, 1, "n"], filtered)
    model.streaming = rondel.Streaming(time={"x": 2}, framing=rondel.Framing(rate=16000))
    model.save(tmp_path / "effect.rondel")
    loaded = rondel.load(tmp_path / "effect.rondel")
    assert loaded.streaming.framing.rate == 16000
    np.testing.assert_array_equal(played(loaded.audio_stream(), CLIP), played(opened("samples"), CLIP))
