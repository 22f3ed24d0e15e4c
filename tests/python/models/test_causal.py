"""Streams of models that were written for whole clips: `time=`."""

import numpy as np
import onnx
import pytest
from graphs import Graph, assert_agree, floats, peer
from random_causal import LENGTH_STEP, RandomCausal, assert_same_bits, cut, joined, streamed

import rondel

TIME = {"x": 2}


@pytest.mark.parametrize("seed", range(200))
def test_a_stream_has_the_bits_of_the_whole_clip(seed):
    drawn = RandomCausal(seed)
    model = rondel.load(drawn.onnx.SerializeToString())
    stream = model.stream(time=TIME)
    for _ in range(2):
        clip = drawn.clip()
        assert_same_bits(streamed(stream, clip, TIME, drawn.random), model.run(clip))


@pytest.mark.parametrize("seed", range(12))
def test_a_block_that_is_run_in_pieces_has_the_bits_of_the_whole_clip(seed):
    drawn = RandomCausal(seed)
    model = rondel.load(drawn.onnx.SerializeToString())
    stream, clip = model.stream(time=TIME), drawn.clip()
    clip["x"] = floats(drawn.random, *clip["x"].shape[:2], (70_000 // LENGTH_STEP + 1) * LENGTH_STEP)
    whole = model.run(clip)
    for first in (0, 11):
        pieces = [stream.step(cut(clip, TIME, slice(first)))] if first else []
        pieces += [stream.step(cut(clip, TIME, slice(first, None))), stream.flush()]
        assert_same_bits(joined(stream, pieces), whole)


@pytest.mark.parametrize("seed", range(40))
def test_a_short_clip_is_right_or_refused(seed):
    drawn = RandomCausal(seed)
    model = rondel.load(drawn.onnx.SerializeToString())
    stream = model.stream(time=TIME)
    for length in (1, 2, 3, 5, 9):
        clip = cut(drawn.clip(), TIME, slice(length))
        stream.reset()
        pieces = [stream.step(clip)]
        try:
            pieces.append(stream.flush())
        except rondel.Error as error:
            assert f"does not take a clip of {length} frames" in str(error)  # noqa: PT017
        else:
            assert_same_bits(joined(stream, pieces), model.run(clip))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layer", RandomCausal.WHOLE_CLIP)
def test_a_model_that_needs_the_whole_clip_is_refused(layer, seed):
    model = rondel.load(RandomCausal(seed, layer).onnx.SerializeToString())
    with pytest.raises(rondel.Error, match=r'output "v\d+" cannot be streamed, because of [A-Z]'):
        model.stream(time=TIME)


@pytest.mark.parametrize("seed", range(30))
def test_a_state_moves_to_another_stream_and_survives_an_error(seed):
    drawn = RandomCausal(seed)
    model = rondel.load(drawn.onnx.SerializeToString())
    first, second, clip = model.stream(time=TIME), model.stream(time=TIME), drawn.clip()
    pieces = [first.step(cut(clip, TIME, slice(11)))]
    with pytest.raises(rondel.Error, match="x"):
        first.step(clip | {"x": clip["x"][:, :3]})
    second.set_state(first.get_state())
    pieces += [second.step(cut(clip, TIME, slice(11, None))), second.flush()]
    assert_same_bits(joined(second, pieces), model.run(clip))


@pytest.mark.parametrize("seed", range(30))
def test_many_streams_step_as_each_would_alone(seed):
    drawn = RandomCausal(seed)
    model = rondel.load(drawn.onnx.SerializeToString())
    clips = [cut(drawn.clip(), TIME, slice(96)) for _ in range(3)]
    streams = [model.stream(time=TIME) for _ in clips]
    steps = [
        rondel.step_many(streams, [cut(clip, TIME, slice(k, k + 12)) for clip in clips])
        for k in range(0, 96, 12)
    ]
    for k, (stream, clip) in enumerate(zip(streams, clips, strict=True)):
        assert_same_bits(joined(stream, [*(step[k] for step in steps), stream.flush()]), model.run(clip))


def denoiser(pads=(2, 0), shape=("batch", 3, "time"), dtype="f4"):
    """A convolution and a GRU, whose final state is an output too."""
    random, g = np.random.default_rng(0), Graph()

    def weights(*sizes):
        return floats(random, *sizes, scale=0.5).astype(dtype)

    x = g.Relu(g.Conv(g.input(weights(1), "x", shape), weights(4, 3, 3), weights(4), pads=pads, name="front"))
    y, _ = g.GRU(
        g.Transpose(x, perm=[2, 0, 1]),
        weights(1, 15, 4),
        weights(1, 15, 5),
        hidden_size=5,
        outputs=["steps", "h"],
    )
    fixed = [shape[2], shape[0], 5] if isinstance(shape[2], int) else [0, -1, 5]
    g.Reshape(y, fixed, outputs=["y"])
    return g.load("y", "h")


def test_a_random_model_with_padding_draws_the_same_after_a_reset():
    text = """<ir_version: 8, opset_import: ["": 17]>
    noisy (float[1, 1, time] x) => (float[1, 1, time] y) <float[1, 1, 3] w = {1, 2, 3}> {
      pads = Constant<value_ints = [0, 0, 2, 0, 0, 0]>()
      padded = Pad(x, pads)
      filtered = Conv(padded, w)
      noise = RandomNormal<shape = [1, 1, 1]>()
      y = Add(filtered, noise)
    }"""
    stream = rondel.load(onnx.parser.parse_model(text).SerializeToString()).stream(time=TIME)
    block = {"x": np.ones((1, 1, 4), "f4")}
    first = stream.step(block)
    assert stream.get_state()["rondel.call"] == 1
    stream.reset()
    assert_same_bits(stream.step(block), first)


def test_frames_come_as_soon_as_they_can():
    x = floats(np.random.default_rng(0), 1, 3, 5)
    for pads, delay, counts in ((2, 0), 0, [1, 1, 1, 1, 1, 0]), ((0, 2), 2, [0, 0, 1, 1, 1, 2]):
        stream = denoiser(pads).stream(time=TIME)
        assert (stream.delay, stream.time_axes) == (delay, {"y": 0, "h": None})
        pieces = [stream.step({"x": x[..., k : k + 1]}) for k in range(5)]
        assert [len(piece["y"]) for piece in [*pieces, stream.flush()]] == counts


@pytest.mark.parametrize("how", [{"shape": (1, 3, 20)}, {"shape": (2, 3, 20)}, {"dtype": "f2"}])
def test_a_file_of_one_length_or_in_half_precision_streams(how):
    model, random = denoiser(**how), np.random.default_rng(0)
    clip = {
        "x": floats(random, 2 if how.get("shape", [1])[0] == 2 else 1, 3, 20).astype(how.get("dtype", "f4"))
    }
    assert_same_bits(streamed(model.stream(time=TIME), clip, TIME, random), model.run(clip))


def test_a_table_of_positions_is_refused():
    g = Graph()
    g.Add(g.input(np.float32(0), "x", [1, 2, 10]), np.ones((2, 10), "f4"), name="positions", outputs=["y"])
    with pytest.raises(rondel.Error, match='Add "positions": it has values for a certain number of frames'):
        g.load("y").stream(time=TIME)


def test_a_length_that_the_model_does_not_take_is_an_error_at_the_end():
    g = Graph()
    stream = g.load(g.Reshape(g.input(np.float32(0), "x", ["time"]), [-1, 4])).stream(time={"x": 0})
    stream.step({"x": np.arange(6, dtype="f4")})
    with pytest.raises(rondel.Error, match="does not take a clip of 6 frames"):
        stream.flush()
    (last,) = stream.step({"x": np.arange(6, 8, dtype="f4")}).values()
    assert last.tolist() == [[4, 5, 6, 7]]


def test_a_recurrent_model_without_state_names_the_way():
    with pytest.raises(rondel.Error, match=r"time= \(--time\)"):
        denoiser().stream()


def test_one_row_of_a_batch_starts_again():
    model, x = denoiser(), floats(np.random.default_rng(0), 3, 3, 12)
    stream = model.stream(time=TIME)
    stream.step({"x": x[..., :5]})
    stream.reset(1)
    y = stream.step({"x": x[..., 5:]})["y"]
    np.testing.assert_array_equal(y[:, 1], model.run({"x": x[..., 5:]})["y"][:, 1])
    np.testing.assert_array_equal(y[:, ::2], model.run({"x": x})["y"][5:, ::2])
    with pytest.raises(rondel.Error, match="the row is 3, expected 0 to 2"):
        stream.reset(3)
    with pytest.raises(rondel.Error, match="reset the stream first"):
        stream.step({"x": x[:2]})
    stream.reset()
    assert_same_bits(stream.step({"x": x[:2]}), model.run({"x": x[:2]}))

    delayed = denoiser((1, 1)).stream(time=TIME)
    delayed.step({"x": x})
    with pytest.raises(rondel.Error, match="its rows start together"):
        delayed.reset(0)


def test_a_saved_model_records_its_time_axes(tmp_path):
    model, random = denoiser((1, 1)), np.random.default_rng(0)
    model.save(tmp_path / "whole.rondel")
    model.streaming = rondel.Streaming(time={"x": -1})
    model.save(tmp_path / "timed.rondel", pack=True)
    versions = [
        b'"version":"1"' in (tmp_path / name).read_bytes() for name in ("whole.rondel", "timed.rondel")
    ]
    assert versions == [True, False]
    loaded, clip = rondel.load(tmp_path / "timed.rondel"), {"x": floats(random, 2, 3, 30)}
    assert_same_bits(streamed(loaded.stream(), clip, TIME, random), model.run(clip))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"time": {"x": 3}}, "the time axis of .x. is 3"),
        ({"time": {"z": 0}}, "no input .z."),
        ({"time": {"x": 1}}, 'Conv "front"'),
        ({"time": TIME, "fixed": {"x": np.zeros((1, 3, 4), "f4")}}, "is state or fixed"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(rondel.Error, match=message):
        denoiser().stream(**settings)


@pytest.mark.parametrize("name", ["enc", "erb_dec", "erb_dec_streaming"])
def test_deepfilternet_streams_as_it_was_published(corpus, name):
    path, random = corpus / f"models/deepfilternet3/{name}.onnx", np.random.default_rng(0)
    model = rondel.load(path)
    time = {port.name: port.shape.index("S") for port in model.inputs if "S" in port.shape}
    clip = {
        port.name: floats(random, *(23 if size == "S" else size for size in port.shape), scale=0.1)
        for port in model.inputs
        if port.name in time
    }
    state = {"erb_h0": "erb_h1"} if len(time) < len(model.inputs) else None
    ours = streamed(model.stream(state, time=time), clip, time, random)
    whole = clip | {name: np.zeros((2, 1, 256), "f4") for name in state or {}}
    assert_same_bits(ours, {name: model.run(whole)[name] for name in ours})
    if not state:
        assert_agree(ours.values(), peer(onnx.load(path)).run(None, whole), 1e-4)
