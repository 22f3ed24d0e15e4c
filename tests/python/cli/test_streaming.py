"""The command streams: along a time axis, in constant memory, in parts, and at another rate."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from graphs import Graph, floats
from helpers import COMMAND, command, command_error, run_python

import rondel

TONE = (0.25 * np.sin(np.arange(16000) / 9)).astype("f4")

pytestmark = pytest.mark.usefixtures("in_own_folder")


def run(words, **options):
    return command("run", *words.split(), **options)


def write_model(graph, *outputs):
    Path("m.onnx").write_bytes(graph.model(*outputs).SerializeToString())


def write_filter():
    g = Graph()
    weights = np.array([[[0.1, 0.2, 0.3, 0.4]]], "f4")
    write_model(g, g.Conv(g.input(np.float32(0), "x", [1, 1, "n"]), weights, pads=[1, 2], outputs=["y"]))
    return rondel.load("m.onnx").run({"x": TONE[None, None]})["y"]


def write_amp(**more):
    config = {"receptive_field": 1, "bias": False}
    amp = {"version": "0.5.4", "architecture": "Linear", "config": config, "weights": [2], **more}
    Path("amp.nam").write_text(json.dumps(amp))


def test_a_converted_model_streams_audio_and_arrays():
    expected = write_filter()
    command("convert", "m.onnx", "m.rondel", "--time", "x=2", "--rate", 16000)
    soundfile.write("in.wav", TONE, 16000, "FLOAT")
    run("m.rondel - -o out.wav", input=Path("in.wav").read_bytes())
    np.testing.assert_array_equal(soundfile.read("out.wav", dtype="f4")[0], expected[0, 0])
    np.save("x.npy", TONE[None, None])
    run("m.rondel x.npy -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), expected)
    assert b"median" in command("bench", "m.rondel", "--shape", "x=1,1,64", "--seconds", 0.05)
    timed = subprocess.run([COMMAND, "bench", "m.rondel", "--seconds=0"], capture_output=True, check=True)
    assert b"taking x as [1, 1, 256]" in timed.stderr


@pytest.mark.parametrize(
    ("shape", "axis"), [(["a", "t", 6], 1), (["t", "a", 6], 0), (["a", 6, "t"], 2), (["a", 6, "t"], -1)]
)
@pytest.mark.parametrize("name", ["x.npy", "x.csv"])
def test_a_row_is_a_frame_along_the_time_axis(shape, axis, name):
    g = Graph()
    write_model(g, g.Neg(g.input(np.float32(0), "x", shape)))
    x = floats(np.random.default_rng(0), 12, 6)
    np.save("x.npy", x)
    np.savetxt("x.csv", x, delimiter=",")
    run(f"m.onnx {name} --time x={axis} -o y.npy")
    np.testing.assert_array_equal(np.moveaxis(np.load("y.npy"), axis, 0).squeeze(), -x)


@pytest.mark.parametrize("framing", [False, True])
def test_the_parts_of_a_clip_join_to_the_whole(framing):
    write_filter()
    flags = "--time x=2"
    if framing:
        g = Graph()
        write_model(g, g.Neg(g.input(np.float32(0), "x", [33, 2])))
        flags = "--window 64 --hop 32 --stft sqrt-hann"
    parts = {"whole": (TONE, ""), "a": (TONE[:5001], "--save-state s"), "b": (TONE[5001:], "--load-state s")}
    heard = {}
    for name, (samples, more) in parts.items():
        soundfile.write("in.wav", samples, 16000, "FLOAT")
        run(f"m.onnx in.wav --rate 16000 {flags} {more} -o {name}.wav")
        heard[name] = soundfile.read(f"{name}.wav")[0]
    np.testing.assert_array_equal(np.concatenate([heard["a"], heard["b"]]), heard["whole"])


def test_a_final_state_starts_the_next_run():
    g = Graph()
    total = g.Add(*(g.input(np.float32(0), name, ["n", 3]) for name in ("x", "total")), outputs=["next"])
    write_model(g, g.Neg(total, outputs=["y"]), "next")
    np.save("x.npy", np.ones((4, 1, 3), "f4"))
    run("m.onnx x.npy --state total=next -o next=first.npy")
    run("m.onnx --input x=x.npy --input total=first.npy --state total=next -o next=second.npy -o y=y.npy")
    assert np.load("second.npy").tolist() == [[8, 8, 8]]
    assert np.load("y.npy")[:, 0, 0].tolist() == [-5, -6, -7, -8]


def test_a_microphone_and_a_shorter_loopback():
    g = Graph()
    write_model(g, g.Sub(*(g.input(np.float32(0), name, [1, 512]) for name in ("mic", "far"))))
    soundfile.write("mic.wav", TONE, 16000, "FLOAT")
    soundfile.write("far.wav", TONE[:9000], 16000, "FLOAT")
    run("m.onnx --rate 16000 --window 512 --input mic=mic.wav --input far=far.wav -o out.wav")
    np.testing.assert_array_equal(soundfile.read("out.wav")[0], TONE * (np.arange(16000) >= 9000))


def test_audio_at_another_rate_is_resampled_only_when_asked():
    write_amp(metadata={"loudness": -12})
    soundfile.write("in.wav", TONE, 44100, "FLOAT")
    assert "add --resample" in command_error("run", "amp.nam", "in.wav", "-o", "out.wav")
    run("amp.nam in.wav --resample --loudness -32 -o out.wav")
    samples, rate = soundfile.read("out.wav")
    assert (len(samples), rate) == (len(TONE), 44100)
    np.testing.assert_allclose(samples[500:-500], 0.2 * TONE[500:-500], atol=1e-5)
    write_amp()
    assert "records its loudness" in command_error("run", "amp.nam", "in.wav", "--resample", "--loudness=-18")


def test_a_longer_clip_takes_no_more_memory():
    write_amp()
    peaks = []
    for seconds in 10, 200:
        soundfile.write(
            "in.wav", np.tile(floats(np.random.default_rng(0), 48000, scale=0.05), seconds), 48000
        )
        program = f"""
            import resource, subprocess
            subprocess.run([{str(COMMAND)!r}, "run", "amp.nam", "in.wav", "-o", "out.wav"], check=True)
            print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
        """
        peaks.append(int(run_python(program)))
        assert soundfile.info("out.wav").frames == 48000 * seconds
    assert peaks[1] < 1.3 * peaks[0]
