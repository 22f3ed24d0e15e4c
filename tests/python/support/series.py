"""Small CSV files of time series, and training forecasters on them."""

import datetime
import re

import numpy as np
from helpers import command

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
        *(each for each in SMALL if not any(str(flag).startswith(each.split("=")[0]) for flag in flags)),
        *flags,
    )
    return (folder / "m.rondel").read_bytes(), output.decode()


def errors_in(output):
    return [float(number) for number in re.findall(r"MAE (\S+)", output)]
