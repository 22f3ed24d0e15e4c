"""Whole graphs: control flow, symbolic sizes, files as exporters write them, and bad ones."""

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import Graph, assert_agree, floats, frame_model, peer
from onnx import TensorProto, helper

import rondel

X = floats(np.random.default_rng(0), 6, 4)


def branch(prefix, make):
    graph = Graph(prefix)
    return graph.proto(make(graph))


@pytest.mark.parametrize(
    "other",
    [lambda g: g.Mul("x", 3.0), lambda g: g.Concat("x", "x", axis=0)],
    ids=["one shape", "two shapes"],
)
def test_a_branch_on_the_data(other):
    graph = Graph()
    x = graph.input(X, "x")
    y = graph.If(
        graph.Greater(graph.ReduceSum(x, keepdims=0), 0.0),
        then_branch=branch("a", lambda g: g.Tanh(g.Add("x", X))),
        else_branch=branch("b", other),
    )
    graph.check(graph.Neg(y), feeds=[{"x": sign * X} for sign in (1, -1, -2, 2)])


def test_a_branch_that_cannot_run_fails_only_when_taken():
    graph = Graph()
    x = graph.input(np.abs(X), "x")
    y = graph.If(
        graph.Greater(graph.ReduceSum(x, keepdims=0), 0.0),
        then_branch=branch("a", lambda g: g.Neg("x")),
        else_branch=branch("b", lambda g: g.Reshape("x", [5], name="odd")),
    )
    model = graph.load(y)
    np.testing.assert_array_equal(model.run(graph.feeds)[y], -np.abs(X))
    with pytest.raises(rondel.Error, match=r'If "v\d+": Reshape "odd": the numbers of elements are 24 and 5'):
        model.run({"x": -np.abs(X)})


@pytest.mark.parametrize("stacks", [False, True])
@pytest.mark.parametrize("stops", [False, True])
@pytest.mark.parametrize("grows", [False, True])
def test_loops(grows, stops, stacks):
    body = Graph("b")
    trip, going = body.input(np.int64(0)), body.input(True)
    total = body.input(X[0], shape=[None])
    row = body.Abs(body.Gather("x", trip))
    after = body.Concat(total, row, axis=0) if grows else body.Add(total, row)
    condition = body.Less(body.ReduceSum(after, keepdims=0), 5.0) if stops else body.Identity(going)
    graph = Graph()
    graph.input(X, "x")
    names = graph.Loop(
        graph.input(np.int64(4), "trips"),
        np.True_,
        np.zeros(4, "f4"),
        outputs=["last", "rows"][: 1 + stacks],
        body=body.proto(condition, after, *[row][:stacks]),
    )
    graph.check(
        *(names if stacks else [names]),
        feeds=[{"x": scale * X, "trips": np.array(trips)} for scale in (1, 0.1) for trips in (4, 1, 5)],
    )


def test_a_long_scan_is_planned_once():
    body, graph = Graph("b"), Graph()
    total = body.Add(body.input(X[0]), body.input(X[0]))
    x = graph.input(np.ones((4, 1_000_000), "f4"))
    names = graph.Scan(
        np.zeros(4, "f4"),
        x,
        outputs=2,
        body=body.proto(total, body.Identity(total)),
        num_scan_inputs=1,
        scan_input_axes=[1],
        scan_output_directions=[1],
    )
    last, sums = graph.load(*names, memory_limit=100 << 20).run(graph.feeds).values()
    assert (last[0], sums[0, 0], sums[-1, 0]) == (1e6, 1e6, 1)


def test_shapes_that_depend_on_the_data():
    graph = Graph()
    x = graph.input(X, "x")
    end = graph.Add(graph.ArgMax(graph.Gather(x, 0, axis=1)), [1])
    graph.check(graph.Slice(x, [0], end), feeds=[{"x": np.roll(X, shift, 0)} for shift in [*range(6)] * 2])


def test_symbolic_sizes_and_their_constraints():
    graph = Graph()
    x = graph.input(np.zeros((2, 3, 9), "f4"), "x", ["batch", 3, "width"])
    other = graph.input(np.zeros((2, 1), "f4"), "other", [None, 1])
    y = graph.Conv(x, np.ones((4, 3, 3), "f4"), strides=[2])
    flat = graph.Reshape(x, graph.Concat(graph.Slice(graph.Shape(x), [0], [1]), [-1], axis=0))
    model = graph.check(y, graph.Concat(flat, other, axis=1))
    assert [port.shape for port in model.inputs] == [("batch", 3, "width"), (None, 1)]
    assert [port.shape for port in model.outputs] == [
        ("batch", 4, "floor((width - 3) / 2) + 1"),
        ("batch", "3 * width + 1"),
    ]
    assert model.constraints == ["width - 3 >= 0", "batch == other[0]"]


