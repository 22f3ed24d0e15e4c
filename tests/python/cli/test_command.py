"""The rondel command."""

import io
import json
import socket
import subprocess
import threading
import wave
from pathlib import Path

import numpy as np
import pytest
from graphs import Graph, frame_model
from helpers import ROOT, command, command_error
from scipy.io import wavfile

import rondel

SAMPLER = ROOT / "tests/data/version1.rondel"
CLIP = (np.random.default_rng(0).integers(-9000, 9000, 100)).astype("i2")


def table_in(output):
    return np.loadtxt(io.BytesIO(output), delimiter=",", skiprows=1, ndmin=2)


def write_wav(path, samples=CLIP, rate=8000):
    wavfile.write(path, rate, samples)
    return path


@pytest.fixture
def negate(tmp_path):
    graph = Graph()
    graph.Neg(graph.input(np.zeros((1, 2), "f4"), "x", ["rows", 2]), outputs=["y"])
    (tmp_path / "negate.onnx").write_bytes(graph.model("y").SerializeToString())
    return tmp_path / "negate.onnx"


def test_silero_prints_a_time_and_a_probability_for_each_frame(corpus, tmp_path):
    folder, path = corpus / "models/silero-vad", tmp_path / "vad.rondel"
    flags = ["--state", "state=stateN", "--fix", "sr=16000", "--rate", 16000, "--window", 576, "--hop", 512]
    command("convert", folder / "silero_vad.onnx", path, "--pack", *flags)
    table = table_in(command("run", path, folder / "test.wav"))
    expected = (
        rondel.load(path).stream().run_clip(wavfile.read(folder / "test.wav")[1] / 32768)["output"].ravel()
    )
    np.testing.assert_array_equal(table[:, 1].astype("f4"), expected)
    np.testing.assert_allclose(table[:, 0], 0.032 * np.arange(len(expected)))


def test_gtcrn_denoises_as_its_authors_did(corpus, tmp_path):
    folder, path = corpus / "models/gtcrn", tmp_path / "gtcrn.rondel"
    state = [f"--state={name}_cache={name}_cache_out" for name in ("conv", "tra", "inter")]
    command(
        "convert",
        folder / "gtcrn_simple.onnx",
        path,
        *state,
        "--rate=16000",
        "--window=512",
        "--stft=sqrt-hann",
    )
    command("run", path, folder / "mix.wav", "--output", tmp_path / "clean.wav")
    ours, theirs = (wavfile.read(each)[1] / 32768 for each in (tmp_path / "clean.wav", folder / "enh.wav"))
    assert np.abs(ours[: len(theirs)] - theirs).max() < 1e-4


def test_audio_in_any_encoding_and_through_a_pipe(tmp_path):
    expected = command("run", SAMPLER, write_wav(tmp_path / "a.wav"))
    y = rondel.load(SAMPLER).stream().run_clip(CLIP / 32768)["y"]
    np.testing.assert_array_equal(table_in(expected)[:, 1:].astype("f4"), y[:, 0])
    assert command("run", SAMPLER, "-", input=(tmp_path / "a.wav").read_bytes()) == expected
    assert command("run", SAMPLER, write_wav(tmp_path / "b.WAV", CLIP / np.float32(32768))) == expected
    assert (
        command("run", SAMPLER, write_wav(tmp_path / "c.wav", np.c_[-CLIP, CLIP]), "--channel", 2) == expected
    )
    assert json.loads(command("run", SAMPLER, tmp_path / "a.wav", "--format", "json"))["time"][1] == 12 / 8000


def test_bad_audio(tmp_path):
    assert "44100" in command_error("run", SAMPLER, write_wav(tmp_path / "a.wav", rate=44100))
    assert "2 channels" in command_error("run", SAMPLER, write_wav(tmp_path / "a.wav", np.c_[CLIP, CLIP]))
    assert "cut short" in command_error(
        "run", SAMPLER, "-", input=write_wav(tmp_path / "a.wav").read_bytes()[:100]
    )
    assert "not audio" in command_error("run", SAMPLER, tmp_path / "a.wav", "-o", tmp_path / "b.wav")
    assert not (tmp_path / "b.wav").exists()


