"""Streams: state, clips, and many at once."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from graphs import FRAME_STREAMING, Graph, assert_agree, floats, frame_model, peer

import rondel

FRAMES = floats(np.random.default_rng(0), 10, 7, 1, 16)  # [steps, streams, ...]


def load(**options):
    return rondel.load(frame_model(**options).SerializeToString())


def alone(model, frames):
    stream = model.stream(**FRAME_STREAMING)
    return np.stack([stream.step({"x": frame})["y"] for frame in frames])


@pytest.mark.parametrize("batch", ["batch", None])
def test_state_is_carried_and_sized_by_the_first_frame(batch):
    stream, session, h = (
        load(batch=batch).stream(**FRAME_STREAMING),
        peer(frame_model()),
        np.zeros((1, 7, 12), "f4"),
    )
    assert ([port.name for port in stream.inputs], [port.name for port in stream.outputs]) == (["x"], ["y"])
    for frame in FRAMES[:, :, 0]:
        y, h = session.run(None, {"x": frame, "h": h, "gain": np.array(2)})
        assert_agree([*stream.step({"x": frame}).values(), *stream.get_state().values()], [y, h])


def test_reset_save_and_restore():
    model = load()
    expected, first, second = (
        alone(model, FRAMES[:, 0]),
        model.stream(**FRAME_STREAMING),
        model.stream(**FRAME_STREAMING),
    )
    first.run_frames({"x": FRAMES[:4, 0]})
    second.set_state(first.get_state())
    np.testing.assert_array_equal(second.run_frames({"x": FRAMES[4:, 0]})["y"], expected[4:])
    first.reset()
    np.testing.assert_array_equal(first.run_frames({"x": FRAMES[:, 0]})["y"], expected)


def test_a_failed_step_leaves_the_state():
    stream = load().stream(**FRAME_STREAMING)
    stream.step({"x": FRAMES[0, 0]})
    before = stream.get_state()["h"]
    for bad, message in [
        ({}, '"x" is missing'),
        ({"x": FRAMES[0, :, 0]}, "initial_h"),
        ({"x": FRAMES[0, 0], "h": before}, "no input 'h'"),
    ]:
        with pytest.raises(rondel.Error, match=message):
            stream.step(bad)
    for bad, message in [({"h": before[..., :3]}, '"h" is float32'), ({"c": before}, 'no state "c"')]:
        with pytest.raises(rondel.Error, match=message):
            stream.set_state(bad)
    np.testing.assert_array_equal(stream.get_state()["h"], before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": {"h": "gone"}}, 'no output "gone"; it has "y", "h_next"'),
        (
            {"state": {"h": "y"}, "fixed": {"gain": 1}, "shapes": {"x": [1, 16]}},
            '"y" cannot be the next state',
        ),
        ({"fixed": {"rate": 1}}, 'no input "rate"'),
        ({"shapes": {"x": [1, 15]}}, r"expected float32 \[batch, 16\]"),
        ({"batch_axes": {"x": 1}}, "expected an open axis"),
        ({"framing": rondel.Framing(16, 17)}, "hop is 17"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(rondel.Error, match=message):
        load().stream(**options)


def test_clients_on_threads_do_not_share_state():
    model = load()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: alone(model, np.tile(FRAMES[:, i], (30, 1, 1))), range(7)))
    for i, result in enumerate(results):
        np.testing.assert_array_equal(result, alone(model, np.tile(FRAMES[:, i], (30, 1, 1))))


@pytest.mark.parametrize("batch", ["batch", None, 1])
def test_many_streams_get_the_bits_that_each_gets_alone(batch):
    model = load(batch=batch)
    streams = [model.stream(**FRAME_STREAMING) for _ in range(7)]
    together = np.array(
        [
            [out["y"] for out in rondel.step_many(streams, [{"x": x} for x in frames], threads=2)]
            for frames in FRAMES
        ]
    )
    for i in range(7):
        np.testing.assert_array_equal(together[:, i], alone(model, FRAMES[:, i]))


@pytest.mark.parametrize(
    "mix",
    [
        lambda g, x: g.Softmax(x, axis=0),
        lambda g, x: g.Sub(x, g.Gather(x, 0)),
        lambda g, x: g.Div(x, g.Max(g.ReduceMax(x), 2.3)),
    ],
)
def test_an_open_axis_that_is_no_batch_is_not_taken_for_one(mix):
    graph = Graph()
    y = mix(graph, graph.input(FRAMES[0, :, 0], "x", ["time", 16]))
    model = graph.load(y)
    frames = [{"x": x} for x in FRAMES[:3, :, 0]]
    for ours, frame in zip(rondel.step_many([model.stream() for _ in frames], frames), frames, strict=True):
        np.testing.assert_array_equal(ours[y], model.run(frame)[y])


def test_streams_that_differ_still_step_together():
    model = load()
    streams = [model.stream({"h": "h_next"}, {"gain": gain}) for gain in (2, 3)]
    outputs = rondel.step_many(streams, [{"x": FRAMES[0, 0]}] * 2)
    assert outputs[0]["y"] == alone(model, FRAMES[:1, 0])[0] != outputs[1]["y"]
    for bad, frames, message in [
        ([streams[0]] * 2, [{"x": FRAMES[0, 0]}] * 2, "listed twice"),
        (
            [streams[0], load().stream(**FRAME_STREAMING)],
            [{"x": FRAMES[0, 0]}] * 2,
            "stream 1: it is of another model",
        ),
        (streams, [{"x": FRAMES[0, 0]}, {}], 'stream 1: input "x" is missing'),
        (streams, [{}], "2 streams, and inputs for 1"),
    ]:
        with pytest.raises(rondel.Error, match=message):
            rondel.step_many(bad, frames)


def test_a_clip_in_one_call():
    model, samples = load(), FRAMES.ravel()[:101]
    stream = model.stream(**FRAME_STREAMING, framing=rondel.Framing(window=16, hop=12))
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, (4, 7)), 16)[::12, None]
    np.testing.assert_array_equal(stream.run_clip(samples)["y"], alone(model, frames))
    assert stream.run_clip(samples[:0])["y"].shape == (0, 1, 1)


def test_state_that_grows():
    graph = Graph()
    past = graph.Concat(
        graph.input(np.zeros(0, "f4"), "past", ["length"]), graph.input(np.float32([1]), "x"), axis=0
    )
    total = graph.ReduceSum(past)
    stream = graph.load(past, total).stream({"past": past}, shapes={"past": [0]})
    assert [stream.step({"x": [float(i)]})[total][0] for i in range(1, 5)] == [1, 3, 6, 10]
    stream.reset()
    assert stream.get_state()["past"].shape == (0,)