def test_what_onnx_runtime_accepts():
    model, feeds = (
        frame_model(),
        {"x": floats(np.random.default_rng(1), 3, 16), "h": np.zeros((1, 3, 12), "f4"), "gain": np.array(2)},
    )
    expected = peer(model).run(None, feeds)
    nodes = list(model.graph.node)[::-1]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    model.opset_import.append(helper.make_opsetid("com.example", 1))
    model.graph.input.extend(
        helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in model.graph.initializer
    )
    for weight in model.graph.initializer:
        array = onnx.numpy_helper.to_array(weight)
        weight.CopyFrom(
            helper.make_tensor(weight.name, weight.data_type, array.shape, array.ravel().tolist())
        )
    assert_agree(rondel.load(model.SerializeToString()).run(feeds).values(), expected)


def test_functions_are_inlined():
    leaky = helper.make_node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    leaky.attribute[0].ref_attr_name = "slope"
    graph = Graph()
    y = graph.Leak(graph.Leak(graph.input(X), domain="own", slope=0.5), domain="own", slope=0.25)
    model = graph.model(y)
    model.opset_import.append(helper.make_opsetid("own", 1))
    model.functions.append(
        helper.make_function("own", "Leak", ["a"], ["b"], [leaky], model.opset_import[:1], ["slope"])
    )
    np.testing.assert_array_equal(
        rondel.load(model.SerializeToString()).run(graph.feeds)[y], np.where(X < 0, X / 8, X)
    )


def test_external_data_must_lie_beneath_the_model(tmp_path):
    graph = Graph()
    y = graph.Add(graph.input(X), X)
    folder = tmp_path / "model"
    folder.mkdir()
    onnx.save(
        graph.model(y), folder / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0
    )
    np.testing.assert_array_equal(rondel.load(folder / "m.onnx").run(graph.feeds)[y], 2 * X)
    with pytest.raises(rondel.Error, match="must be loaded from its path"):
        rondel.load((folder / "m.onnx").read_bytes())

    (tmp_path / "outside").write_bytes(X.tobytes())
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "short").write_bytes(b"1234")
    model = onnx.load(folder / "m.onnx", load_external_data=False)
    for location, message in [
        ("../outside", "beneath"),
        (str(tmp_path / "outside"), "beneath"),
        ("link", "beneath"),
        ("short", "cut short"),
        ("gone", "cannot be opened"),
    ]:
        model.graph.initializer[0].external_data[0].value = location
        (folder / "m.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(rondel.Error, match=message):
            rondel.load(folder / "m.onnx")


def test_all_unsupported_ops_are_listed_at_once():
    graph = Graph()
    x = graph.Det(graph.input(X, "x"))
    y = graph.If(
        np.True_,
        then_branch=branch("a", lambda g: g.Fused(x, domain="com.example")),
        else_branch=branch("b", lambda g: g.LRN(x)),
    )
    with pytest.raises(rondel.Error, match=r'does not support: "Det", "LRN", "com.example.Fused"$'):
        graph.load(y)


def nested(graph, depth):
    inner = branch("leaf", lambda g: g.Identity("x"))
    for level in range(depth):
        outer = Graph(f"n{level}_")
        inner = outer.proto(
            outer.If(np.True_, then_branch=inner, else_branch=branch(f"e{level}_", lambda g: g.Identity("x")))
        )
    graph.nodes.extend(inner.node)
    graph.weights.extend(inner.initializer)
    return inner.output[0].name


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda g: g.MatMul("x", X, name="head"),
            r'MatMul "head": the summed sizes are 4 and 6.*\[6, 4\], \[6, 4\]',
        ),
        (lambda g: g.Relu("x", slope=2), 'attribute "slope" is not one that Rondel knows'),
        (lambda g: g.Concat("x", axis=1.5), "axis is not an integer"),
        (lambda g: g.Relu("x", "x"), "it has 2 inputs, expected at most 1"),
        (lambda g: g.Relu("nowhere"), 'nothing makes "nowhere"'),
        (lambda g: g.Relu(g.Relu("b", outputs=["a"]), outputs=["b"]), "cycle"),
        (lambda g: g.Add("x", np.int64(1)), "input 1 is int64, expected float32"),
        (lambda g: g.Cast("x", to=TensorProto.STRING), "string"),
        (lambda g: nested(g, 20), "nested deeper than the limit of 16"),
    ],
)
def test_bad_graphs_fail_at_load(make, message):
    graph = Graph()
    graph.input(X, "x")
    with pytest.raises(rondel.Error, match=message):
        graph.load(make(graph))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda g: g.Gather("x", g.input([1, 6]), name="lookup"),
            'Gather "lookup": index 6 is out of range for an axis of size 6',
        ),
        (lambda g: g.ScatterND("x", g.input([[-7]]), X[:1]), "index -7 is out of range"),
        (lambda g: g.Div(g.input([1]), g.input([0])), "divided by zero"),
        (lambda g: g.Relu(g.Expand("x", [1 << 40, 1, 1])), "past the memory limit"),
        (lambda g: g.Range(np.int64(0), np.int64(1 << 60), np.int64(1)), "past the memory limit"),
        (lambda g: g.Dropout("x", 0.5, np.True_), "training mode"),
    ],
)
def test_bad_values_fail_in_the_run(make, message):
    graph = Graph()
    graph.input(X, "x")
    model = graph.load(make(graph))
    with pytest.raises(rondel.Error, match=message):
        model.run(graph.feeds)


