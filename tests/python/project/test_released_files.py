"""Files that release 0.1.0 wrote open, and give the bits that they gave then."""

import shutil

import numpy as np
import pytest
from helpers import ROOT
from stored_run import WIDE, X, fit

import rondel

FOLDER = ROOT / "tests/data/0.1.0"
RESULTS = {name: y.numpy() for name, y in rondel.load_safetensors(FOLDER / "results.safetensors").items()}


@pytest.mark.parametrize(("name", "x"), [("trained", X), ("fp16", WIDE), ("int8", WIDE)])
def test_a_model_gives_the_same_bits_also_when_saved_again(name, x, tmp_path):
    model = rondel.load(FOLDER / f"{name}.rondel")
    model.save(tmp_path / "again.rondel")
    for each in (model, rondel.load(tmp_path / "again.rondel")):
        assert np.array_equal(each.run({"x": x})["y"], RESULTS[name])


def test_an_unfinished_run_ends_as_it_would_have_then(tmp_path):
    checkpoint = shutil.copy(FOLDER / "unfinished.checkpoint", tmp_path)
    assert np.array_equal(fit(checkpoint, stops=False).to_model().run({"x": X})["y"], RESULTS["trained"])
    assert not list(tmp_path.glob("*.old"))


def test_a_whole_run_gives_the_same_bits():
    assert np.array_equal(fit(None, stops=False).to_model().run({"x": X})["y"], RESULTS["trained"])


def test_a_file_of_version_2_streams_as_the_model_that_it_was_saved_from():
    block = {"input": np.sin(np.arange(300, dtype="f4"))}
    stored, source = (rondel.load(FOLDER.parent / name) for name in ("version2.rondel", "amp.nam"))
    assert np.array_equal(stored.stream().step(block)["output"], source.run(block)["output"])
