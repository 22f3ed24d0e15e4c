"""From PyTorch modules to models."""

import copy
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from helpers import ROOT
from torch import nn
from torch.distributions import Bernoulli, Beta, Categorical, Independent, Normal
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils import _pytree

import rondel
import rondel.torch as rt

sys.path.insert(0, str(ROOT / "examples"))
from chorales import Composer
from tagger import Tagger


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.core, self.actor, self.critic = (
            rt.GRU(6, 16, layer_norm=True),
            nn.Linear(16, 3),
            nn.Linear(16, 1),
        )

    def forward(self, observations, state, starts):
        features, state = self.core(observations.tanh(), state, resets=starts)
        return {"logits": self.actor(features), "value": self.critic(features).squeeze(-1), "state": state}


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv1d(6, 8, 3, padding=1), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.MaxPool1d(2)
        )
        self.gru, self.attention = (
            nn.GRU(8, 8, batch_first=True, bidirectional=True),
            nn.MultiheadAttention(16, 2, batch_first=True),
        )
        self.score, self.head = nn.Linear(16, 1), nn.Linear(16, 4)

    def forward(self, x):
        y = self.gru(self.front(x.transpose(1, 2)).permute(0, 2, 1))[0]
        y = y + self.attention(y, y, y)[0]
        return self.head((self.score(y).softmax(1) * y).sum(1)).log_softmax(-1)


class Function(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x, *rest):
        return self.function(x, *rest, *self.layers)


def ragged(x, lengths, lstm):
    y, (h, _) = lstm(pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False))
    return (
        pad_packed_sequence(y, True, -1.0)[0].mean(1),
        pad_packed_sequence(y, total_length=x.shape[1])[0],
        h[-1],
    )


def sorted_by_hand(x, lengths, gru):
    lengths, order = lengths.sort(0, descending=True)
    y = pad_packed_sequence(gru(pack_padded_sequence(x[order], lengths.tolist(), True))[0], True)[0][
        order.argsort()
    ]
    y[y < 0] = -2
    return (
        functional.max_pool1d(x, x.size(2)),
        functional.max_pool1d(x.mT, x.size(1)),
        functional.adaptive_max_pool1d(y.mT, 1),
    )


def lengths_of(batch, steps):
    return torch.randint(1, steps, (batch,))


# A module, and its arguments for a batch and steps.
MODULES = {
    "tagger": (lambda: Tagger(20, 5), lambda b, t: (torch.randint(20, (b, t)), lengths_of(b, t))),
    "chorales": (lambda: Composer("LSTM"), lambda b, t: (torch.rand(t, 88).round(),)),
    "projected": (
        lambda: nn.LSTM(6, 12, 2, proj_size=5, dropout=0.5),
        lambda b, t: (torch.randn(t, b, 6), (torch.randn(2, b, 5), torch.randn(2, b, 12))),
    ),
    "policy": (Policy, lambda b, t: (torch.randn(t, b, 6), torch.randn(1, b, 16), torch.rand(t, b) < 0.3)),
    "classifier": (Classifier, lambda b, t: (torch.randn(b, t, 6),)),
    "swapped": (lambda: rt.freeze(Classifier()), lambda b, t: (torch.randn(b, t, 6),)),
    "ragged": (
        lambda: Function(ragged, nn.LSTM(6, 4, bidirectional=True)),
        lambda b, t: (torch.randn(b, t, 6), lengths_of(b, t)),
    ),
    "sorted": (
        lambda: Function(sorted_by_hand, nn.GRU(6, 4)),
        lambda b, t: (torch.randn(b, t, 6), lengths_of(b, t)),
    ),
    "cells": (
        lambda: Function(lambda x, a, b: b(a(x[:, 0])[0], x[:, -1]), nn.LSTMCell(6, 4), nn.GRUCell(4, 6)),
        lambda b, t: (torch.randn(b, t, 6),),
    ),
    "c at each step": (
        lambda: Function(lambda x, n, lstm: lstm(x, lengths=n, return_c_sequence=True), rt.LSTM(6, 4)),
        lambda b, t: (torch.randn(t, b, 6), lengths_of(b, t)),
    ),
}


