"""rondel train forecast and rondel forecast: the models, the report and the forecasts."""

import csv
import datetime
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import COMMAND, ROOT, command, command_error
from series import DAYS, SMALL, VALUES, errors_in, table, trained

import rondel

LONGER = ["--epochs=30", "--learning-rate=0.01"]


def forecasts(folder, *flags, text=None):
    source = {"input": text.encode()} if text else {}
    output = command("forecast", folder / "m.rondel", "-" if text else folder / "data.csv", *flags, **source)
    return list(csv.DictReader(output.decode().splitlines()))


def column(rows, name="forecast"):
    return np.array([float(row[name]) for row in rows])


@pytest.mark.parametrize("model", ["segrnn", "gru"])
def test_a_forecast_in_the_files_own_units(model, tmp_path):
    ours, naive, *_ = errors_in(trained(tmp_path, table(days=DAYS[:-3]), *LONGER, "--model", model)[1])
    assert ours < naive / 5
    path, new = tmp_path / "m.rondel", table("{1};{0:%d.%m.%Y}", "LOAD;when", DAYS[-15:-3], VALUES[-15:])
    header, *rows = command("run", path, "-", input=new.encode()).split()
    assert header == b"LOAD"
    np.testing.assert_allclose([*map(float, rows)], VALUES[-3:], atol=8)
    assert forecasts(tmp_path, text=new) == [
        {"date": str(day), "forecast": row.decode()} for day, row in zip(DAYS[-3:], rows, strict=True)
    ]
    x = np.stack([VALUES[-15:-3], VALUES[:12]]).astype("f4")[..., None]
    np.testing.assert_allclose(rondel.load(path).run({"x": x})["y"], [VALUES[-3:], VALUES[12:15]], atol=8)
    for text, message in [
        ("load\n1\n2\n", "2 rows, and the model looks back over 12"),
        ("a,b\n1,2\n", 'no column "load"'),
        (
            table(days=DAYS[::7]),
            "its rows are every week, and those that the model learnt from were every day",
        ),
    ]:
        assert message in command_error("run", path, "-", input=text.encode())
    for action in "bench", "profile":
        assert b" us" in command(action, path, tmp_path / "data.csv", "--seconds=0")


def test_the_baselines_are_those_of_numpy(tmp_path):
    values = np.round(VALUES + np.random.default_rng(0).normal(0, 5, 300), 2)
    output = trained(tmp_path, table(values=values), "--epochs=1", "--learning-rate=1e-9")[1]
    windows = np.lib.stride_tricks.sliding_window_view(values, 15)
    windows = windows - windows[:, 11:12]
    inputs, changes = np.c_[windows[:, :11], np.ones(len(windows))], windows[:, 12:]
    weights = np.linalg.lstsq(inputs[:196], changes[:196], rcond=None)[0]
    expected = [np.abs(each - changes)[228:].mean() for each in (0, windows[:, 5:8], inputs @ weights)]
    np.testing.assert_allclose(errors_in(output)[1:3], expected[:2], rtol=1e-4)
    np.testing.assert_allclose(errors_in(output)[3], expected[2], rtol=0.05)  # which has a small penalty
    assert "300 rows: 210 to train, 30 to validate, 60 to test" in output
    assert 'a baseline wins: "linear model"' in output


def test_series_of_any_size_and_length_share_a_model_and_their_names_stay_text(tmp_path):
    sizes = {"=cmd|<b>": (1e6, 297), "small": (1e-3, 200), "a, b": (1, 40), "new": (5, 8)}
    rows = [
        f'{DAYS[k]},"{name}",{size * VALUES[k]}'
        for name, (size, steps) in sizes.items()
        for k in range(steps)
    ]
    output = trained(tmp_path, "\n".join(["date,shop,load", *sorted(rows)]), *LONGER, "--id=Shop")[1]
    assert "read 4 series of 8 to 297 steps, every day, from 2024-01-01 to 2024-10-23" in output
    found = forecasts(tmp_path, "--plot", tmp_path / "m.svg")
    assert [row["id"] for row in found[::3]] == ["'=cmd|<b>", "a, b", "new", "small"]
    for first, name in [(0, "=cmd|<b>"), (3, "a, b"), (9, "small")]:
        size, steps = sizes[name]
        assert found[first]["date"] == str(DAYS[steps])
        np.testing.assert_allclose(column(found[first : first + 3]) / size, VALUES[steps : steps + 3], atol=8)
    assert "=cmd|<b>: load" in ElementTree.parse(tmp_path / "m.svg").getroot().itertext()
    assert "cannot also be" in command_error(
        "forecast", tmp_path / "m.rondel", tmp_path / "data.csv", "-o", tmp_path / "data.csv"
    )


