"""The small runtime that `./dev runtime` builds, installed outside the checkout and used from C."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from helpers import COMMAND, ROOT
from pages import FILES

import rondel


@pytest.fixture
def prefix(tmp_path):
    subprocess.run(
        ["cmake", "--install", ROOT / "build/runtime", "--strip", "--prefix", tmp_path], check=True
    )
    return tmp_path


@pytest.fixture
def run_example(prefix):
    shutil.copy(ROOT / "examples/stream.c", prefix)
    (line,) = [line for line in (ROOT / "docs/systems.md").read_text().splitlines() if line.startswith("cc ")]
    paths = {**os.environ, "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{prefix}/lib"}
    subprocess.run(line, shell=True, cwd=prefix, env=paths, check=True)
    return lambda model, clip: subprocess.run(
        [prefix / "stream", model], input=clip, env=paths, capture_output=True
    )


def test_size(prefix):
    assert (prefix / "lib/librondel_runtime.so").stat().st_size < 1_800_000


def test_a_stream_gives_the_full_library_s_results(run_example, corpus, tmp_path):
    model = tmp_path / "vad.rondel"
    flags = "--state state=stateN --fix sr=16000 --rate 16000 --window 576 --hop 512".split()
    subprocess.run([COMMAND, "convert", corpus / FILES["silero_vad.onnx"], model, *flags], check=True)
    clip = np.random.default_rng(0).uniform(-0.3, 0.3, 20 * 512).astype("f4")
    full = rondel.load(model).audio_stream()
    full.process(clip)
    expected = [f"{np.ravel(step['output'])[0]:.6f}" for step in full.steps]
    assert run_example(model, clip.tobytes()).stdout.decode().split() == expected


def test_a_format_that_was_left_out_is_an_error(run_example, corpus):
    result = run_example(corpus / FILES["silero_vad.onnx"], b"")
    assert result.returncode == 1
    assert b"rondel convert" in result.stderr
