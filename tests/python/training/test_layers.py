"""Rondel's own layers, against PyTorch."""

import numpy as np
import pytest
import torch
from graphs import floats
from torch import nn

import rondel
import rondel.torch as rt
from rondel import layers
from rondel.graph import op

RANDOM = np.random.default_rng(0)
X, LENGTHS, RESETS = floats(RANDOM, 4, 7, 5), np.array([3, 7, 0, 5]), RANDOM.random((4, 7)) < 0.3
LIVE = np.arange(7) < LENGTHS[:, None]


def assert_as_torch(layer, module, call, **inputs):
    """The layer's last part has the module's parameters."""
    layer.initialize(X)
    module.double().load_state_dict({name: torch.tensor(value) for name, value in layer.parameters.items()})
    x = torch.tensor(X, dtype=torch.float64, requires_grad=True)
    expected = call(x)
    dy = floats(RANDOM, *expected.shape)
    expected.backward(torch.tensor(dy))
    y, backprop = layer(np.where(LIVE[..., None], X, np.nan) if "lengths" in inputs else X, **inputs)
    dx, gradients = backprop(dy)
    pairs = [
        (y, expected),
        (dx, x.grad),
        *((gradients[name], value.grad) for name, value in module.named_parameters()),
    ]
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-4, atol=1e-4)
    np.testing.assert_array_equal(layer.predict(X, **inputs), y)
    np.testing.assert_array_equal(
        layer.to_model(**dict.fromkeys(inputs, True)).run({"x": X, **inputs})["y"], y
    )


@pytest.mark.parametrize(
    "inputs", [{}, {"lengths": LENGTHS}, {"resets": RESETS}, {"lengths": LENGTHS, "resets": RESETS}], ids=str
)
@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("LSTM", {"proj_size": 3, "bidirectional": True}),
        ("LSTM", {"layer_norm": True}),
        ("GRU", {"bidirectional": True, "bias": False}),
        ("RNN", {}),
    ],
)
def test_recurrent(cell, options, inputs):
    module = getattr(rt, cell)(5, 6, 2, batch_first=True, **options)
    extra = {name: torch.tensor(value) for name, value in inputs.items()}
    assert_as_torch(
        getattr(layers, cell.lower())(6, 2, **options), module, lambda x: module(x, **extra)[0], **inputs
    )


def test_the_cell_state_at_each_step():
    module = rt.LSTM(5, 6, batch_first=True)
    assert_as_torch(
        layers.lstm(6, c_sequence=True),
        module,
        lambda x: torch.cat(module(x, return_c_sequence=True)[::2], -1),
    )


def test_the_other_layers():
    linear, norm, conv = nn.Linear(5, 3), nn.LayerNorm(5), nn.Conv1d(5, 3, 3, dilation=2, padding=2)
    assert_as_torch(layers.linear(3), linear, linear)
    assert_as_torch(layers.layer_norm(), norm, norm)
    assert_as_torch(layers.conv1d(3, 3, dilation=2), conv, lambda x: conv(x.mT).mT)
    causal = nn.Conv1d(5, 3, 4, padding=3)
    assert_as_torch(layers.conv1d(3, 4, causal=True), causal, lambda x: causal(x.mT).mT[:, :7])
    live, counts = torch.tensor(LIVE)[..., None], torch.tensor(LENGTHS)
    assert_as_torch(layers.last_step(), nn.Identity(), lambda x: x[:, -1])
    assert_as_torch(layers.mean_pool(), nn.Identity(), lambda x: x.mean(1))
    assert_as_torch(
        layers.last_step(), nn.Identity(), lambda x: (x * live)[range(4), counts - 1], lengths=LENGTHS
    )
    assert_as_torch(
        layers.mean_pool(),
        nn.Identity(),
        lambda x: (x * live).sum(1) / counts.clamp(1)[:, None],
        lengths=LENGTHS,
    )


def test_combinators_and_a_layer_that_is_used_twice():
    shared, linear = layers.linear(5), nn.Linear(5, 5)
    net = layers.chain(
        shared,
        layers.residual(layers.chain(layers.activation("Tanh"), shared)),
        layers.concatenate(layers.activation("Relu"), shared),
    )

    def call(x):
        x = linear(x)
        x = x + linear(x.tanh())
        return torch.cat([x.relu(), linear(x)], -1)

    assert_as_torch(net, nn.ModuleDict({"linear": linear}), call)


def test_a_layer_of_ones_own():
    def gated(context, x):
        return x * op(
            "Sigmoid", x * context.parameter("weight", lambda generator: generator.normal(x.shape[-1:]))
        )

    module = nn.PReLU(5)
    assert_as_torch(layers.Layer("gated", gated), module, lambda x: x * (x * module.weight).sigmoid())