def weekly(step):
    return 10 + 3 * np.sin(step * 2 * np.pi / 7)


STEPS = np.arange(300)
CHANGES = {
    **{f"a launch after a sale of {sale}": (sale * (STEPS == 5), 10 * weekly(STEPS)) for sale in (0, 1, 100)},
    "a new level": (weekly(STEPS), weekly(STEPS) + 6),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_series_that_changes_late_does_not_spoil_the_others(name, tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.3, (9, 300))
    others = "".join(table(f"{k},{{0}},{{1:.2f}}", "", values=weekly(STEPS) + noise[k]) for k in range(9))
    changed = table("z,{0},{1:.0f}", "", values=np.where(STEPS < 218, *CHANGES[name]))
    flags = ["--id=id", "--lookback=48", "--horizon=7", "--hidden=32", "--epochs=40", "--quantiles=0.1,0.9"]
    results = []
    for more in "", changed:
        trained(tmp_path, "id,date,load" + others + more, *flags)
        found = forecasts(tmp_path)[:63]
        error = np.abs(column(found) - weekly(300 + np.arange(63) % 7)).mean()
        results.append([error, np.mean(column(found, "q0.9") - column(found, "q0.1"))])
    np.testing.assert_array_less(results[1], 1.25 * np.array(results[0]))


def test_several_targets_and_a_column_that_leads_one(tmp_path):
    lead = np.random.default_rng(0).normal(size=1503).round(3)
    text = "\n".join(
        ["wave,late,lead", *(f"{np.sin(k / 3):.3f},{lead[k]},{lead[k + 3]}" for k in range(1500))]
    )
    output = trained(tmp_path, text, *LONGER, "--hidden=32", "--target=late", "--column=lead", target="wave")[
        1
    ]
    wave, late, _ = np.reshape(errors_in(output), (3, 4))
    assert wave[0] < wave[1] / 5
    assert late[0] < late[3] / 2
    found = forecasts(tmp_path)
    assert [row["target"] for row in found] == ["wave"] * 3 + ["late"] * 3
    np.testing.assert_allclose(column(found[3:]), lead[-3:], atol=0.7)


def test_the_calendar_tells_what_the_history_cannot(tmp_path):
    hours = [datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=k) for k in range(1500)]
    noise = np.random.default_rng(0).normal(0, 0.3, 1500)
    values = [round(3 * (hour.hour > 11) + each, 2) for hour, each in zip(hours, noise, strict=True)]
    flags = [table(days=hours, values=values), *LONGER, "--hidden=32", "--lookback=6"]
    without, given = (errors_in(trained(tmp_path, *flags, *more)[1])[0] for more in (["--date=none"], []))
    assert given < 0.8 * without


def test_quantiles_are_in_order_and_cover_their_share(tmp_path):
    values = (np.sin(np.arange(4000) / 3) + np.random.default_rng(0).normal(0, 0.3, 4000)).round(3)
    output = trained(tmp_path, table("{1}", "load", range(4000), values), "--quantiles=0.9,0.1,0.5,0.25")[1]
    assert 75 < float(re.search(r"coverage +(\S+)%", output)[1]) < 85
    found = forecasts(tmp_path, "--plot", tmp_path / "m.svg")
    assert list(found[0]) == ["date", "forecast", "q0.1", "q0.25", "q0.5", "q0.9"]
    assert (np.diff([column(found, name) for name in list(found[0])[2:]], axis=0) > 0).all()
    assert ElementTree.parse(tmp_path / "m.svg").find("{*}polygon") is not None


