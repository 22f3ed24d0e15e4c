"""A CSV file gives the forecasts of a clean one however it is saved, or a message that names the cause."""

import datetime as dt
import os
import random
import subprocess

import numpy as np
import pytest
from helpers import COMMAND, command, command_error
from series import DAYS, SMALL, VALUES, table, trained

COMMAS = [str(value).replace(".", ",") for value in VALUES]
ROWS = table().splitlines()[1:]
HOURS = [dt.datetime(2023, 10, 20) + dt.timedelta(hours=k) for k in range(300)]
UTC = [each.replace(tzinfo=dt.UTC) for each in HOURS]
MONTHS = [dt.date(1995 + k // 12, k % 12 + 1, 1) for k in range(300)]


def forecast(folder, text, *flags, target="load"):
    trained(folder, text, "--epochs=1", *flags, target=target)
    return command("forecast", folder / "m.rondel", folder / "data.csv").decode()


def dates_after(folder, text, *flags):
    return [line.split(",")[0] for line in forecast(folder, text, *flags).splitlines()[1:]]


def with_holes(mark):
    return table(values=[mark if k in (17, 60, 61, 295) else value for k, value in enumerate(VALUES)])


def swapped(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


SAVED = {
    "German": table("{0:%d.%m.%Y};{1};x", "date;Load;note", values=COMMAS),
    "tabs": table("{0:%m/%d/%Y}\t{1}", "date\tLOAD"),
    "spaces": table("{0}   {1}", "# a comment\ndate load"),
    "quoted": "\ufeff" + table('"{0:%b %d, %Y}","{1}"', '"date"," load "', end="\r\n"),
    "title": "Load\nExported 2026, by hand; unchecked\n\n" + table(end="\n,,\n\n"),
    "notes of two lines": table('{0},{1},"two\n""lines"""'),
    "units": table(header="date,Load,note\nUTC,MW,"),
    "three headers": table(header="Price,Load,Volume\nTicker,ALDR,ALDR\nDate,,"),
    "footer": table() + "Total,300000,\n\nSaved on 2021-07-21\nSource: made up, with, many, commas\n",
    "rows that wait for values": table(days=[*DAYS, DAYS[-1] + dt.timedelta(1)], values=[*VALUES, ""]),
    "two files in one": table(days=DAYS[:99]) + table(days=DAYS[99:], values=VALUES[99:]),
    "shuffled": "\n".join(["date,load,note", *random.Random(0).sample(ROWS, len(ROWS))]),
    "thousands": table('{0},"{1:,}"', "date,load"),
    "thousands by points": table("{0};{1} €", "date;load", values=map(swapped, VALUES)),
    "thousands by spaces": table(
        "{0};{1}", "date;load", values=[swapped(x).replace(".", "\u202f") for x in VALUES]
    ),
    "dollars": table('{0},"US${1:,}"', "date,load"),
    "parts": table("{0.year},{0:%b},{0.day},{1}", "Year,Month,Day,load"),
    "another date beside it": table("2025-01-01,{0},{1}", "saved,when,load"),
    "a spreadsheet's days": table("{0},{1}", "Date,load", range(45292, 45592)),
    **{
        form: table(f"{{0:{form}}},{{1}},", days=DAYS[::-1], values=VALUES[::-1]).replace("May", "Mai")
        for form in [
            *("%d/%m/%Y", "%m/%d/%y", "%y-%m-%d", "%d-%b-%y", "%Y%m%d", "%c", "%d. %B %Y", "00:00 %d.%m.%Y"),
            *("%G-W%V-%u", "mar. %d.%m.%Y", "%Y%m%d 00:00", "%Y年%m月%d日", "%FT00:00:00.000Z"),
        ]
    },
}


@pytest.mark.parametrize("name", SAVED)
def test_days_as_people_save_them(name, tmp_path):
    assert forecast(tmp_path, SAVED[name]) == forecast(tmp_path, table())


SAVED_HOURS = {
    "two columns": table("{0:%d/%m/%Y};{0:%H.%M.%S};{1}", "Date;Time;load", HOURS),
    "noon": table("{0:%m/%d/%Y %I:%M %p},{1}", "when,load", HOURS),
    "an hour beside the day": table("{0:%F},{0.hour},{1}", "dteday,hr,load", HOURS),
    "four columns": table("{0.year},{0.month},{0.day},{0.hour},{1}", "year,month,day,hour,load", HOURS),
    "compact": table("{0:%Y%m%d%H},{1}", "when,load", HOURS),
    "unix": table("{0},{1}", "timestamp,load", [int(each.timestamp()) for each in UTC]),
    "unix milliseconds": table("{0},{1}", "ts,load", [int(each.timestamp()) * 1000 for each in UTC]),
}


@pytest.mark.parametrize("name", SAVED_HOURS)
def test_hours_as_people_save_them(name, tmp_path):
    assert forecast(tmp_path, SAVED_HOURS[name]) == forecast(tmp_path, table(days=HOURS))


def test_columns_by_number_and_in_any_script(tmp_path):
    clean = forecast(tmp_path, table())
    assert forecast(tmp_path, "\n".join(ROWS), target="2") == forecast(tmp_path, table(), target="2") == clean
    assert forecast(tmp_path, table(header="date,ΦΟΡΤΊΟΣ,note"), target="φορτίος") == clean
    assert forecast(tmp_path, table("{0},7,{1}", "date,2,0"), target="0") == clean


@pytest.mark.parametrize("mark", ["NA", "NaN", "null", ".", "-", "?", "#N/A", "-200", "-200.0", "none taken"])
def test_each_mark_for_a_missing_value_is_as_a_row_left_out(mark, tmp_path):
    flags = ["--missing=-200", "--missing=None taken"]
    without = "\n".join(line for line in with_holes("gone").splitlines() if "gone" not in line)
    assert forecast(tmp_path, with_holes(mark), *flags) == forecast(tmp_path, without)
    assert "4 steps missing, in 3 gaps" in trained(tmp_path, without, "--epochs=1")[1]


def test_a_far_out_value_may_be_called_real(tmp_path):
    assert forecast(tmp_path, with_holes(-200), "--real=-200") != forecast(tmp_path, with_holes(""))


@pytest.mark.parametrize(
    ("form", "zero"), [("${}", "-"), ("${}", '" $ -   "'), ("{} €", "- €"), ("({})", "-")]
)
def test_a_dash_among_money_is_zero(form, zero, tmp_path):
    sales = np.random.default_rng(0).poisson(1, 300)
    expected = forecast(tmp_path, table(values=-sales if "(" in form else sales))
    text = table(values=[form.format(each) if each else zero for each in sales])
    assert forecast(tmp_path, text) == expected
    assert forecast(tmp_path, text, "--missing", zero.strip('"')) != expected


@pytest.mark.parametrize("share", [0.15, 0.4, 0.8])
@pytest.mark.parametrize("days", [DAYS, MONTHS], ids=["days", "months"])
def test_rows_only_for_steps_with_a_sale(share, days, tmp_path):
    sales = np.random.default_rng(0).integers(1, 5, (2, 300)) * (
        np.random.default_rng(1).random((2, 300)) < share
    )
    sales[:, 0], sales[:, -1] = 1, [0, 1]
    rows = [f"{shop},{day},{each}" for shop in (0, 1) for day, each in zip(days, sales[shop], strict=True)]
    whole, sparse = (
        "\n".join(["shop,date,load", *each]) for each in (rows, [r for r in rows if r[-1] != "0"])
    )
    words = ["train", "forecast", "-", "--target=load", "--id=shop", "--out", tmp_path / "m.rondel"]
    assert "add --fill 0" in command_error(*words, input=sparse.encode())
    assert forecast(tmp_path, sparse, "--id=shop", "--fill=0") == forecast(tmp_path, whole, "--id=shop")
    blank = "\n".join(row.removesuffix("0") for row in whole.splitlines())
    assert forecast(tmp_path, sparse, "--id=shop", "--fill=missing") == forecast(tmp_path, blank, "--id=shop")


def notes_on(folder, text, *flags):
    return trained(folder, text, "--epochs=1", *flags)[1]


SOME_DAYS = [day for k, day in enumerate(DAYS) if k % 5]
FAR_FROM_ZERO = {
    "a price that triples": table("a,{0},{1:.2f}", "", SOME_DAYS, np.linspace(50, 150, 240)),
    "an exchange rate": table("a,{0},{1:.4f}", "", SOME_DAYS, VALUES / 1100),
    "series of two sizes": table("a,{0},{1}", "", SOME_DAYS) + table("b,{0},{1}", "", SOME_DAYS, 9 * VALUES),
}


@pytest.mark.parametrize("name", FAR_FROM_ZERO)
def test_absent_rows_are_missing_where_they_could_not_be_zero(name, tmp_path):
    assert "steps missing" in notes_on(tmp_path, "id,date,load" + FAR_FROM_ZERO[name], "--id=id")


def test_too_much_to_fill_after_series_that_have_ended(tmp_path):
    text = table("a,{0},{1}", "id,date,load") + "".join(f"{k},{DAYS[0]},1000\n" for k in range(50))
    words = ["train", "forecast", "-", "--target=load", "--id=id", "--fill=0", "--out", tmp_path / "m.rondel"]
    assert "--fill 0 carries each series on to 2024-10-26" in command_error(*words, input=text.encode())


def test_a_far_out_value_in_one_of_several_series(tmp_path):
    def shops(peak):
        small = [peak if k in (40, 90) else k % 9 for k in range(300)]
        return table("big,{0},{1}", "id,date,load", values=range(800, 1100)) + table(
            "small,{0},{1}", "", values=small
        )

    assert "read 2 series" in notes_on(tmp_path, shops(850), "--id=id")
    words = ["train", "forecast", "-", "--target=load", "--id=id", "--out", tmp_path / "m.rondel"]
    message = command_error(*words, input=shops(999).encode())
    assert 'line 343, column 3 (load): 999 comes 2 times, far from all other values of "small"' in message


@pytest.mark.parametrize("start", range(3))
def test_a_short_cycle_that_rises_keeps_the_order_of_the_rows(start, tmp_path):
    text = table("{0},{1}", "period,load", [(start + k) % 3 for k in range(299)])
    assert "the first row is taken as the oldest" in notes_on(tmp_path, text)


@pytest.mark.parametrize("other", ["ZÜRICH", "Zu\u0308rich"])
def test_ids_that_are_spelt_almost_alike_get_a_note(other, tmp_path):
    text = table("{0},{1},Zürich") + f"{DAYS[0]},1000,{other}"
    assert f'line 302: the id "{other}" is spelt almost as "Zürich"' in notes_on(tmp_path, text, "--id=note")


def test_columns_that_differ_only_in_case(tmp_path):
    expected = forecast(tmp_path, table("{0},{1}", "t,load", range(300)))
    assert forecast(tmp_path, table("{0},{1}", "t,T", range(300)), target="T") == expected
    words = ["train", "forecast", "-", "--target=p", "--target=P", "--out", tmp_path / "m.rondel", *SMALL]
    assert "differ only in letter case" in command_error(*words, input=table("{1},{1}", "p,P").encode())


def test_a_star_takes_a_series_that_starts_late_and_no_column_of_notes(tmp_path):
    rows = [f"{k % 7},,{k % 5},checked" if k > 2100 else f"{k % 7},,," for k in range(4000)]
    text = "\n".join(["load,empty,late,note", *rows])
    assert forecast(tmp_path, text, target="*") == forecast(tmp_path, text, "--target=late")
    assert forecast(tmp_path, text, "--target=*", target="late") == forecast(tmp_path, text, "--target=late")


BUSINESS_DAYS = np.busday_offset("2023-01-02", range(-1, 299), "forward", holidays=["2023-04-07"])


@pytest.mark.parametrize(
    ("text", "flags", "dates"),
    [
        (table(days=BUSINESS_DAYS), [], ["2024-02-26", "2024-02-27", "2024-02-28"]),
        (
            table(days=[each - dt.timedelta(1) for each in MONTHS[1:]]),
            [],
            ["2019-12-31", "2020-01-31", "2020-02-29"],
        ),
        (table("{0:%b-%y},{1},x", "month,load,note", MONTHS), [], ["2020-01-01", "2020-02-01", "2020-03-01"]),
        (
            table("{0:%d/%m/%Y},{1},x", days=MONTHS),
            ["--date-format=%d/%m/%Y"],
            ["2020-01-01", "2020-02-01", "2020-03-01"],
        ),
        (
            table("{0:%m|%Y},{1},x", days=MONTHS),
            ["--date-format=%m|%Y"],
            ["2020-01-01", "2020-02-01", "2020-03-01"],
        ),
        (
            table(days=[f"{1950 + k // 4} Q{k % 4 + 1}" for k in range(300)]),
            [],
            ["2025-01-01", "2025-04-01", "2025-07-01"],
        ),
        (table(header="year,load,note", days=range(1700, 2000)), [], ["2000", "2001", "2002"]),
        (table(header="t,load,note", days=np.arange(300) / 10), [], ["30", "30.1", "30.2"]),
        (table("{1}", "load"), [], ["301", "302", "303"]),
        (table("{0.day},{1}", "day,load"), [], ["301", "302", "303"]),
        (table(days=DAYS[:150] * 2), ["--date=none"], ["301", "302", "303"]),
        (table(), ["--ignore-gaps"], ["2024-10-27", "2024-10-28", "2024-10-29"]),
        (table(days=[day for k, day in enumerate(DAYS) if k % 3]), ["--ignore-gaps"], ["201", "202", "203"]),
        (
            table(days=[each.replace(day=day) for each in MONTHS[:150] for day in (1, 15)]),
            [],
            ["2007-07-01", "2007-07-15", "2007-08-01"],
        ),
        (
            table(days=[each + dt.timedelta(days) for each in MONTHS[1:151] for days in (-1, 14)]),
            [],
            ["2007-07-31", "2007-08-15", "2007-08-31"],
        ),
        (
            table(days=[each.replace(day=day) for each in MONTHS[:100] for day in (1, 11, 21)]),
            [],
            ["2003-05-01", "2003-05-11", "2003-05-21"],
        ),
        (
            table(days=[DAYS[0] + dt.timedelta(14 * k) for k in range(300)]),
            [],
            ["2035-07-02", "2035-07-16", "2035-07-30"],
        ),
    ],
    ids=range(17),
)
def test_the_interval_carries_on(text, flags, dates, tmp_path):
    assert dates_after(tmp_path, text, *flags) == dates


def test_clocks_that_go_back(tmp_path):
    change = dt.datetime(2023, 10, 29, 1, tzinfo=dt.UTC)
    local = [each.astimezone(dt.timezone(dt.timedelta(hours=2 if each < change else 1))) for each in UTC]
    assert "missing" not in trained(tmp_path, table(days=local), "--epochs=1")[1]
    assert dates_after(tmp_path, table(days=local))[0] == "2023-11-01 13:00:00+01:00"
    plain = table("{0:%F %R},{1},x", days=local)
    assert "averaged 1 time that came twice" in trained(tmp_path, plain, "--epochs=1")[1]
    assert dates_after(tmp_path, plain)[0] == "2023-11-01 13:00:00"


def test_a_clock_that_jitters_and_one_that_is_irregular(tmp_path):
    offsets = np.random.default_rng(0).integers(0, 3400, 300).tolist()
    for scale, line in [(0.02, "every"), (1, "not evenly spaced")]:
        times = [
            each + dt.timedelta(seconds=int(scale * late)) for each, late in zip(HOURS, offsets, strict=True)
        ]
        output = trained(tmp_path, table(days=times), "--epochs=1")[1]
        assert line in output
        assert "missing" not in output
    assert dates_after(tmp_path, table(days=times)) == ["301", "302", "303"]


def test_a_repeated_row_of_one_series(tmp_path):
    words = ["train", "forecast", "-", "--target=load", "--id=note", "--out", tmp_path / "m.rondel"]
    message = command_error(*words, input=(table() + ROWS[5]).encode())
    assert "remove one" in message
    assert "--id" not in message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_holes("broken"), 'line 19, column 2 (Load): "broken" is not a number'),
        (with_holes("1.5M"), '"1.5M" is not a number'),
        (with_holes('"1,25,0"'), "is not a number"),
        (with_holes("inf"), "is not finite"),
        (with_holes(-200), "-200 comes 4 times, far from all other values"),
        (with_holes(9999.9), "add --missing 9999.9; if it is real, add --real 9999.9"),
        (table(values=[-1 if k % 50 == 0 else k % 40 * 0.1 for k in range(300)]), "add --missing -1"),
        (table(values=COMMAS), "line 2 has 4 values, and the header 3 names"),
        (table(header="date,Power,note"), 'no column "Load"; line 1 has: date, Power, note'),
        (table(header="date,load,LOAD"), '2 columns are named "Load"'),
        ("\n".join(ROWS), "give a column's number"),
        (table(days=DAYS[:20]), "it has 20 rows"),
        (table().replace("2024-02-01", "Total"), 'line 33, column 1 (date): "Total" is not a date'),
        (table().replace("2024-02-01", "2024-02-31"), 'line 33, column 1 (date): "2024-02-31" is not a date'),
        (table().replace("2024-02-01", "2204-02-01"), 'line 33: the time "2204-02-01" comes'),
        (
            table().replace("2024-02-01", "2024-01-31 06:00"),
            'line 33: the time "2024-01-31 06:00" is out of step',
        ),
        (
            table().replace("2024-02-01", "2024-02-02"),
            'line 34: the time "2024-02-02" is also that of line 33',
        ),
        (table(header="date,Load,note\n16:00,1093.5,x"), "line 2, column 1"),
        (table("{0:%d/%m/%Y},{1},x", days=MONTHS), "the day or the month may come first"),
        (table() + "\n".join(ROWS).replace(",x", ",y"), 'tell them apart with --id "note"'),
        (table().replace(",x", ',"Big" storm', 1), "line 2: a cell starts with a quote"),
        ('"Oil" report\n' + table(), "line 1: a cell starts with a quote"),
        (table("{0},{1},7") + "2025-01-01,7", "line 302 has 2 values"),
        ("date;Load\na;950\nb;1.500", "a point that may mark thousands"),
        (table(values=[""] * 300), "has no values"),
        (table().replace("2024-10-26", "2025-10-26"), '"2025-10-26" comes 366 steps after the one before'),
        (table("{0.day},{1}", "day,load", DAYS[::-1]), "the newest row may be first"),
        (table("{0:%b %d},{1}", "day,load", DAYS[::-1]), "the newest row may be first"),
        (table("{0.year},{1}", "year,load", MONTHS[::-1]), "the newest row may be first"),
        (table("{0}", "item", end=",")[:-1] + "\nshoes" + ",1" * 300, "a column for each date"),
        ("date,load\n" + "," * 3_000_000, "line 2 is longer than the limit of 2 MB"),
        ("x" * 100_000, "has: " + "x" * 60 + "...\n"),
    ],
    ids=range(32),
)
def test_bad_csv(text, message, tmp_path):
    words = ["train", "forecast", "-", "--target=Load", "--out", tmp_path / "m.rondel", *SMALL]
    assert message in command_error(*words, input=text.encode())
    assert not list(tmp_path.iterdir())