def test_sizes_are_inferred_and_the_seed_decides_the_parameters():
    def made(seed):
        net = layers.chain(
            layers.embedding(4),
            layers.residual(layers.linear()),
            layers.gru(3),
            layers.gru(2),
            layers.linear(),
        )
        return net.initialize([[0, 8]], [[6, 1]], seed).parameters

    shapes = {
        name: value.shape for name, value in made(0).items() if "bias" not in name and "_hh" not in name
    }
    assert shapes == {
        "embedding.weight": (9, 4),
        "residual.linear.weight": (4, 4),
        "gru.weight_ih_l0": (9, 4),
        "gru_1.weight_ih_l0": (6, 3),
        "linear.weight": (7, 2),
    }
    for name, value in made(0).items():
        np.testing.assert_array_equal(value, made(0)[name])
        assert (value != made(1)[name]).all()


def test_dropout_draws_afresh_and_its_gradient_has_the_same_mask():
    layer = layers.dropout(0.5).initialize(X)
    (first, backprop), (second, _) = layer(X), layer(X)
    assert set(np.unique(first / X)) == {0, 2}
    assert (first != second).any()
    np.testing.assert_array_equal(backprop(X).x, first)
    np.testing.assert_array_equal(layer.predict(X), X)


def test_noise_is_the_generators():
    graph, generator = rondel.graph.GraphBuilder(), rondel.random.Generator(7, 8)
    x = graph.input("x", X.shape)
    uniform, random = graph.add("rondel.Uniform", [x, np.uint64([7, 8])], 2)
    normal, random = graph.add("rondel.Normal", [x, random], 2)
    (dx,) = graph.gradients([normal + uniform + x], [x], [x])
    results = graph.model({"x": x}, {"uniform": uniform, "normal": normal, "random": random, "dx": dx}).run(
        {"x": X}
    )
    np.testing.assert_array_equal(results["uniform"], generator.uniform(X.shape))
    np.testing.assert_array_equal(results["normal"], generator.normal(X.shape))
    np.testing.assert_array_equal(results["dx"], X)
    assert results["random"].tolist() == [7, generator.offset]


def test_recurrent_dropout_has_the_gradient_of_its_masks():
    def run(x):
        layer = layers.gru(6, 2, dropout=0.3, recurrent_dropout=0.3, bidirectional=True).initialize(X)
        return layer(x, lengths=LENGTHS)

    (y, backprop), step = run(X), floats(RANDOM, *X.shape, scale=1e-2)
    assert not np.allclose(y, layers.gru(6, 2, bidirectional=True).initialize(X).predict(X, lengths=LENGTHS))
    change = (run(X + step)[0] - run(X - step)[0]).sum() / 2
    assert change == pytest.approx((backprop(np.ones_like(y)).x * step).sum(), rel=1e-2)


def test_a_model_with_state_streams_to_the_same_bits():
    net = layers.chain(layers.conv1d(4, 3, causal=True), layers.lstm(6, 2), layers.linear(2)).initialize(X)
    stream = net.to_model(state=True).stream()
    pieces = [stream.step({"x": piece})["y"] for piece in np.split(X, [1, 4], axis=1)]
    np.testing.assert_allclose(np.concatenate(pieces, 1), net.predict(X), atol=1e-6)
    with pytest.raises(rondel.Error, match="needs its sequence whole"):
        layers.gru(4, bidirectional=True).initialize(X).to_model(state=True)


def test_empty_batches():
    net = layers.chain(layers.gru(3), layers.linear(2)).initialize(X)
    for x, inputs in [(X[:0], {}), (X[:, :0], {}), (X, {"lengths": [0] * 4})]:
        y, backprop = net(x, **inputs)
        assert y.shape == (*x.shape[:2], 2)
        assert not backprop(np.ones_like(y)).parameters["gru.weight_hh_l0"].any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layers.linear().initialize(X), '"linear" cannot infer its output size'),
        (lambda: layers.linear(2).predict(X), "not initialised"),
        (lambda: layers.gru(2).initialize(X[0]), r"expected float32 \[batch, steps, features\]"),
        (lambda: layers.gru(2).initialize(X).predict(X[..., :4]), r"expected float32 \[batch, steps, 5\]"),
        (lambda: layers.gru(2).initialize(X).predict(X, lengths=[1, 8, 1, 1]), r"lengths\[1\] is 8"),
        (
            lambda: layers.embedding(2).initialize([[3]]).predict([[4]]),
            '"embedding": index 4 is out of range',
        ),
        (lambda: layers.linear(2).initialize(X)(X)[1](X), r"dy is \[4, 7, 5\], expected \[4, 7, 2\]"),
        (lambda: layers.dropout(1.5), "p is 1.5"),
        (lambda: layers.chain([layers.linear(2)]), "a list is given"),
        (lambda: layers.Layer("mine", lambda context, x: None).initialize(X), "returns a NoneType"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(rondel.Error, match=message):
        call()


def test_an_embedding_refuses_a_negative_id_but_not_in_padding():
    net, ids = layers.embedding(4).initialize(np.array([[0, 1, 2, 3]])), np.array([[2, -1]])
    with pytest.raises(rondel.Error, match="index -1 is out of range"):
        net.predict(ids)
    np.testing.assert_array_equal(net.predict(ids, lengths=[1])[0, 0], net.parameters["weight"][2])