@pytest.mark.parametrize("window", ["hann", "sqrt-hann", "hamming", "rectangular"])
def test_spectra_that_pass_unchanged_give_the_clip_back(window, tmp_path):
    graph = Graph()
    (tmp_path / "m.onnx").write_bytes(
        graph.model(graph.Identity(graph.input(np.zeros((9, 2), "f4")))).SerializeToString()
    )
    command(
        "run",
        tmp_path / "m.onnx",
        write_wav(tmp_path / "a.wav"),
        "--window=16",
        "--rate=8000",
        "--stft",
        window,
        "-o",
        tmp_path / "b.wav",
    )
    with wave.open(str(tmp_path / "b.wav")) as file:
        np.testing.assert_allclose(np.frombuffer(file.readframes(999), "<i2"), CLIP, atol=1)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n3,-4.25",
        "\ufeffa,b\r\n1.5,2\r\n\r\n3,-4.25\r\n,\r\n",
        "Readings 2026\n\na;b\n1,5;2\n3;-4,25\n",
        "Readings,\na,b\n1.5,2\n3,-4.25\n",
        "site,north\n\n\na,b\n# V,mA\n1.5,2\n3,-4.25\n",
        "a\tb\n1.5\t2\n3\t-4.25\n",
        '"a","b"\n"1,5","2"\n"3","-4,25"\n',
        "# saved\n 1.5e0   2\n+3  -4.25\n",
    ],
)
def test_csv_as_people_save_it(text, negate):
    assert command("run", negate, "-", input=text.encode()) == b"y[0],y[1]\n-1.5,-2\n-3,4.25\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n,4\n", "line 2, column 1: the value is missing"),
        ("1,2\n3,N/A\n", 'line 2, column 2: "N/A" is not a number'),
        ("1,2\n3,4,5\n", "line 2 has 3 values"),
        ('"1,500",2\n3,4.5\n', "thousands"),
        ("1,2,3\n", 'input "x" is float32 [rows, 2]'),
        ("a,b\n", "no numbers"),
        ("a,b\n1,2\n3,NaN\n", 'line 3, column 2: "NaN" is missing'),
        ("1,-inf\n", 'line 1, column 2: "-inf" is not finite'),
        ("a,b\nOVER,UNDER\n1,2\n", 'line 2: "OVER" is not a number'),
        ("a,b\nno signal\n1,2\n", 'line 2: "no signal" is not a number'),
        ("a,b\n\nLOW,HIGH\n\n1,2\n", 'line 3: "LOW" is not a number'),
        ("ERR,ERR\n1,2\n", 'line 1: "ERR" is not a number'),
        ("a b\nERR 3\n1 2\n", 'line 2: "ERR" is not a number'),
        ("level\nERR\n1\n2\n", 'line 2: "ERR" is not a number'),
        ("level\n1\n2\n\n3\n", "line 4 is empty"),
        ("level\n1\n\n2\n3\n", "line 3 is empty"),
        ("a,b\n1.5,2\nSource: a meter\n", "line 3 has 1 values"),
        ("level\n#NV\n1\n2\n", 'line 2: "#NV" is not a number'),
        ("a,b\n#NV,1\n1,2\n", '"#NV" is not a number'),
        ("1.#QNAN\n1\n", '"1.#QNAN" is not a number'),
        ("a,b\n<NA>,<NA>\n1,2\n", '"<NA>" is not a number'),
    ],
)
def test_bad_csv(text, message, negate):
    assert message in command_error("run", negate, "-", input=text.encode())


def test_arrays_in_and_out(negate, tmp_path):
    x = np.arange(6.0).reshape(3, 2)
    np.save(tmp_path / "x.npy", np.asfortranarray(x))
    rondel.save_safetensors(tmp_path / "x.safetensors", {"x": x, "other": x})
    command("run", negate, tmp_path / "x.npy", "-o", tmp_path / "y.npy", "-o", tmp_path / "y.safetensors")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), -x)
    np.testing.assert_array_equal(rondel.load_safetensors(tmp_path / "y.safetensors")["y"].numpy(), -x)
    assert json.loads(command("run", negate, tmp_path / "x.safetensors", "--format=json")) == {
        "y": (-x).tolist()
    }
    assert 'no input "z"' in command_error("run", negate, "-i", f"z={tmp_path}/x.npy")
    assert "folder does not exist" in command_error(
        "run", negate, tmp_path / "x.npy", "-o", tmp_path / "gone/y.npy"
    )


def test_convert_records_what_python_does(tmp_path):
    (tmp_path / "m.onnx").write_bytes(frame_model().SerializeToString())
    command(
        "convert",
        tmp_path / "m.onnx",
        tmp_path / "a.rondel",
        "--state=h=h_next",
        "--fix=gain=2",
        "--window=16",
        "--hop=12",
    )
    model = rondel.load(tmp_path / "m.onnx")
    model.streaming = rondel.Streaming({"h": "h_next"}, {"gain": 2}, framing=rondel.Framing(16, 12))
    model.save(tmp_path / "b.rondel")
    assert (tmp_path / "a.rondel").read_bytes() == (tmp_path / "b.rondel").read_bytes()
    assert "not ONNX" in command_error("convert", tmp_path / "a.rondel", tmp_path / "m.onnx")
    assert "name of an input" in command_error(
        "convert", tmp_path / "m.onnx", tmp_path / "c.rondel", "--state=c=h"
    )


def test_names_stay_text(tmp_path):
    graph, name = Graph(), '=a"\x1b[2J\\'
    graph.Neg(graph.input(np.zeros(1, "f4")), outputs=[name], name=name)
    (path := tmp_path / "m.onnx").write_bytes(graph.model(name).SerializeToString())
    assert json.loads(command("inspect", path, "--json"))["nodes"][0]["name"] == name
    assert b"\x1b" not in command("inspect", path)
    assert rb'label="Neg\n=a\"?[2J\\"' in command("inspect", path, "--dot")
    assert command("run", path, "-", input=b"1") == b'"\'=a""?[2J\\"\n-1\n'


