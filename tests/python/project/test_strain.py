"""Sizes and lengths of use far past the ordinary."""

import multiprocessing
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import rondel.torch as rt
from rondel import layers


def streaming_gru(width, threads=1):
    net = layers.gru(width).initialize(np.zeros((1, 1, width)))
    return net.to_model(state=True, threads=threads)


def test_a_million_steps_forward_and_backward():
    module, x = rt.LSTM(2, 8), torch.randn(1_000_000, 1, 2, requires_grad=True)
    y = module(x)[0]
    y.sum().backward()
    # The layer forgets, so the ends of the sequence alone give the same results there.
    stock = rt.restore(module)
    for part, compared in [(slice(500), slice(100)), (slice(-500, None), slice(-100, None))]:
        piece = x[part].detach().requires_grad_()
        expected = stock(piece)[0]
        expected.sum().backward()
        torch.testing.assert_close(
            (y[compared], x.grad[compared]), (expected[compared], piece.grad[compared])
        )


def test_a_thousand_streams_on_eight_threads():
    model, clips = streaming_gru(16), np.random.default_rng(0).normal(size=(1000, 20, 16)).astype("f4")
    streams = [model.stream() for _ in clips]
    with ThreadPoolExecutor(8) as pool:
        for frames in clips.swapaxes(0, 1):
            last = list(pool.map(lambda stream, x: stream.step({"x": x[None, None]})["y"], streams, frames))
    np.testing.assert_array_equal(np.concatenate(last), model.stream().step({"x": clips})["y"][:, -1:])


def test_ten_million_steps_of_a_stream_take_no_more_memory():
    stream, frames = streaming_gru(4).stream(), {"x": np.ones((10_000, 1, 1, 4), "f4")}
    pages = []
    for _ in range(1000):
        stream.run_frames(frames)
        pages.append(int(Path("/proc/self/statm").read_text().split()[1]))
    assert (pages[-1] - pages[10]) * resource.getpagesize() < 1 << 20


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_child_goes_on_with_its_parents_model_and_stream():
    stream, frame = streaming_gru(256, threads=2).stream(threads=2), {"x": np.ones((32, 10, 256), "f4")}
    stream.step(frame)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(stream.step(frame)["y"]), daemon=True)
    child.start()
    np.testing.assert_array_equal(results.get(timeout=60), stream.step(frame)["y"])
    child.join()


CAPPED = """
import functools, resource, numpy as np, rondel
from rondel import layers
x = np.zeros((1, 2, 3), "f4")
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (256 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
def op(name, *inputs, **attributes):
    graph = rondel.graph.GraphBuilder()
    given = graph.input("x", x.shape)
    graph.model({"x": given}, {"y": graph.add(name, [given, *inputs], **attributes)[0]}).run({"x": x})
try:
    %s
except (rondel.Error, MemoryError) as error:
    print(repr(error))
"""


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("layers.lstm(2**24 + 1).initialize(x)", "16777216"),
        ("layers.lstm(4, 4097).initialize(x)", "4096"),
        ("layers.lstm(4, 33).initialize(x)", "32"),
        ("layers.lstm(20_000).initialize(x)", "MemoryError"),
        ("layers.lstm(4).initialize(x).predict(x, threads=1025)", "1024"),
        ("functools.reduce(lambda a, _: layers.chain(a), range(10**5), layers.gru(2)).initialize(x)", "200"),
        ("op('Expand', [2**31, 2, 3])", "memory limit"),
        ("op('Reshape', [1] * 64 + [6])", "64"),
        ("op('MaxPool', kernel_shape=[1], pads=[2**24 + 1, 0])", "16777216"),
        ("rondel.load(b'PK' + bytes(10**7))", "Error"),
        ("layers.lstm(64).initialize(x).to_model().save('full')", "File too large"),
    ],
)
def test_past_a_limit_under_a_cap_on_memory_and_disk(call, named, tmp_path):
    (tmp_path / "full").write_text("old")
    assert named in subprocess.check_output(
        [sys.executable, "-c", CAPPED % call], cwd=tmp_path, text=True, timeout=60
    )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