def assert_as_module(model, module, arguments):
    with torch.no_grad():
        expected = _pytree.tree_leaves(module.eval()(*arguments))
    feeds = dict(zip((port.name for port in model.inputs), _pytree.tree_leaves(arguments), strict=True))
    for ours, theirs in zip(model.run(feeds).values(), expected, strict=True):
        assert ours.dtype == theirs.numpy().dtype
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", MODULES)
def test_at_sizes_that_were_not_traced(name, tmp_path):
    module, arguments = MODULES[name][0](), MODULES[name][1]
    was_training = module.training
    rt.export(module, arguments(1 if name in ("policy", "classifier", "tagger") else 3, 8)).save(
        tmp_path / "m.rondel"
    )
    assert module.training == was_training
    for batch, steps in [(1, 2), (5, 21), (2, 8)]:
        assert_as_module(rondel.load(tmp_path / "m.rondel"), module, arguments(batch, steps))
    assert_through_c(tmp_path / "m.rondel", module, arguments(4, 13), tmp_path)


def assert_through_c(path, module, arguments, folder):
    """The C++ tests' program takes the tensors of a file through rondel_model_run."""
    program = ROOT / "build/test/tests/run_through_c"
    model = rondel.load(path)
    feeds = dict(zip((port.name for port in model.inputs), _pytree.tree_leaves(arguments), strict=True))
    rondel.save_safetensors(folder / "inputs", feeds)
    values = np.frombuffer(subprocess.check_output([program, path, folder / "inputs"]), "f4")
    with torch.no_grad():
        np.testing.assert_allclose(
            values,
            torch.cat([each.flatten() for each in _pytree.tree_leaves(module(*arguments))]),
            rtol=1e-5,
            atol=1e-5,
        )


def overwritten(x):
    y = torch.zeros_like(x)
    y[:, 1:] = x[:, :-1]
    y[:, :, 0] = 2
    y[..., x[0, 0].argmax()] = x[..., 1]
    y[0, x[0, :, 0].argmin(), 2:] = 7
    return y.mul_(3)


