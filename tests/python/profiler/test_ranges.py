"""Ranges, traces and profiles."""

import copy
import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from helpers import ROOT, command, command_error
from torch import nn

import rondel
import rondel.torch as rt
from rondel import layers, train

X = np.ones((2, 3, 4), "f4")
SAMPLER = ROOT / "tests/data/version1.rondel"


def events_in(path):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]


def outline(path):
    """The names of the ranges around layers, each with a dot for those around it."""
    lines, ends = [], []
    for event in events_in(path):
        ends = [end for end in ends if end > event["ts"] + 1e-4]
        if event["name"].endswith((" forward", " backprop")):
            lines.append("." * len(ends) + event["name"])
            ends.append(event["ts"] + event["dur"])
    return lines


def wrapped_net(wrap=layers.with_range):
    inner = [
        wrap(layers.gru(3), None, 1, 12),
        wrap(layers.linear(3)),
        wrap(layers.activation("Tanh")),
        wrap(layers.linear(4)),
    ]
    return wrap(layers.chain(*inner), "net").initialize(X)


NAMES = ["net", ".gru", ".linear", ".tanh", ".linear"]
FORWARD = [f"{name} forward" for name in NAMES]
BACKPROP = [f"{name} backprop" for name in [NAMES[0], *NAMES[:0:-1]]]


def test_ranges_nest_change_nothing_and_survive_saving(tmp_path):
    net, plain, path = wrapped_net(), wrapped_net(lambda layer, *_: layer), tmp_path / "t.json"
    net.to_model().save(tmp_path / "m.rondel")
    with rondel.trace(path):
        y, backprop = net(X)
        gradients = backprop(y)
        rondel.load(tmp_path / "m.rondel").run({"x": X})
        train.Trainer(net).step(X, X)
    assert outline(path) == FORWARD + BACKPROP + FORWARD + FORWARD + BACKPROP
    np.testing.assert_equal(gradients, plain(X)[1](plain.predict(X)))


def test_wrapping_twice_and_after_use(tmp_path):
    inner = layers.linear(2)
    net = layers.chain(inner).initialize(X)
    net.predict(X)
    assert layers.with_range(layers.with_range(inner), "outer") is inner
    with rondel.trace(tmp_path / "t.json"):
        net.predict(X)
    assert outline(tmp_path / "t.json") == ["outer forward", ".linear forward"]


def test_ranges_close_on_errors(tmp_path):
    net = layers.with_range(layers.embedding(2)).initialize([[3]])
    with rondel.trace(tmp_path / "t.json"):
        with pytest.raises(rondel.Error, match="out of range"), rondel.trace_range("mine forward"):
            net.predict([[4]])
        net.predict([[3]])
    assert outline(tmp_path / "t.json") == ["mine forward", ".embedding forward", "embedding forward"]


class Fails(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x + 1)
    backward = staticmethod(lambda ctx, dy: 1 / 0)


def test_pytorch_modules(tmp_path):
    inner = [rt.with_range(nn.Linear(4, 4), name[1:]) for name in NAMES[1:]]
    net = copy.deepcopy(rt.with_range(nn.Sequential(*inner), "net"))
    with rondel.trace(tmp_path / "t.json"):
        with pytest.raises(RuntimeError, match="shapes"):
            net(torch.ones(3))
        net(torch.ones(4)).sum().backward()
        net[-1].forward = Fails.apply
        with pytest.raises(ZeroDivisionError):
            net(torch.ones(4)).sum().backward()
        with torch.no_grad():
            net(torch.ones(4))
    assert outline(tmp_path / "t.json") == FORWARD[:2] + FORWARD + BACKPROP + FORWARD + BACKPROP[:2] + FORWARD


def test_each_thread_has_a_track_and_names_stay_text(tmp_path):
    name = 'a"\\\n\x00</script>語'

    def work():
        with rondel.trace_range(name, 13):
            pass

    with rondel.trace(tmp_path / "t.json") as counts:
        work()
        (thread := threading.Thread(target=work)).start()
        thread.join()
    assert [
        (event["tid"], event["name"], event["args"]["color"]) for event in events_in(tmp_path / "t.json")
    ] == [(1, name, "#FF0000"), (2, name, "#FF0000")]
    assert (counts.ranges, counts.dropped) == (2, 0)


