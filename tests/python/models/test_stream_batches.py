"""Many callers at once: the rows of a batched stream, and streams that step together."""

import numpy as np
import pytest
from graphs import Graph, floats

import rondel

STATE = {"h": "next"}


def cell(batch="batch", width=5):
    """tanh(Linear(cat([x, h]))), as people write a cell by hand."""
    g = Graph()
    both = g.Concat(
        g.input(np.float32(0), "x", [batch, 3]), g.input(np.float32(0), "h", [batch, width]), axis=1
    )
    h = g.Tanh(g.Gemm(both, floats(np.random.default_rng(0), 8, 5), np.ones(5, "f4")), outputs=["next"])
    g.Reshape(h, [batch if batch == 1 else -1, 5, 1], outputs=["y"])
    return g.load("y", "next")


X = floats(np.random.default_rng(1), 4, 6, 3)


def alone(frames, **settings):
    return cell().stream(STATE, **settings).run_frames({"x": frames[:, None]})["y"][:, 0]


def test_one_row_starts_again_from_the_initial_state():
    initial = {"h": np.arange(5, dtype="f4")[None]}
    stream = cell().stream(STATE, initial=initial)
    stream.run_frames({"x": X[:2]})
    stream.reset(4)
    y = stream.run_frames({"x": X[2:]})["y"]
    np.testing.assert_array_equal(y[:, 4], alone(X[2:, 4], initial=initial))
    np.testing.assert_array_equal(y[:, 5], alone(X[:, 5], initial=initial)[2:])
    assert not np.array_equal(y[:, 4], alone(X[2:, 4]))
    with pytest.raises(rondel.Error, match="the row is 6"):
        stream.reset(6)


def test_a_stream_that_was_reset_takes_another_batch():
    stream = cell().stream(STATE)
    assert stream.time_axes == {"y": None}
    first = stream.run_frames({"x": X})["y"]
    stream.reset()
    np.testing.assert_array_equal(stream.run_frames({"x": X[:, :2]})["y"], first[:, :2])


def test_a_state_whose_shape_is_open_gets_it_from_the_next_state():
    y = cell(width="width").stream(STATE).run_frames({"x": X})["y"]
    np.testing.assert_array_equal(y[:, 0], alone(X[:, 0]))


@pytest.mark.parametrize("batch", ["batch", 1])
def test_streams_run_as_one_batch(batch):
    model = cell(batch)
    streams = [model.stream(STATE) for _ in range(6)]
    for step, frames in enumerate(X):
        results = rondel.step_many(streams, [{"x": row[None]} for row in frames])
        for row, result in enumerate(results):
            np.testing.assert_array_equal(result["y"][0], alone(X[:, row])[step])


def test_an_initial_state_is_saved(tmp_path):
    model = cell()
    model.streaming = rondel.Streaming(STATE, initial={"h": np.full((1, 5), 0.5, "f4")})
    model.save(tmp_path / "cell.rondel")
    y = rondel.load(tmp_path / "cell.rondel").stream().run_frames({"x": X})["y"]
    np.testing.assert_array_equal(y[:, 3], alone(X[:, 3], initial=model.streaming.initial))
