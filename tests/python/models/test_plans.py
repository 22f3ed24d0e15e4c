"""Plans serve every size and value, and no result depends on the calls before it."""

import numpy as np
import pytest
from graphs import Graph, assert_agree, floats, peer
from random_graphs import FAR, KEEP_ROWS_APART, MIX_ROWS, RandomGraph

import rondel
from rondel import layers, train


def assert_same_bits(ours, theirs):
    for a, b in zip(ours.values(), theirs.values(), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("seed", range(150))
def test_any_sequence_of_calls_gives_what_a_fresh_model_gives(seed):
    made = RandomGraph(seed)
    onnx = made.graph.model(*made.outputs)
    data, session, random = onnx.SerializeToString(), peer(onnx), made.random
    model = rondel.load(data, threads=2)
    stream = model.stream(state={})
    for _ in range(12):
        feeds = {
            "x": floats(random, made.pick(1, 1, 2, 3, 4), 4, made.pick(1, 2, 3, 4, 5, 8, 9, 16, 33)),
            "at": np.int64([made.pick(5)]),
            "count": np.int64([made.pick(1, 2, 4, 7)]),
        }
        fresh = rondel.load(data, threads=1).run(feeds)
        assert_same_bits(model.run(feeds), fresh)
        assert_same_bits(stream.step(feeds), fresh)
        assert_agree(fresh.values(), session.run(None, feeds), 2e-4)


def batched_calls(streams, frames):
    """The results of step_many, and how many times it ran the model."""
    results = []
    rows = rondel.profile(lambda: results.extend(rondel.step_many(streams, frames, threads=1)))
    return results, min(row.calls for row in rows)


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("moves", [KEEP_ROWS_APART, KEEP_ROWS_APART + 2 * MIX_ROWS], ids=["apart", "mixed"])
def test_streams_step_together_as_they_do_alone(moves, seed):
    made = RandomGraph(seed, moves, count=3)
    model = made.graph.load(*made.outputs)
    frames = [{"x": floats(made.random, 1 + seed % 2, 4, 5, scale=4)} for _ in range(3)]
    results, calls = batched_calls([model.stream(state={}) for _ in frames], frames)
    for result, frame in zip(results, frames, strict=True):
        assert_same_bits(result, model.run(frame))
    assert calls == 1 or moves != KEEP_ROWS_APART, made.names


@pytest.mark.parametrize("seed", range(40))
def test_convolutions_and_pools_of_any_geometry(seed):
    random, graph = np.random.default_rng(seed), Graph()
    rank, channels = 1 + seed % 3, int(random.choice([1, 3, 20, 130]))
    x = graph.input(np.zeros([1] * (2 + rank), "f4"), "x", [None, channels, *[None] * rank])
    kernel, strides, dilations = (random.integers(1, most, rank).tolist() for most in (5, 4, 3))
    pads = random.integers(0, kernel * 2).tolist()
    filters = floats(random, channels, channels, *kernel, scale=0.1)
    how = {"strides": strides, "pads": pads}
    outputs = [
        graph.Relu(graph.Conv(x, filters, dilations=dilations, **how)),
        graph.Conv(x, filters[:, :1], group=channels, dilations=dilations, **how),
        graph.ConvTranspose(x, filters[:, :2], dilations=dilations, **how),
        graph.MaxPool(x, kernel_shape=kernel, **how),
        graph.AveragePool(x, kernel_shape=kernel, count_include_pad=seed % 2, **how),
    ]
    longest = [400, 40, 12][rank - 1]
    shapes = [(batch, channels, *random.integers(7, longest, rank)) for batch in (2, 1, 3)]
    graph.check(*outputs, feeds=[{"x": floats(random, *shape)} for shape in shapes])


def test_training_does_not_depend_on_the_lengths_that_came_first():
    def gradients(first_lengths):
        net = layers.chain(
            layers.conv1d(6, 3), layers.gru(5, bidirectional=True), layers.layer_norm(), layers.linear()
        )
        random = np.random.default_rng(0)
        x, y = floats(random, 3, 7, 4), floats(random, 3, 7, 2)
        trainer = train.Trainer(net.initialize(x, y))
        start = trainer.get_state()
        for batch, length in first_lengths:
            trainer.step(floats(random, batch, length, 4), floats(random, batch, length, 2))
        trainer.set_state(start)
        trainer.step(x, y)
        return trainer.get_state()

    for first_lengths in [(2, 2)], [(1, 1), (40, 3)], [(4, 4), (6, 6), (5, 90)]:
        assert_same_bits(gradients(first_lengths), gradients([]))


def loop_over(make_body, *carried, trips=None, outputs=1):
    """make_body(body, trip, *values) gives the condition, the next values, and any to stack."""
    graph, body = Graph(), Graph("b")
    trip, _ = body.input(np.int64(0)), body.input(True)
    results = make_body(body, trip, *(body.input(value, shape=[None] * value.ndim) for value in carried))
    count = graph.input(np.int64(0), "trips") if trips is None else trips
    graph.input(np.zeros((1, 3), "f4"), "x", [None, 3])
    names = graph.Loop(count, True, *carried, outputs=outputs, body=body.proto(*results))
    return graph, [names] if outputs == 1 else names


def test_a_loop_that_slices_by_its_counter_takes_memory_for_one_iteration():
    def add_row(body, trip, total):
        row = body.Slice("x", body.Unsqueeze(trip, [0]), body.Add(trip, [1]))
        return body.Identity(True), body.Add(total, row)

    graph, names = loop_over(add_row, np.zeros((1, 3), "f4"))
    model = graph.load(*names, memory_limit=2 << 20)
    (total,) = model.run({"x": np.ones((100_000, 3), "f4"), "trips": 100_000}).values()
    assert total.tolist() == [[100_000] * 3]


def test_a_loop_that_stops_itself_may_take_no_trip():
    def stop_at_negative(body, trip):
        row = body.Gather("x", trip)
        return body.Greater(body.ReduceSum(row, keepdims=0), 0.0), body.Cast(row, to=7)

    graph, names = loop_over(stop_at_negative)
    model, x = graph.load(*names), np.float32([[1], [2], [-3], [4]]).repeat(3, 1)
    for trips, rows in [(0, 0), (2, 2), (4, 3), (0, 0)]:
        (stack,) = model.run({"x": x, "trips": trips}).values()
        np.testing.assert_array_equal(stack, x[:rows].astype(np.int64), strict=True)


def test_a_loop_that_stacks_for_ever_meets_the_memory_limit():
    graph, names = loop_over(lambda body, trip: (body.GreaterOrEqual(trip, 0), body.Neg("x")))
    with pytest.raises(rondel.Error, match=r"Loop.*stacked output.*past the memory limit"):
        graph.load(*names, memory_limit=1 << 20).run({"x": np.ones((9, 3), "f4"), "trips": FAR})


@pytest.mark.parametrize(("trips", "limit"), [(9, 5), (4, 5), (9, 0)])
def test_a_loop_that_counts_to_a_number_and_carries_its_weights(trips, limit):
    def step(body, _, count, h, weights):
        after = body.Tanh(body.MatMul(body.Add(h, body.Gather("x", count)), weights))
        more = body.Add(count, 1)
        return body.Less(more, limit), more, after, body.Identity(weights), body.Identity(after)

    random = np.random.default_rng(0)
    graph, names = loop_over(
        step, np.array(0), floats(random, 1, 3), floats(random, 3, 3), trips=trips, outputs=4
    )
    model = graph.check(*names, feeds=[{"x": floats(random, 9, 3)}])
    assert "Less" not in [node.op for node in model.nodes]


def test_making_a_stream_runs_nothing():
    """On zeros this loop would never end."""

    def until_positive(body, _, total):
        after = body.Add(total, body.ReduceSum("x", keepdims=0))
        return body.Less(after, 5.0), after

    graph, names = loop_over(until_positive, np.array(0, "f4"), trips=FAR)
    stream = graph.load(*names).stream(shapes={"x": [1, 3]})
    assert stream.step({"x": np.ones((1, 3), "f4")})[names[0]] == 6
    assert stream.run_frames({"x": np.ones((0, 1, 3), "f4")})[names[0]].shape == (0,)


def test_a_size_past_the_memory_limit_is_refused_by_a_plan_made_for_less():
    graph = Graph()
    x = graph.input(np.zeros((2, 1), "f4"), "x", [None, 1])
    y = graph.ReduceSum(graph.Tanh(graph.MatMul(x, graph.Transpose(x))))
    model = graph.load(y, memory_limit=1 << 20)
    assert model.run({"x": np.zeros((9, 1), "f4")})[y] == 0
    with pytest.raises(rondel.Error, match=r"MatMul.*\[600, 600\] is past the memory limit"):
        model.run({"x": np.zeros((600, 1), "f4")})


def test_reserve_checks_its_shapes():
    graph = Graph()
    x, other = (graph.input(np.zeros((1, 2), "f4"), name, [name, 2]) for name in ("x", "other"))
    stream = graph.load(graph.Add(x, other)).stream()
    for largest, message in [
        ({"x": [4, 2]}, '"other" is float32 .* needs a largest shape'),
        ({"x": [4, 3], "other": [4, 2]}, r'"x" is float32 \[4, 3\]'),
        ({"x": [4, 2], "other": [3, 2]}, "cannot be broadcast"),
        ({"x": [4000, 2], "other": [4000, 2]}, "more combinations"),
        ({"z": [4]}, 'no input "z"'),
    ]:
        with pytest.raises(rondel.Error, match=message):
            stream.reserve(largest)
    stream.reserve({"x": [50, 2], "other": [50, 2]})
    (y,) = stream.step({"x": np.ones((70, 2), "f4"), "other": np.ones((1, 2), "f4")}).values()
    np.testing.assert_array_equal(y, np.full((70, 2), 2))


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_only_weights_are_rounded_whatever_else_a_plan_finds_constant(precision):
    random, graph = np.random.default_rng(0), Graph()
    x = graph.input(floats(random, 1, 5, 64), "x", ["batch", 5, 64])
    shape = graph.Concat(graph.Shape(x, end=1), [1, 1], axis=0)
    queries = graph.Expand(floats(random, 1, 32, 64), shape)  # the same in every call of one row
    model = graph.load(graph.MatMul(queries, graph.Transpose(x, perm=[0, 2, 1])), precision=precision)
    frames = [{"x": floats(random, 1, 5, 64)} for _ in range(3)]
    results, calls = batched_calls([model.stream() for _ in frames], frames)
    assert calls == 1
    for result, frame in zip(results, frames, strict=True):
        assert_same_bits(result, model.run(frame))


def test_many_flags_need_few_plans():
    graph = Graph()
    y, flags = graph.input(np.float32([0]), "x"), graph.input(np.zeros(12, "i8"), "flags")
    for k in range(12):
        up, down = Graph(f"up{k}_"), Graph(f"down{k}_")
        y = graph.If(
            graph.Gather(graph.Equal(flags, np.int64(1)), np.int64(k)),
            then_branch=up.proto(up.Add(y, 2.0**k)),
            else_branch=down.proto(down.Identity(y)),
        )
    model = graph.load(y)
    for number in np.random.default_rng(0).integers(0, 2**12, 50):
        assert model.run({"x": [0], "flags": number >> np.arange(12) & 1})[y] == number


def test_a_stream_may_take_a_value_for_which_zero_is_wrong():
    graph = Graph()
    stream = graph.load(graph.Range(0.0, 1.0, graph.input(np.float32(1), "step"), outputs=["y"])).stream()
    assert stream.step({"step": 0.25})["y"].tolist() == [0, 0.25, 0.5, 0.75]


def test_what_no_iteration_changes_is_computed_once():
    weights = floats(np.random.default_rng(0), 3, 3)

    def add_projection(body, _, total):
        return body.Identity(True), body.Add(total, body.Tanh(body.MatMul("x", weights)))

    graph, names = loop_over(add_projection, np.zeros((1, 3), "f4"))
    x = np.float32([[1, -2, 3]])
    model = graph.check(*names, feeds=[{"x": x, "trips": np.array(trips)} for trips in (0, 1, 9)])
    ops = [node.op for node in model.nodes]
    assert ops.index("Tanh") < ops.index("Loop")