def test_a_full_buffer_is_reported(tmp_path):
    stream = rondel.load(SAMPLER).stream()
    with pytest.warns(UserWarning, match="no room"), rondel.trace(tmp_path / "t.json", 1) as counts:
        stream.run_clip(np.zeros(9999))
    assert len(events_in(tmp_path / "t.json")) == counts.ranges > 100
    assert (
        json.loads((tmp_path / "t.json").read_text())["otherData"]["dropped_ranges"] == counts.dropped > 1000
    )


def test_a_trace_that_cannot_be_written_fails_first(tmp_path):
    with pytest.raises(rondel.Error, match="gone"), rondel.trace(tmp_path / "gone/t.json"):
        pytest.fail("the work started")
    with (
        rondel.trace(tmp_path / "t.json"),
        pytest.raises(rondel.Error, match="already"),
        rondel.trace(tmp_path / "u.json"),
    ):
        pass
    assert "gone" in command_error(
        "convert", SAMPLER, tmp_path / "m.rondel", "--trace", tmp_path / "gone/t.json"
    )
    assert not (tmp_path / "m.rondel").exists()


TOOL_SEES = """
import sys, numpy, rondel, test_ranges as tests
rondel.train.Trainer(tests.wrapped_net()).step(tests.X, tests.X)
rondel.load(sys.argv[1]).run({"x": numpy.ones((1, 16), "f4"), "h": numpy.ones((1, 1, 6), "f4"), "gain": 2})
"""


@pytest.mark.skipif(not rondel.has_nvtx(), reason="this build found no NVTX headers")
def test_an_nvtx_tool_sees_names_colours_and_nesting(tmp_path):
    tool, include = tmp_path / "tool.so", os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/include"
    subprocess.check_call(
        ["g++", "-shared", "-fPIC", "-I", include, ROOT / "tests/profiler/nvtx_tool.cc", "-o", tool]
    )
    words = [sys.executable, "-c", TOOL_SEES, SAMPLER.with_name("sampler.onnx")]
    lines = subprocess.check_output(
        words,
        env={**os.environ, "NVTX_INJECTION64_PATH": tool, "PYTHONPATH": ROOT / "tests/python/support"},
        cwd=ROOT / "tests/python/profiler",
        text=True,
    ).splitlines()
    wanted = [
        "0 00000000 net forward",
        "1 FF007FFF gru forward",
        "2 00000000 rondel.Recurrent gru",
        "0 00000000 loss",
        "0 00000000 net backprop",
        "1 FF7F00FF gru backprop",
        "0 00000000 optimizer",
        "0 00000000 front",
        "1 00000000 Conv /front/Conv",
    ]
    rest = iter(lines)
    assert all(line in rest for line in wanted), lines


def test_the_command_traces_and_profiles(tmp_path):
    rows = json.loads(command("profile", SAMPLER, "--json", "--seconds=0.02", "--trace", tmp_path / "t.json"))
    assert sum(row["share"] for row in rows) == pytest.approx(1, abs=1e-3)
    (front,) = [row for row in rows if row["layer"] == "front"]
    assert front["gflops"] * front["us"] * 1e3 == pytest.approx(2 * 9 * 5 * 8, rel=1e-3)
    assert "front" in {event["name"] for event in events_in(tmp_path / "t.json")}
    assert b"GFLOP/s on 1 thread" in command("profile", SAMPLER, "--seconds=0.02")


def test_a_profile_of_training():
    trainer = train.Trainer(wrapped_net())
    rows = {
        (row.layer, row.op): row.calls
        for row in rondel.profile(lambda: [trainer.step(X, X) for _ in range(3)])
    }
    assert rows["gru", "rondel.Recurrent"] == rows["gru", "rondel.RecurrentGradient"] == 3
