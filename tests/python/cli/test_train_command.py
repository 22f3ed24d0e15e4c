"""rondel train, generate and demo."""

import datetime
import os
import re
import signal
import subprocess
import time
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import COMMAND, command, command_error

import rondel

DAYS = [datetime.date(2024, 1, 1) + datetime.timedelta(days) for days in range(300)]
VALUES = np.round(1000 + 50 * np.sin(np.arange(300) / 3), 2)
SMALL = ["--hidden=8", "--lookback=12", "--horizon=3"]


def table(row="{0},{1},x", header="date,Load,note", days=DAYS, values=VALUES, end="\n"):
    return end.join([header, *map(row.format, days, values)]) + end


def trained(folder, text, *flags, target="Load"):
    (folder / "data.csv").write_text(text, newline="")
    output = command(
        "train",
        "forecast",
        folder / "data.csv",
        "--target",
        target,
        "--out",
        folder / "m.rondel",
        *SMALL,
        *flags,
    )
    return (folder / "m.rondel").read_bytes(), output.decode()


def errors_in(output):
    return [float(number) for number in re.findall(r"MAE (\S+)", output)]


def test_a_forecast_in_the_files_own_units_with_columns_by_name(tmp_path):
    ours, naive = errors_in(
        trained(tmp_path, table(days=DAYS[:-3]), "--epochs=30", "--learning-rate=0.01")[1]
    )
    assert ours < naive / 5
    new = table("{1};{0:%d.%m.%Y}", "LOAD;when", DAYS[-15:-3], VALUES[-15:]).encode()
    header, *rows = command("run", tmp_path / "m.rondel", "-", input=new).split()
    assert header == b"LOAD"
    np.testing.assert_allclose([*map(float, rows)], VALUES[-3:], atol=8)
    assert "2 rows, and the model looks back over 12" in command_error(
        "run", tmp_path / "m.rondel", "-", input=b"load\n1\n2\n"
    )
    assert 'no column "load"' in command_error("run", tmp_path / "m.rondel", "-", input=b"a,b\n1,2\n")


COMMAS = [str(value).replace(".", ",") for value in VALUES]


@pytest.mark.parametrize(
    "text",
    [
        table("{0:%d.%m.%Y};{1};x", "date;Load;note", values=COMMAS),
        table("{0:%m/%d/%Y}\t{1}", "date\tLOAD"),
        "\ufeff" + table('"{0:%b %d, %Y}","{1}"', '"date"," load "', end="\r\n"),
        "Load\nExported 2026, by hand; unchecked\n\n" + table(end="\n,,\n\n"),
        table("{0:%Y%m%d},{1}", "day,Load"),
        table("{0:%d-%b-%y},{1}", "day,Load"),
        table("{1}", "Load"),
        table("{1}", "Load", values=COMMAS),
        table('{0},{1},"two\n""lines"""'),
        *(
            table(f"{{0:{form}}},{{1}},", days=DAYS[::-1], values=VALUES[::-1]).replace("May", "Mai")
            for form in [
                "%d/%m/%Y",
                "%m/%d/%y",
                "%d-%b-%y",
                "%Y%m%d",
                "%c",
                "%d. %B %Y",
                "00:00 %d.%m.%Y",
                "%G-W%V",
                "mar. %d.%m.%Y",
                "%Y%m%d 00:00",
            ]
        ),
        table("2024-01-01,00:{0:%m:%d},{1}", "Date,Time,Load", DAYS[::-1], VALUES[::-1]),
    ],
    ids=range(20),
)
def test_csv_as_people_save_it_gives_the_same_model(text, tmp_path):
    assert (
        trained(tmp_path, text, "--epochs=1", target="load")[0] == trained(tmp_path, table(), "--epochs=1")[0]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table().replace(f"{VALUES[4]},", ",", 1), "line 6, column 2 (Load): the value is missing"),
        (table().replace(f"{VALUES[4]},", "NaN,", 1), 'line 6, column 2 (Load): "NaN" is missing'),
        (table().replace(f"{VALUES[4]},", "n/a,", 1), '"n/a" is not a number'),
        (table(values=COMMAS), "line 2 has 4 values, and the header 3 names"),
        (table('{0},"1,250"'), "thousands"),
        (table(header="date,Power,note"), 'no column "Load"; line 1 has: date, Power, note'),
        (table(header="date,load,LOAD"), '2 columns are named "Load"'),
        (table(days=DAYS[100:] + DAYS[:100]), "line 202, column 1: the date is out of order"),
        (table(days=DAYS[:20]), "it has 20 rows"),
        (table() + "Total,300000,", 'line 302, column 1: "Total" is not a date'),
        (table().replace(",x", ',"Big" storm', 1), "line 2: a cell starts with a quote"),
        ('"Oil" report\n' + table(), "line 1: a cell starts with a quote"),
        (table("{0},{1},7") + "2025-01-01,7", "line 302 has 2 values"),
        ("date;Load\na;950\nb;1.500", "a point that may mark thousands"),
    ],
    ids=range(14),
)
def test_bad_csv(text, message, tmp_path):
    assert message in command_error(
        "train", "forecast", "-", "--target=Load", "--out", tmp_path / "m.rondel", *SMALL, input=text.encode()
    )
    assert not list(tmp_path.iterdir())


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
    assert re.search(r"the loss is (NaN|infinite) at step 2; the last good checkpoint is", message)
    assert [path.name for path in tmp_path.iterdir()] == ["m.rondel.checkpoint"]


@pytest.mark.parametrize("task", ["forecast", "text"])
def test_a_run_that_is_killed_at_random_moments_writes_the_same_file(task, tmp_path):
    (tmp_path / "data").write_text(table())
    sizes = (
        ["--target=Load", "--hidden=48", "--epochs=12"]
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


def test_the_defaults_beat_the_last_value_on_etth1(corpus, tmp_path):
    ours, naive = errors_in(
        command(
            "train",
            "forecast",
            corpus / "data/etth/ETTh1.csv",
            "--target",
            "OT",
            "--out",
            tmp_path / "m.rondel",
        ).decode()
    )
    assert ours < naive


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
