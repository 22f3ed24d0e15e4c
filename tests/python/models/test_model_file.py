"""The .rondel file."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import safetensors
from graphs import FRAME_STREAMING, Graph, assert_agree, floats, frame_model
from helpers import ROOT
from onnx import helper

import rondel

FEEDS = {"x": floats(np.random.default_rng(1), 3, 16), "h": np.ones((1, 3, 12), "f4"), "gain": 2}


@pytest.fixture
def model():
    return rondel.load(frame_model().SerializeToString())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.rondel"


def test_a_saved_model_is_the_same_model_and_the_same_bytes(model, path, tmp_path):
    model.streaming = rondel.Streaming(
        **FRAME_STREAMING, batch_axes={"x": 0}, framing=rondel.Framing(16, 12, 4, 8000)
    )
    model.metadata["title"] = 'a "β" model\n'
    model.save(path)
    again = rondel.load(path)
    for name in ("inputs", "outputs", "constraints", "nodes", "metadata", "streaming"):
        assert getattr(again, name) == getattr(model, name)
    assert_agree(again.run({"x": FEEDS["x"], "h": FEEDS["h"]}).values(), model.run(FEEDS).values(), 0)
    again.save(tmp_path / "again.rondel")
    assert (tmp_path / "again.rondel").read_bytes() == path.read_bytes()
    with safetensors.safe_open(path, "numpy") as file:
        assert json.loads(file.get_tensor("model").tobytes())["inputs"][0] == {
            "name": "x",
            "dtype": "float32",
            "shape": ["batch", 16],
        }


def test_version_1_opens_for_good():
    model = rondel.load(ROOT / "tests/data/version1.rondel")
    stored = rondel.load_safetensors(ROOT / "tests/data/version1.safetensors")
    outputs = model.stream().run_clip(stored["clip"].numpy())
    assert_agree(outputs.values(), [stored[name].numpy() for name in outputs])


def test_shared_storage_stays_shared(path):
    graph, weights = Graph(), floats(np.random.default_rng(0), 256, 256)
    x, tied = graph.input(weights[:2]), graph.name_of(weights)
    y = graph.Add(
        graph.MatMul(graph.MatMul(x, tied), graph.Transpose(tied)), graph.Slice(tied, [9], [7], [0], [-1])
    )
    expected = graph.check(y).run(graph.feeds)[y]
    graph.load(y).save(path)
    assert path.stat().st_size < weights.nbytes + 2000
    np.testing.assert_array_equal(rondel.load(path).run(graph.feeds)[y], expected)


def test_filters(path):
    proto = frame_model()
    proto.graph.node[1].doc_string = 'File "/home/someone/net.py", line 3'
    helper.set_metadata_props(
        proto.graph.node[1], {"pkg.torch.onnx.stack_trace": "/home/someone", "note": "kept"}
    )
    model = rondel.load(proto.SerializeToString())
    model.save(path)
    assert rondel.load(path).nodes[1].metadata == {"note": "kept"}
    model.save(path, metadata_filter=lambda key: True)
    assert len(rondel.load(path).nodes[1].metadata) == 3
    with pytest.raises(
        rondel.Error, match=r"nodes\[3\]\.op is Conv, which the op filter refuses; nodes\[6\]\.op is GRU"
    ):
        model.save(path, op_filter=lambda op: op not in ("Conv", "GRU"))


def test_what_cannot_be_saved_is_reported_by_its_path(model, path):
    model.save(path)
    before = path.read_bytes()
    model.nodes[4].metadata["hook"] = print
    with pytest.raises(rondel.Error, match=r'nodes\[4\]\.metadata\["hook"\] has a builtin_function'):
        model.save(path)
    assert path.read_bytes() == before
    model.save(path, metadata_filter=lambda key: key != "hook")


def test_no_flipped_bit_changes_a_result_silently(model, path):
    model.save(path)
    data, expected, messages = path.read_bytes(), model.run(FEEDS).values(), []
    for place in range(len(data)):
        try:
            damaged = rondel.load(data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :])
        except rondel.Error as error:
            messages.append(str(error))
        else:
            assert_agree(damaged.run(FEEDS).values(), expected, 0)
    assert len(messages) > 0.99 * len(data)
    assert any(re.match(r'tensor "weight.\d", which holds "v\d+", is damaged', text) for text in messages)


def test_other_files_are_named(model, path):
    rondel.save_safetensors(path, {"weight": FEEDS["x"]})
    with pytest.raises(rondel.Error, match="weights and no graph"):
        rondel.load(path)
    model.save(path)
    with pytest.raises(rondel.Error, match='format version "3"'):
        rondel.load(path.read_bytes().replace(b'"version":"1"', b'"version":"3"'))


PRIVATE_GROWTH = """
import sys, numpy, rondel
def private():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("RssAnon"))
before = private()
model = rondel.load(sys.argv[1], threads=1, copy=False)
(y,) = model.run({"x": numpy.ones((1, 2048), "f4")}).values()
print(private() - before, y.sum())
"""


def test_processes_share_one_copy_of_packed_weights(path):
    graph = Graph()
    model = graph.load(
        graph.MatMul(graph.input(np.ones((1, 2048), "f4"), "x"), floats(np.random.default_rng(0), 2048, 2048))
    )
    (y,) = model.run(graph.feeds).values()
    model.save(path, pack=True)

    def kilobytes(isa):
        words = subprocess.check_output(
            [sys.executable, "-c", PRIVATE_GROWTH, path], env={**os.environ, "RONDEL_ISA": isa}
        ).split()
        assert np.float32(words[1]) == y.sum()
        return int(words[0])

    assert kilobytes(rondel.isa()) < 2000
    if rondel.isa() != "portable":
        assert kilobytes("portable") > 16000  # packed again


def test_a_packed_file_does_not_depend_on_earlier_runs(tmp_path):
    graph = Graph()
    rng = np.random.default_rng(0)
    x = graph.input(np.ones((1, 4, 9), "f4"), "x", ["batch", 4, "steps"])
    model = graph.load(graph.Conv(x, floats(rng, 64, 4, 5)))  # which one step is too short for
    model.save(tmp_path / "before", pack=True)
    for steps in (5, 40):
        model.run({"x": np.ones((2, 4, steps), "f4")}, precision="int8")
    model.save(tmp_path / "after", pack=True)
    rondel.load(tmp_path / "after").save(tmp_path / "again", pack=True)
    assert len({(tmp_path / name).read_bytes() for name in ("before", "after", "again")}) == 1
    assert any(name.startswith("packed.") for name in rondel.load_safetensors(tmp_path / "before"))


def test_saving_over_a_loaded_file_does_not_harm_it(model, path):
    model.save(path)
    loaded = rondel.load(path, copy=False)
    rondel.load(frame_model(seed=1).SerializeToString()).save(path)
    assert_agree(loaded.run(FEEDS).values(), model.run(FEEDS).values(), 0)