def test_damaged_files_give_a_forecast_or_a_message(tmp_path):
    """A seeded fuzzer. RONDEL_FUZZ_RUNS makes it longer."""
    generator, sources = random.Random(0), [*SAVED.values(), *SAVED_HOURS.values()]
    pieces = [*'0123456789,;.:-/"\n\t +#', "99999999999", "1e308", "Q5", "W53", "-", "€", "pm", "1900", "Z"]
    trained(tmp_path, table(), "--epochs=1")
    for _ in range(int(os.environ.get("RONDEL_FUZZ_RUNS", "200"))):
        text = generator.choice(sources)[: generator.choice([60, 600, 2000])]
        for _ in range(generator.randint(1, 3)):
            start = generator.randrange(len(text))
            old, new = text[start : start + generator.randint(1, 4)], generator.choice(pieces)
            text = (
                text.replace(old, new)
                if generator.random() < 0.3
                else text[:start] + new + text[start + len(old) :]
            )
        words = [
            COMMAND,
            "forecast",
            tmp_path / "m.rondel",
            "-",
            *generator.choice([[], ["--ignore-gaps"], ["--id=3"]]),
        ]
        done = subprocess.run(words, input=text.encode(), capture_output=True, timeout=10, check=False)
        assert done.returncode == 0 or done.stderr.splitlines()[-1].startswith(b"rondel: "), text
        assert done.returncode in (0, 1), text
        assert b"nan" not in done.stdout, text
