"""A short run of each example on the corpus. docs/performance.md has the full ones."""

import re
import subprocess
import sys

import pytest
from helpers import ROOT


def last_number(pattern, script, *args):
    command = [sys.executable, ROOT / "examples" / script, *args]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return float(re.findall(pattern, output)[-1])


def test_the_tagger_learns_as_well_as_with_stock_layers(corpus):
    files = [corpus / "data" / "ud-atis" / f"en_atis-ud-{part}.conllu" for part in ("train", "test")]
    ours, stock = (
        last_number(r"accuracy ([\d.]+)%", "tagger.py", *files, "--epochs=2", *flags)
        for flags in ([], ["--stock"])
    )
    assert ours > 97
    assert abs(ours - stock) <= 0.5


def test_the_chorale_model_learns(corpus):
    data = corpus / "data" / "jsb-chorales" / "JSB_Chorales.mat"
    # It starts near 11, where the model knows only how often each key is played.
    assert last_number(r"test loss ([\d.]+)", "chorales.py", data, "--cell=GRU", "--epochs=12") < 9.5


@pytest.mark.parametrize("cell", ["scalar", "minimal"])
def test_a_scanned_cell_learns_as_its_loop_does(cell, corpus):
    data = corpus / "data" / "jsb-chorales" / "JSB_Chorales.mat"
    ours, loop = (
        last_number(r"test loss ([\d.]+)", "cells.py", data, f"--cell={cell}", "--epochs=2", *flags)
        for flags in ([], ["--loop"])
    )
    assert ours < 11.5
    assert abs(ours - loop) < 0.02