FUNCTIONS = {
    "activations": lambda x: [
        f(x)
        for f in (
            functional.gelu,
            functional.silu,
            functional.elu,
            functional.selu,
            functional.softplus,
            functional.hardswish,
            functional.hardsigmoid,
            functional.relu6,
            functional.leaky_relu,
            functional.mish,
            functional.glu,
            functional.logsigmoid,
            torch.erf,
            torch.sign,
        )
    ],
    "arithmetic": lambda x: [
        1 - x / 2,
        x**2,
        (x.abs() + 1).rsqrt(),
        x.abs().log1p(),
        x.clamp(min=0.1),
        torch.add(x, x, alpha=2),
        x.floor().long() // 2,
        x % 0.7,
        *(x.exp2(), (3 * x).trunc(), x.angle(), x.hypot(x.flip(2)), x.atan2(x.flip(2)), x.sinh()),
        x / x.shape[1] ** 0.5,
        (x > 0) & ~(x >= 1),
    ],
    "shapes": lambda x: [
        x.flatten(0, 1),
        x.reshape(x.shape[0], -1, 2),
        x[:, None].expand(-1, 2, -1, -1),
        x.repeat(1, 2, 1),
        x.flip(1),
        *x.unflatten(-1, (2, 3)).flatten(2).chunk(2, -1),
        torch.stack([x, x], 1),
        x[:, ::2],
        x[:, : x.shape[1] // 2],
        x.roll(1, 2),
    ],
    "indices": lambda x: [
        x[torch.arange(x.shape[0]), x[..., 0].argmax(1)],
        x[..., [2, -1]],
        x.gather(2, x.argmin(2, True)),
        x.masked_fill(x < 0, 0),
        overwritten(x),
        functional.one_hot(x.argmax(2), 6),
    ],
    "running": lambda x: [
        x.cumsum(1),
        x.cumprod(-1),
        (x * 100).logcumsumexp(1),
        x.masked_fill(x < 0.5, -torch.inf).logcumsumexp(1),
        *x.round().cummax(1),
        *x.cummin(0),
    ],
    "puts": lambda x: [
        x.index_put((torch.arange(x.shape[0]), x[..., 0].argmax(1)), x[:, 0]),
        x.index_add(2, torch.tensor([1, 1, 4]), x[..., :3]),
    ],
    "distributions": lambda x: [
        Categorical(logits=x).mode,
        Categorical(probs=x.softmax(-1), validate_args=True).entropy(),
        Categorical(logits=x).log_prob(x.argmin(-1)),
        Independent(Normal(x, x.exp()), 1).log_prob(x / 2),
        Normal(x, 0.5).mean,
        Bernoulli(logits=x).mode,
        Beta(x.exp(), 2).mean,
    ],
    "pads": lambda x: [
        functional.pad(x, (1, 2, 0, 1), value=3),
        functional.pad(x, (2, 1), "reflect"),
        functional.pad(x, (2, 1), "replicate"),
    ],
    "reductions": lambda x: [
        x.sum(),
        x.mean((0, 1)),
        *x.max(1),
        x.amin(2),
        x.std(1),
        x.norm(dim=2),
        *x.topk(2),
        x.logsumexp(1),
        functional.normalize(x, dim=2),
        (x > 1).any(1),
    ],
    "products": lambda x: [
        x @ x.mT,
        torch.einsum("bti,bsi->bts", x, x),
        functional.scaled_dot_product_attention(x, x, x, is_causal=True),
    ],
    "pools": lambda x: [
        functional.avg_pool1d(x.mT, 2),
        functional.adaptive_avg_pool1d(x.mT, 1),
        functional.adaptive_avg_pool2d(x[:, None], (None, 2)),
        functional.max_pool2d(x[:, None], 3, 2, 1),
        functional.interpolate(x[:, None], scale_factor=2),
        functional.interpolate(x[:, None], scale_factor=2, mode="bilinear"),
        functional.interpolate(x.mT, scale_factor=2),
    ],
}
LAYERS = [
    nn.ConvTranspose1d(6, 4, 3, 2, 1, 1, groups=2),
    nn.Conv1d(6, 6, 3, padding="same", dilation=2),
    nn.GroupNorm(2, 6),
    nn.InstanceNorm1d(6, affine=True),
    nn.PReLU(6),
    nn.utils.parametrizations.weight_norm(nn.Conv1d(6, 2, 1)),
]


@pytest.mark.parametrize("name", [*FUNCTIONS, "layers"])
def test_ops(name):
    module = (
        Function(FUNCTIONS[name])
        if name in FUNCTIONS
        else Function(lambda x, *layers: [each(x.mT) for each in layers], *LAYERS)
    )
    assert_as_module(rt.export(module, (torch.randn(2, 8, 6),)), module, (torch.randn(3, 11, 6),))


def test_names_scopes_and_sizes():
    model = rt.export(Policy(), MODULES["policy"][1](2, 5))
    assert [(port.name, port.shape) for port in model.inputs] == [
        ("observations", ("steps", "batch", 6)),
        ("state", (1, "batch", 16)),
        ("starts", ("steps", "batch")),
    ]
    assert [(port.name, port.shape) for port in model.outputs[:2]] == [
        ("logits", ("steps", "batch", 3)),
        ("value", ("steps", "batch")),
    ]
    assert {node.scope for node in rt.export(Classifier(), (torch.randn(2, 8, 6),)).nodes} >= {
        "front/0",
        "gru",
        "head",
    }
    model = rt.export(nn.LSTM(6, 12, 2, proj_size=5), MODULES["projected"][1](2, 5))
    assert [port.name for port in model.inputs + model.outputs] == [
        "input",
        "hx_0",
        "hx_1",
        "output_0",
        "output_1_0",
        "output_1_1",
    ]


def test_tied_weights_stay_tied(tmp_path):
    module = nn.Sequential(nn.Embedding(500, 64), nn.Linear(64, 500, bias=False))
    module[1].weight = module[0].weight
    rt.export(module, (torch.randint(500, (2, 3)),)).save(tmp_path / "m.rondel")
    assert (tmp_path / "m.rondel").stat().st_size < 1.05 * 500 * 64 * 4


def test_all_that_cannot_be_carried_is_reported_at_once():
    module = nn.Sequential(
        Function(lambda x: x.lgamma()), nn.Linear(6, 6), nn.Sequential(Function(torch.digamma))
    )
    with pytest.raises(
        rondel.Error, match=r"\n  0: aten.lgamma.default: it has no op in a graph\n  2.0: aten.digamma"
    ):
        rt.export(module, (torch.randn(2, 8, 6),))
    with pytest.raises(rondel.Error, match="cannot follow"):
        rt.export(Function(lambda x: x if x.sum() > 0 else -x), (torch.randn(2, 8, 6),))
    assert nn.GRU(2, 2)(pack_padded_sequence(torch.ones(3, 1, 2), [2]))[0].data.shape == (2, 2)


def test_a_difference_fails_loudly(monkeypatch):
    with pytest.raises(rondel.Error, match="not a tensor"):
        rt.export(Function(lambda x, n, gru: gru(x, lengths=n), rt.GRU(6, 2)), (torch.randn(3, 2, 6), [1, 2]))
    with pytest.raises(rondel.Error, match="from call to call"):
        rt.export(Function(torch.rand_like), (torch.ones(2),))
    # As an exporter would that wrote another variant of the cell.
    monkeypatch.setattr(rt._exporter.recurrent, "split_state", lambda spec, hx: (-hx, None))
    with pytest.raises(rondel.Error, match="differs"):
        rt.export(nn.GRU(6, 4), (torch.randn(3, 2, 6), torch.randn(1, 2, 4)))


def test_a_loop_in_python_fixes_the_steps_and_warns():
    with pytest.warns(UserWarning, match="fixes sizes of x"):
        rt.export(
            Function(lambda x, cell: torch.stack([cell(step) for step in x]), nn.RNNCell(6, 2)),
            (torch.randn(3, 2, 6),),
        )


def test_a_frozen_layer_keeps_its_precision():
    module = Function(lambda x, a, b: b(a(x)[0])[0], rt.freeze(nn.GRU(64, 64), "int8"), nn.GRU(64, 64))
    x = torch.randn(5, 2, 64)
    model = rt.export(rt.freeze(module), (x,))
    np.testing.assert_array_equal(model.run({"x": x})["output"], module(x))
    assert (model.run({"x": x}, "ieee")["output"] != module(x).numpy()).any()


def test_every_axis_that_a_loop_fixes_is_named_unless_it_is_meant():
    module = Function(lambda x, ids, table: x + sum(table(step) for step in ids), nn.Embedding(9, 6))
    example = torch.randn(3, 6), torch.randint(9, (5, 3))
    with pytest.warns(UserWarning, match=r"fixes sizes of rest_0 at 5 along axis 0\."):
        rt.export(module, example)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the module's code")
        assert rt.export(module, example, fixed_axes={"rest_0": 0}).inputs[1].shape[0] == 5


def test_a_fixed_axis_selects_the_path_for_one_step():
    module = Function(lambda x, gru: gru(x[0])[0] if x.shape[0] == 1 else x, nn.GRU(6, 2))
    model = rt.export(module, torch.randn(1, 4, 6), fixed_axes={"x": [0]})
    assert model.inputs[0].shape[0] == 1
    assert_as_module(model, module, (torch.randn(1, 9, 6),))
    for axes, message in [({"y": 0}, "names 'y'"), ({"x": 3}, "axis 3 for x")]:
        with pytest.raises(rondel.Error, match=message):
            rt.export(module, torch.randn(1, 4, 6), fixed_axes=axes)


def test_packing_functions_are_found_under_any_name():
    def forward(x, lengths, gru, pack=pack_padded_sequence, others=(pad_packed_sequence,)):
        return others[0](gru(pack(x, lengths, enforce_sorted=False))[0])[0]

    module = Function(forward, nn.GRU(6, 2))
    model = rt.export(module, (torch.randn(5, 3, 6), torch.tensor([5, 2, 4])))
    assert_as_module(model, module, (torch.randn(9, 2, 6), torch.tensor([3, 8])))


@pytest.mark.parametrize(("dtype", "precision"), [(torch.float16, "fp16"), (torch.bfloat16, "bf16")])
def test_a_half_precision_module_keeps_its_weights_and_computes_in_float32(dtype, precision):
    module = Function(lambda x, gru, head: head(gru(x)[0]).float().tanh(), nn.GRU(64, 64), nn.Linear(64, 8))
    x = torch.randn(5, 2, 64).to(dtype)
    model = rt.export(module.to(dtype), x)
    assert (model.precision, model.inputs[0].dtype) == (precision, "float32")
    np.testing.assert_allclose(model.run({"x": x})["output"], module.float()(x.float()).detach(), atol=1e-5)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_has_the_same_weights_settings_and_metadata(duplicate):
    model, feeds = rt.export(nn.GRUCell(64, 64), (torch.randn(2, 64),) * 2), {"input": torch.randn(2, 64)}
    model.precision, model.streaming = "int8", rondel.Streaming({"hx": "output"}, initial={"hx": 1.0})
    model.metadata["stack_trace"] = model.nodes[-1].metadata["note"] = "kept"
    other = duplicate(model)
    assert (other.metadata, other.nodes, other.precision) == (model.metadata, model.nodes, "int8")
    for precision in "ieee", None:
        ours, theirs = (each.stream(precision=precision) for each in (other, model))
        ours.step(feeds), theirs.step(feeds)
        np.testing.assert_equal(ours.get_state(), theirs.get_state())


def test_an_exported_model_uses_no_more_threads_than_pytorch():
    program = """
import os, torch, rondel.torch as rt
torch.set_num_threads(1)
model, x = rt.export(torch.nn.Linear(512, 512), torch.ones(2, 512)), torch.ones(2000, 512).numpy()
for threads in 1, 2:
    torch.set_num_threads(threads)
    before = len(os.listdir("/proc/self/task"))
    model.run({"input": x})
    print(len(os.listdir("/proc/self/task")) - before)
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"0", b"1"]
