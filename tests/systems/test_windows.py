"""The command that `./dev windows` builds, run under Wine beside the one for Linux."""

import shutil
import subprocess

import pytest
from helpers import COMMAND, ROOT
from pages import FILES


@pytest.fixture
def on_both(tmp_path, monkeypatch):
    """Runs a command in a folder for each system. Returns the bytes of the file that each wrote."""
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    commands = {
        "linux": [COMMAND],
        "windows": ["wine", shutil.copy(ROOT / "build/windows/cli/rondel.exe", tmp_path)],
    }

    def run(*words, result):
        for system, command in commands.items():
            (tmp_path / system).mkdir(exist_ok=True)
            subprocess.run([*command, *words], cwd=tmp_path / system, check=True)
        return [(tmp_path / system / result).read_bytes() for system in commands]

    return run


def test_denoising_gives_the_same_files_under_names_of_any_script(on_both, corpus, tmp_path):
    shutil.copy(corpus / FILES["noisy.wav"], tmp_path / "шум.wav")
    shutil.copy(corpus / FILES["gtcrn.onnx"], tmp_path)
    flags = "--rate 16000 --window 512 --hop 256 --stft sqrt-hann".split()
    flags += [f"--state={name}={name}_out" for name in ("conv_cache", "tra_cache", "inter_cache")]
    for _ in range(2):  # the second save replaces the first
        linux, windows = on_both("convert", "../gtcrn.onnx", "模型.rondel", *flags, result="模型.rondel")
        assert linux == windows
    linux, windows = on_both("run", "模型.rondel", "../шум.wav", "--output", "ήσυχο.wav", result="ήσυχο.wav")
    assert linux == windows


def test_training_on_threads_gives_the_same_model(on_both, corpus, tmp_path):
    rows = (corpus / FILES["ETTh1.csv"]).read_text().splitlines(keepends=True)
    (tmp_path / "oil.csv").write_text("".join(rows[:2000]))
    words = "train forecast ../oil.csv --target OT --epochs 1 --threads 2 --out oil.rondel".split()
    linux, windows = on_both(*words, result="oil.rondel")
    assert linux == windows