def test_bad_inputs_are_named():
    model = rondel.load(frame_model().SerializeToString())
    good = {"x": np.zeros((2, 16), "f4"), "h": np.zeros((1, 2, 12), "f4"), "gain": 2}
    for feeds, message in [
        ({"x": good["x"], "gain": 2}, r'input "h" is missing, expected float32 \[1, batch, 12\]'),
        ({**good, "z": 1}, "there is no input 'z'"),
        (
            {**good, "x": np.zeros((2, 15), "f4")},
            r'input "x" is float32 \[2, 15\], expected float32 \[batch, 16\]',
        ),
        ({**good, "x": np.zeros((2, 16))}, 'input "x" is float64'),
        ({**good, "x": np.zeros((3, 16), "f4")}, "GRU.*initial_h"),
        ({**good, "gain": 2.5}, "input 'gain'"),
        ({**good, "gain": "two"}, "input 'gain'"),
        (good["x"], "expected a dict"),
    ]:
        with pytest.raises(rondel.Error, match=message):
            model.run(feeds)


def test_any_array_serves_as_an_input():
    graph = Graph()
    y = graph.Neg(graph.input(X, "x"))
    model = graph.load(y)
    unaligned = np.frombuffer(b"0" + X.tobytes(), "f4", offset=1).reshape(X.shape)
    for x in (np.asfortranarray(X), X.astype(">f4"), X.tolist(), unaligned, rondel.from_dlpack(X)):
        np.testing.assert_array_equal(model.run({"x": x})[y], -X)


def test_damaged_files_are_refused():
    data = frame_model().SerializeToString()
    for bad, message in [
        (b"", "it is empty"),
        (data[:500], "cut short"),
        (b"PK\3\4" + data, "zip archive"),
        (b"\x08\x07", "no graph"),
    ]:
        with pytest.raises(rondel.Error, match=message):
            rondel.load(bad)


def test_a_long_chain_needs_no_deep_recursion():
    graph = Graph()
    x = graph.input(X)
    for _ in range(20_000):
        x = graph.Add(x, 1.0)
    graph.nodes.reverse()
    np.testing.assert_allclose(graph.load(x).run(graph.feeds)[x], X + 20_000, rtol=1e-6)


def test_whole_models_stay_on_the_cpu():
    data = frame_model().SerializeToString()
    with pytest.raises(rondel.Error, match="cpu only"):
        rondel.load(data, device="cuda")
    with pytest.raises(rondel.Error, match="cpu only"):
        rondel.InferenceSession(data, providers=["CUDAExecutionProvider"])
    with pytest.raises(rondel.Error, match="one of: ieee"):
        rondel.load(data, precision="tf32")


@pytest.mark.parametrize(("counter", "condition"), [("", ""), ("[1]", ""), ("", "[1]"), ("[1]", "[1]")])
def test_a_loops_counter_and_condition_have_their_declared_ranks(counter, condition):
    text = f"""<ir_version: 8, opset_import: ["" : 17]> g (int64 n, bool{condition} go) => (counts, flags)
    {{
        counts, flags = Loop(n, go) <body = b (int64{counter} i, bool{condition} c)
            => (bool{condition} more, int64{counter} count, bool{condition} flag) {{
            more = Identity(c) count = Identity(i) flag = Identity(c) }}>
    }}"""
    model = onnx.parser.parse_model(text).SerializeToString()
    feeds = {"n": np.array(3), "go": np.array([True] if condition else True)}
    theirs = onnxruntime.InferenceSession(model).run(None, feeds)
    for ours, expected in zip(rondel.load(model).run(feeds).values(), theirs, strict=True):
        np.testing.assert_array_equal(ours, expected, strict=True)
