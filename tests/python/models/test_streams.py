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


def recurrent_model(op="LSTM", steps="steps", states=(), layers=1):
    """Stacked layers over x [steps, 1, 4]. The first has an input and an output for each of `states`."""
    random, graph, gates = np.random.default_rng(0), Graph(), {"LSTM": 4, "GRU": 3, "RNN": 1}[op]
    y = graph.input(np.zeros((1, 1, 4), "f4"), "x", [steps, 1, 4])
    given = [graph.input(np.zeros((1, 1, 4), "f4"), name) for name in states]
    for layer in range(layers):
        outputs = [graph.fresh(), *(f"{name}_next" for name in states if layer == 0)]
        weights = [floats(random, 1, gates * 4, 4) for _ in range(2)]
        getattr(graph, op)(
            y, *weights, None, None, *(given if layer == 0 else []), outputs=outputs, hidden_size=4
        )
        y = graph.Squeeze(outputs[0], [1])
    return graph.load(graph.Identity(y, outputs=["y"]), *(f"{name}_next" for name in states))


def running_sum(op):
    graph, body = Graph(), Graph("body")
    x = graph.input(np.zeros((1, 1, 4), "f4"), "x", ["steps", 1, 4])
    zeros = graph.ConstantOfShape(graph.Shape(x, start=1))
    if op == "Scan":
        total = body.Add(*(body.input(np.zeros((1, 4), "f4")) for _ in range(2)))
        return graph.load(graph.Scan(zeros, x, body=body.proto(total), num_scan_inputs=1, outputs=["y"]))
    trip, go, total = body.input(np.int64(0)), body.input(True), body.input(np.zeros((1, 4), "f4"))
    steps = graph.Gather(graph.Shape(x), 0)
    proto = body.proto(body.Identity(go), body.Add(total, body.Gather(x, trip)))
    return graph.load(graph.Loop(steps, True, zeros, body=proto, outputs=["y"]))


X = FRAMES[:1, :1, 0, :4]


@pytest.mark.parametrize(
    "make",
    [
        *(lambda op=op: recurrent_model(op) for op in ("LSTM", "GRU", "RNN")),
        lambda: recurrent_model(steps=1),
        lambda: running_sum("Scan"),
        lambda: running_sum("Loop"),
        lambda: rondel.layers.gru(2).initialize(X).to_model(),
    ],
)
def test_state_that_nothing_carries_is_refused_unless_frames_are_independent(make, tmp_path):
    model = make()
    with pytest.raises(rondel.Error, match=r"nothing carries its state.*state=\{\}"):
        model.stream(shapes={"x": X.shape})
    expected = model.run({"x": X})["y"]
    np.testing.assert_array_equal(
        model.stream(state={}).run_frames({"x": np.stack([X, X])})["y"][1], expected
    )
    model.streaming = rondel.Streaming(independent=True)
    model.save(tmp_path / "m.rondel")
    np.testing.assert_array_equal(rondel.load(tmp_path / "m.rondel").stream().step({"x": X})["y"], expected)


def test_state_that_is_carried_in_part_is_refused():
    both = {"h": "h_next", "c": "c_next"}
    for model, settings in [
        (recurrent_model(states=["h"]), {"state": {"h": "h_next"}}),
        (recurrent_model(states=both), {"state": {"h": "h_next"}, "fixed": {"c": X}}),
        (recurrent_model(states=both, layers=2), {"state": both}),
    ]:
        with pytest.raises(rondel.Error, match=r"nothing carries its state.*independent=True"):
            model.stream(**settings)


def test_a_fixed_axis_is_no_time_and_a_caller_may_carry_the_state():
    assert recurrent_model(steps=3).stream().step({"x": X.repeat(3, 0)})["y"].shape == (3, 1, 4)
    assert len(recurrent_model("GRU", states=["h"]).stream().step({"x": X, "h": X})) == 2


