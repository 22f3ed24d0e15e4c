"""Scans in the graph builder and in layers, and the gradients of ONNX's recurrent ops, against PyTorch."""

import numpy as np
import pytest
import torch
from graphs import assert_agree, floats

import rondel
from rondel import layers, train
from rondel.graph import GraphBuilder, op


def test_nested_loops_have_gradients():
    random, graph = np.random.default_rng(0), GraphBuilder()
    given = {
        "x": floats(random, 4, 3, 50),
        "h": floats(random, 3, 50),
        "w": floats(random, 50, 50, scale=0.2),
    }
    x, h, w = (graph.input(name, value.shape) for name, value in given.items())

    def step(state, frames):
        def substep(inner, counter):
            return [
                op(
                    "Tanh",
                    op("Einsum", inner[0], w, equation="bi,oi->bo")
                    + frames[0] * op("Cast", counter[0], to="float32"),
                )
            ]

        return graph.loop(state, graph.constant(3), substep) * 2

    y = graph.scan([h], [x], step, reverse=True)[1]
    results = [y, *graph.gradients([y], [y], [x, h, w])]
    model = graph.model({"x": x, "h": h, "w": w}, {str(k): each for k, each in enumerate(results)})

    leaves = xs, state, weights = [
        torch.from_numpy(value).double().requires_grad_() for value in given.values()
    ]
    ys = []
    for frame in xs.flip(0):
        for k in range(3):
            state = (state @ weights.T + frame * k).tanh()
        ys.insert(0, state)
    exact = [ys := torch.stack(ys), *torch.autograd.grad(ys, leaves, ys.detach())]
    assert_agree(model.run(given).values(), [each.detach().float().numpy() for each in exact])


def test_a_state_that_changes_shape_is_refused():
    graph = GraphBuilder()
    with pytest.raises(rondel.Error, match=r"state 0 is float32 \[2\], and the step makes it float32 \[4\]"):
        graph.scan(
            [graph.input("h", [2])],
            [graph.input("x", ["steps", 2])],
            lambda h, x: [op("Concat", *h, *x, axis=0)],
        )


@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_onnx_recurrent_ops_have_pytorchs_gradients(kind, layout):
    layer, graph = (
        getattr(torch.nn, kind)(3, 4, bidirectional=True, batch_first=bool(layout)).double(),
        GraphBuilder(),
    )
    order = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 3, 1, 2]}[kind]

    def in_onnx_order(values):
        """W, R and B from the layer's parameters, or from their gradients."""
        blocks = [torch.cat([each.chunk(len(order))[k] for k in order]) for each in values]
        return [
            torch.stack(blocks[0::4]),
            torch.stack(blocks[1::4]),
            torch.cat(blocks[2:4] + blocks[6:]).view(2, -1),
        ]

    x = torch.randn(5, 6, 3, dtype=torch.float64, requires_grad=True)
    y, last = layer(x)
    loss = (y**2).sum() / 2 + ((last[0] if kind == "LSTM" else last) ** 2).sum() / 2
    dx, *exact = torch.autograd.grad(loss, [x, *layer.parameters()])
    feeds = dict(
        zip(
            "xwrb",
            (each.detach().float().numpy() for each in (x, *in_onnx_order(layer.parameters()))),
            strict=True,
        )
    )
    inputs = {name: graph.input(name, value.shape) for name, value in feeds.items()}
    extra = {"linear_before_reset": 1} if kind == "GRU" else {}
    outputs = graph.add(kind, list(inputs.values()), 2, direction="bidirectional", layout=layout, **extra)
    gradients = graph.gradients(outputs, outputs, list(inputs.values()))
    ours = graph.model(inputs, {f"d{name}": each for name, each in zip(inputs, gradients, strict=True)}).run(
        feeds
    )
    assert_agree(ours.values(), [each.float().numpy() for each in (dx, *in_onnx_order(exact))])


def elman(size, drop=0.0, **options):
    mix, dropout = layers.linear(size), layers.dropout(drop)

    def step(context, state, frame):
        h = op("Tanh", context.call(mix, op("Concat", context.call(dropout, frame), state[0], axis=1)))
        return [h], h

    return layers.scan(step, [size], **options)


def test_a_scanned_layer_is_the_built_in_one_with_lengths_resets_and_state():
    random = np.random.default_rng(0)
    x, dy = floats(random, 4, 7, 3), floats(random, 4, 7, 5)
    ours, theirs = elman(5).initialize(x), layers.rnn(5).initialize(x)
    weights = theirs.parameters
    ours.parameters["linear.weight"][:] = np.hstack([weights["weight_ih_l0"], weights["weight_hh_l0"]])
    ours.parameters["linear.bias"][:] = weights["bias_ih_l0"] + weights["bias_hh_l0"]
    options = {"lengths": [7, 0, 3, 5], "resets": random.random((4, 7)) < 0.3}
    (a, back_a), (b, back_b) = (layer(x, **options) for layer in (ours, theirs))
    (dx_a, da), (dx_b, db) = back_a(dy), back_b(dy)
    assert_agree(
        [a, dx_a, da["linear.weight"][:, 3:], da["linear.bias"]],
        [b, dx_b, db["weight_hh_l0"], db["bias_hh_l0"]],
    )

    stream = ours.to_model(state=True).stream()
    np.testing.assert_array_equal(
        np.hstack([stream.step({"x": x[:, t, None]})["y"] for t in range(7)]), ours.predict(x)
    )


def test_a_scanned_layer_with_dropout_learns():
    x = floats(np.random.default_rng(0), 64, 10, 1)
    y = np.roll(x, -1, 1) * (np.arange(10) < 9)[:, None].astype("f4")
    net = layers.chain(elman(16, 0.05, reverse=True), layers.linear()).initialize(x, y)
    trainer = train.Trainer(net, train.squared_error, train.AdamW(0.02))
    losses = [trainer.step(x, y) for _ in range(100)]
    assert losses[-1] < losses[0] / 5
    assert not np.array_equal(net(x)[0], net(x)[0])


def test_a_loop_that_stops_itself_and_a_branch_within_it():
    graph = GraphBuilder()
    x, limit = graph.input("x", []), graph.constant(100.0)

    def step(state):
        (y,) = graph.branch(op("Less", state[0], 10.0), lambda: [state[0] * 3], lambda: [state[0] + 40])
        return op("Less", y, limit), y

    with pytest.raises(rondel.Error, match="must return a condition and the 1 next states"):
        graph.loop_while(op("Less", x, limit), [x], lambda state: [state[0] + 1])
    model = graph.model({"x": x}, {"y": graph.loop_while(op("Less", x, limit), [x], step)[0]})
    assert [model.run({"x": start})["y"] for start in (2, 500)] == [138, 500]
