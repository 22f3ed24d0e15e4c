"""rondel train, generate and demo."""

import os
import re
import signal
import subprocess
import time
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import COMMAND, command, command_error
from series import table, trained

import rondel


def test_other_columns_metrics_and_a_plot_whose_names_stay_text(tmp_path):
    name = "=<b>&"
    files = ["--metrics", tmp_path / "m.csv", "--plot", tmp_path / "m.svg"]
    trained(tmp_path, table("{0.day},{1}", f"day,{name}"), "--epochs=3", "--column=Day", *files, target=name)
    assert rondel.load(tmp_path / "m.rondel").inputs[0].shape[-1] == 2
    assert np.loadtxt(tmp_path / "m.csv", delimiter=",", skiprows=1)[:, 0].tolist() == [1, 2, 3]
    assert any(each.startswith(name) for each in ElementTree.parse(tmp_path / "m.svg").getroot().itertext())
    assert command("run", tmp_path / "m.rondel", tmp_path / "data.csv").startswith(b"'" + name.encode())


def test_no_output_replaces_an_input_or_another(tmp_path):
    before, data, model = (
        trained(tmp_path, table(), "--epochs=1")[0],
        tmp_path / "data.csv",
        tmp_path / "m.rondel",
    )
    training = ["train", "forecast", data, "--target=Load", "--out", model]
    for words in [
        [*training, "--trace", data],
        [*training, "--metrics", model],
        ["run", model, data, "-o", f"Load={data}"],
        ["profile", model, "--trace", model],
    ]:
        assert "cannot also be" in command_error(*words)
    assert (model.read_bytes(), data.read_text()) == (before, table())
    assert b"y: 0 of its norm" in command("convert", model, model, "--check", data)


def test_a_loss_that_overflows_stops_the_run(tmp_path):
    flags = ["--target=Load", "--out", tmp_path / "m.rondel", "--learning-rate=1e30"]
    message = command_error("train", "forecast", "-", *flags, input=table().encode())
    assert re.search(r"is (NaN|infinite|NaN or infinite) at step \d; the last good checkpoint is", message)
    assert [path.name for path in tmp_path.iterdir()] == ["m.rondel.checkpoint"]


@pytest.mark.parametrize("task", ["forecast", "text"])
def test_a_run_that_is_killed_at_random_moments_writes_the_same_file(task, tmp_path):
    (tmp_path / "data").write_text(table())
    sizes = (
        ["--target=Load", "--hidden=48", "--epochs=20", "--quantiles=0.1,0.9"]
        if task == "forecast"
        else ["--hidden=48", "--embedding=8", "--steps=20", "--batch-size=16", "--epochs=6"]
    )
    words = ["train", task, tmp_path / "data", *sizes, "--layers=2", "--dropout=0.2", "--patience=0", "--out"]
    command(*words, tmp_path / "whole.rondel")
    checkpoint, random, kills = tmp_path / "m.rondel.checkpoint", np.random.default_rng(0), 0

    def stamp():
        return checkpoint.stat().st_mtime_ns if checkpoint.exists() else 0

    for kills in range(8):
        isas, before = rondel.available_isas(), stamp()
        flags = [tmp_path / "m.rondel", "--resume", "--checkpoint-seconds=0", f"--threads={1 + kills % 3}"]
        with subprocess.Popen(
            [COMMAND, *words, *flags], env={**os.environ, "RONDEL_ISA": isas[kills % len(isas)]}
        ) as process:
            while stamp() == before and process.poll() is None:
                time.sleep(0.001)
            time.sleep(random.uniform(0, 0.01))
            process.send_signal(signal.SIGINT if kills == 1 else signal.SIGKILL)
        assert kills > 1 or process.returncode == (130 if kills == 1 else -signal.SIGKILL)
    command(*words, tmp_path / "m.rondel", "--resume")
    assert (tmp_path / "m.rondel").read_bytes() == (tmp_path / "whole.rondel").read_bytes()
    assert "hidden was" in command_error(
        *[word if word != "--hidden=48" else "--hidden=9" for word in words],
        tmp_path / "m.rondel",
        "--resume",
    )


def test_text_is_learnt_and_sampled_by_seed(tmp_path):
    verse, model = "größer als die Welt\n", tmp_path / "m.rondel"
    command(
        "train",
        "text",
        "-",
        "--out",
        model,
        "--hidden=32",
        "--embedding=8",
        "--batch-size=4",
        "--learning-rate=0.01",
        input=(verse * 300).replace("\n", "\r\n").encode(),
    )
    assert (
        command("generate", model, "--prompt=grö", "--length=37", "--temperature=0").decode()
        == verse * 2 + "\n"
    )
    texts = [command("generate", model, "--temperature=3", "--seed", seed) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]
    assert 'the prompt has "z"' in command_error("generate", model, "--prompt=z")
    assert "line 2 is not UTF-8" in command_error("train", "text", "-", "--out", model, input=b"a\n\xe9t\xe9")


def test_the_demo():
    ours, naive = map(float, re.search(r"mean error (\S+), against (\S+)", command("demo").decode()).groups())
    assert ours < naive / 3


def test_lines_may_end_in_any_way(tmp_path):
    models = set()
    for end in "\n", "\r\n", "\r":
        words = ["--out", tmp_path / "m.rondel", "--epochs=1", "--hidden=4", "--embedding=4"]
        command("train", "text", "-", *words, input=(f"to be{end}or not{end}" * 100).encode())
        models.add((tmp_path / "m.rondel").read_bytes())
    assert len(models) == 1