def test_bench():
    times = json.loads(command("bench", SAMPLER, "--seconds=0.05", "--json"))
    assert 0 < times["median_us"] <= times["p99_us"] <= times["worst_us"]


def test_a_wrong_flag_is_status_2():
    with pytest.raises(subprocess.CalledProcessError, match="status 2"):
        command("run", SAMPLER, "--unknown")


@pytest.mark.parametrize("name", ["\x9b31m", "\u202egnp", "\x85"])
def test_controls_beyond_ascii_do_not_reach_the_terminal(name, tmp_path):
    graph = Graph()
    graph.Neg(graph.input(np.zeros(1, "f4")), outputs=[name + "größe"])
    (path := tmp_path / "m.onnx").write_bytes(graph.model(name + "größe").SerializeToString())
    for shown in command("inspect", path).decode(), command_error("run", path, "-", "-o", "z=y", input=b"1"):
        assert "größe" in shown
        assert name[0] not in shown
    assert name[0] not in command("inspect", path, "--json").decode()


def test_whole_numbers_in_flags_are_decimal(negate, tmp_path):
    command("convert", SAMPLER, tmp_path / "m.rondel", "--window=016", "--hop=010", "--rate", "+08000")
    assert rondel.load(tmp_path / "m.rondel").streaming.framing == rondel.Framing(16, 10, 6, 8000)
    for words in ["bench", negate, "--threads=0x2"], ["generate", negate, "--seed=-1"]:
        with pytest.raises(subprocess.CalledProcessError, match="status 2"):
            command(*words)


def test_the_standard_input_is_read_as_it_stands(negate, tmp_path):
    (tmp_path / "x.csv").write_text("9,9\n1.5,2\n")
    with open(tmp_path / "x.csv", "rb", buffering=0) as file:
        file.seek(4)
        assert command("run", negate, "-", stdin=file) == b"y[0],y[1]\n-1.5,-2\n"
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    with ours, theirs:
        threading.Timer(0.2, lambda: (ours.sendall(b"1.5,2\n"), ours.shutdown(socket.SHUT_WR))).start()
        assert command("run", negate, "-", stdin=theirs) == b"y[0],y[1]\n-1.5,-2\n"


@pytest.mark.parametrize("name", ["model/in:0", "a=b", "a"])
def test_no_output_replaces_an_input_whatever_its_port_is_called(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = Graph()
    graph.Neg(graph.input(np.zeros((1, 2), "f4"), name), outputs=[f"{name}/y"])
    Path("m").write_bytes(model := graph.model(f"{name}/y").SerializeToString())
    Path("x.csv").write_text("1.5,2\n")
    Path("link.csv").symlink_to("x.csv")
    for words in [
        ["-i", f"{name}=x.csv", "-o", "x.csv"],
        ["x.csv", "-o", f"{name}/y=link.csv"],
        ["--fix", f"{name}=x.csv", "-o", "./x.csv"],
        ["x.csv", "-o", f"{name}/y=m"],
        ["-", "-o", "x.csv"],
    ]:
        with open("x.csv") as file:
            assert "cannot also be an output" in command_error("run", "m", *words, stdin=file)
    assert (Path("m").read_bytes(), Path("x.csv").read_text()) == (model, "1.5,2\n")


def test_a_flag_that_takes_a_model_for_its_file_leaves_it(negate, tmp_path):
    before = negate.read_bytes()
    assert "is not a trace" in command_error("inspect", "--trace", negate, SAMPLER)
    assert "it is a model" in command_error(
        "run", "--format=csv", "-o", negate, SAMPLER, write_wav(tmp_path / "a.wav")
    )
    assert negate.read_bytes() == before
    for _ in range(2):
        command("inspect", SAMPLER, "--trace", tmp_path / "trace.json")


def test_an_open_descriptor_is_written_where_it_stands(negate, tmp_path):
    with open(tmp_path / "log", "ab", buffering=0) as log:
        log.write(b"earlier\n")
        command("run", negate, "-", "-o", "/dev/stderr", input=b"1.5,2", stderr=log)
        command("run", negate, "-", "--trace", "/dev/fd/2", input=b"1.5,2", stderr=log)
        log.write(b"later\n")
    text = (tmp_path / "log").read_bytes()
    assert text.startswith(b'earlier\ny[0],y[1]\n-1.5,-2\n{"traceEvents"')
    assert text.endswith(b"later\n")
    assert text.count(b"traceEvents") == 1


def test_a_table_is_not_cut_into_rows_of_another_width(tmp_path):
    graph = Graph()
    (tmp_path / "m.onnx").write_bytes(
        graph.model(graph.Neg(graph.input(np.ones((1, 4, 3), "f4")))).SerializeToString()
    )
    assert "6 rows of 2 values" in command_error("run", tmp_path / "m.onnx", "-", input=b"1.5,2\n" * 6)
    assert command("run", tmp_path / "m.onnx", "-", input=b"1.5,2,3\n" * 4).count(b"-1.5,-2,-3") == 4