def test_a_meter_in_the_billions_keeps_its_last_digits(tmp_path):
    results = []
    for start in 0, 7e12:
        trained(tmp_path, table(values=start + np.cumsum(VALUES // 100)), "--epochs=2")
        results.append(column(forecasts(tmp_path)) - start)
    np.testing.assert_allclose(*results, atol=0.01)


@pytest.mark.parametrize("value", [5, 0])
def test_a_flat_series_is_forecast_flat(value, tmp_path):
    trained(tmp_path, table(values=[value] * 300), "--epochs=2", "--quantiles=0.1,0.9")
    assert {row[name] for row in forecasts(tmp_path) for name in ("forecast", "q0.1", "q0.9")} == {str(value)}


def test_only_a_series_that_is_never_negative_stops_at_zero(tmp_path):
    sales = np.random.default_rng(0).poisson(0.5, 300)
    text = (
        table("sales,{0},{1}", "id,date,load", values=sales)
        + table("debt,{0},-{1}", "")
        + f"new,{DAYS[-1]},4"
    )
    trained(tmp_path, text, "--id=id", "--epochs=1", "--quantiles=0.01,0.9")
    found = forecasts(tmp_path)
    assert column(found[:3]).max() < -900
    assert [(row["forecast"], row["q0.01"], row["q0.9"]) for row in found[3:6]] == [("4", "", "")] * 3
    assert column(found[6:], "q0.01").min() == 0


def test_a_short_file_without_negative_values_may_go_below_zero(tmp_path):
    values = VALUES - 951.5
    trained(tmp_path, table(values=values), *LONGER, "--quantiles=0.01,0.99")
    assert column(forecasts(tmp_path, text=table(values=values[1:13])), "q0.01").min() < 0


def test_a_star_stands_for_every_other_column_of_numbers(tmp_path):
    text = "Title\n" + table("7,{0},{1},x,-{1},3", ",date,a,note,b,lead")
    named = trained(tmp_path, text, "--epochs=1", "--target=b", "--column=lead", target="a")[0]
    assert trained(tmp_path, text, "--epochs=1", "--column=lead", target="*")[0] == named


def test_the_most_layers(tmp_path):
    trained(tmp_path, table(), "--epochs=1", "--layers=32")
    words = [COMMAND, "train", "forecast", "-", "--target=load", "--out=m.rondel", "--layers=33"]
    assert b"1 to 32" in subprocess.run(words, input=b"", capture_output=True, check=False).stderr


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--quantiles=10,90", "between 0 and 1"),
        ("--fill=none", "expected a number or missing"),
        ("--date-format=%Y-%m%T", "2024-01-01"),
        ("--date-format=%Y%z-%d%z", "2024-01-01"),
        ("--date-format=%99999999999Y-%m-%d", "expected 1 to 4"),
        ("--split=0.8,0.2", "three parts"),
        ("--split=200,2,98", "validate"),
    ],
)
def test_bad_flags(flag, message, tmp_path):
    words = ["train", "forecast", "-", "--target=load", "--out", tmp_path / "m.rondel", *SMALL, flag]
    assert message in command_error(*words, input=table().encode())


def test_a_forecaster_and_a_checkpoint_of_the_first_release(tmp_path):
    """Their file has gaps, which that release ignored."""
    stored, text = ROOT / "tests/data/0.1.0", table(days=DAYS[:100] + DAYS[130:])
    expected = np.loadtxt(stored / "forecast.csv", skiprows=1)
    shutil.copy(stored / "forecaster.rondel", tmp_path / "m.rondel")
    np.testing.assert_allclose(column(forecasts(tmp_path, text=text)), expected, rtol=1e-6)
    assert forecasts(tmp_path, text=table("{0.day},{1}", "day,load", DAYS[::-1]))
    shutil.copy(stored / "forecaster.checkpoint", tmp_path / "m.rondel.checkpoint")
    trained(tmp_path, text, "--epochs=4", "--resume")
    np.testing.assert_allclose(column(forecasts(tmp_path)), expected, rtol=1e-6)
    assert not list(tmp_path.glob("*.old"))


def test_the_defaults_beat_the_baselines_on_etth1(corpus, tmp_path):
    words = [
        corpus / "data/etth/ETTh1.csv",
        "--target=OT",
        "--quantiles=0.1,0.9",
        "--out",
        tmp_path / "m.rondel",
    ]
    output = command("train", "forecast", *words).decode()
    assert np.argmin(errors_in(output)) == 0
    assert 72 < float(re.search(r"coverage +(\S+)%", output)[1]) < 88