def test_an_open_size_of_the_state_is_solved_for_or_asked_for():
    def history(kernel_covers_all):
        graph = Graph()
        past = graph.input(np.zeros((1, 1, 3), "f4"), "past", [None, 1, None])
        both = graph.Concat(past, graph.input(np.zeros((2, 1, 1), "f4"), "x"), axis=2)
        y = graph.Conv(both, np.ones((1, 1, 4), "f4"), pads=[0, 0] if kernel_covers_all else [3, 0])
        graph.Squeeze(y, [2], outputs=["y"]) if kernel_covers_all else graph.Gather(
            y, -1, axis=2, outputs=["y"]
        )
        return graph.load("y", graph.Slice(both, [1], [2**62], [2], outputs=["next"]))

    def sums(stream):
        return stream.run_frames({"x": np.ones((5, 2, 1, 1), "f4")})["y"][:, 0, 0].tolist()

    assert sums(history(True).stream({"past": "next"})) == [1, 2, 3, 4, 4]
    stream = history(False).stream({"past": "next"})
    with pytest.raises(rondel.Error, match=r'the state "past" is float32 \[\?, 1, \?\].*shapes='):
        sums(stream)
    stream.set_state({"past": np.zeros((2, 1, 3), "f4")})
    assert (
        sums(stream)
        == sums(history(False).stream({"past": "next"}, shapes={"past": [2, 1, 3]}))
        == [1, 2, 3, 4, 4]
    )


@pytest.mark.parametrize(
    ("shape", "stft", "expected"),
    [
        ([None, None], None, (1, 16)),
        (["time", "batch_size", 1], None, (16, 1, 1)),
        ([None, 1, None], None, (1, 1, 16)),
        ([None, 9, None, 2], "hann", (1, 9, 1, 2)),
        ([None, None, None], None, None),
        ([1, None, 9], "hann", None),
    ],
)
def test_a_frame_of_audio_takes_the_one_axis_that_it_can(shape, stft, expected):
    graph, framing = Graph(), rondel.Framing(16, 8, stft=stft)
    model = graph.load(graph.Neg(graph.input(X, "x", shape)))
    if expected is None:
        with pytest.raises(rondel.Error, match="several ways"):
            model.stream(framing=framing)
    else:
        assert model.stream(framing=framing).inputs[0].shape == expected


def gru_model(wire, directions=1):
    """wire(gru, x, h, graph) returns y and the next h, where gru(x, h) returns those of a new node."""
    graph, rng = Graph(), np.random.default_rng(0)
    x = graph.input(floats(rng, 1, 1, 4), "x", ["steps", 1, 4])
    h = graph.input(floats(rng, directions, 1, 4), "h")

    def gru(x, h):
        weights = floats(rng, directions, 12, 4), floats(rng, directions, 12, 4)
        direction = "forward" if directions == 1 else "bidirectional"
        return graph.GRU(x, *weights, None, None, h, hidden_size=4, direction=direction, outputs=2)

    model = rondel.load(graph.model(*wire(gru, x, h, graph)).SerializeToString())
    return model, {"h": model.outputs[1].name}


def test_state_must_come_back_from_the_op_that_starts_from_it():
    model, state = gru_model(lambda gru, x, h, graph: (gru(x, h)[0], gru(x, h)[1]))
    with pytest.raises(rondel.Error, match="nothing carries its state"):
        model.stream(state=state)


def test_an_input_that_is_computed_on_first_is_not_state_by_hand():
    gru_model(lambda gru, x, h, graph: gru(x, graph.Identity(h)))[0].stream()
    with pytest.raises(rondel.Error, match="nothing carries its state"):
        gru_model(lambda gru, x, h, graph: gru(x, graph.Tanh(h)))[0].stream()


def test_no_state_lets_a_bidirectional_op_stream():
    model, state = gru_model(lambda gru, x, h, graph: gru(x, h), directions=2)
    with pytest.raises(rondel.Error, match="runs backwards too"):
        model.stream(state=state)


def test_a_number_that_a_port_cannot_hold_is_an_error():
    graph = Graph()
    model = graph.load(graph.Neg(graph.input(np.float16([1]), "x")))
    with pytest.raises(rondel.Error, match="cannot hold"):
        model.run({"x": [1e6]})
