"""TorchScript modules are exported from their files, scripted or traced."""

import numpy as np
import pytest
import torch
from test_export import Classifier, Function, assert_as_module, ragged
from test_export_state import assert_streams_as
from torch import nn

import rondel
import rondel.torch as rt

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


def through_a_file(script, folder):
    script.save(folder / "m.pt")
    return torch.jit.load(folder / "m.pt")


class Walker(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory, self.actor = nn.LSTM(3, 8), nn.Sequential(nn.Dropout(), nn.Linear(8, 2), nn.ELU())
        self.register_buffer("h", torch.randn(1, 1, 8))
        self.c, self.steps = torch.zeros(1, 1, 8), 0

    def forward(self, x):
        y, (h, self.c) = self.memory(x.unsqueeze(0), (self.h, self.c))
        self.h[:] = h
        self.steps += 1
        return self.actor(y.squeeze(0)) / self.steps


def test_a_scripted_policy_streams_and_keeps_its_layers(tmp_path):
    script = through_a_file(torch.jit.script(Walker()), tmp_path)
    model = rt.export(script, torch.zeros(1, 3))
    assert script.training
    assert [node.scope for node in model.nodes if node.op == "rondel.Recurrent"] == ["memory"]
    assert "actor/1" in {node.scope for node in model.nodes}
    assert_streams_as(model.stream(), script.eval(), torch.randn(6, 1, 3))
    assert [(row.name, row.kind) for row in rt.explain(script)] == [("memory", "LSTM")]


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.GRU(6, 6, 2, batch_first=True), nn.RNN(6, 6, batch_first=True)])
        self.cell, self.norm = nn.LSTMCell(6, 4), nn.LayerNorm(6)

    def forward(self, x, scale: float = 2.0):
        outputs = []
        for layer in self.layers:
            x = self.norm(layer(x)[0])
            outputs.append(x.reshape(x.size(0) * x.size(1), -1).to(torch.float64))
        a, b = x.chunk(2, -1)
        return torch.cat(outputs), a * b * scale + torch.ones(x.size(1) // 1, 1), self.cell(x[:, -1])[0]


FORMS = {
    "scripted": lambda module, x: torch.jit.script(module),
    "traced": lambda module, x: torch.jit.trace(module, x, check_trace=False),
    "frozen": lambda module, x: torch.jit.freeze(torch.jit.script(module)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", [Mixed, Classifier])
def test_sizes_stay_open(kind, form, tmp_path):
    module, x = kind().eval(), torch.randn(2, 8, 6)
    model = rt.export(through_a_file(FORMS[form](module, x), tmp_path), (x,))
    assert_as_module(model, module, (torch.randn(3, 14, 6),))


def test_scripted_parts_of_a_plain_module():
    def gate(x, limit: int):
        return x.tanh() * x.sigmoid() if x.size(0) < limit else x

    gate = torch.jit.script(gate)
    module = Function(lambda x, gru: gate(gru(x)[0], 80), torch.jit.script(nn.Sequential(Mixed())))
    model = rt.export(module, (torch.randn(2, 8, 6),))
    assert_as_module(model, module, (torch.randn(3, 5, 6),))
    with pytest.raises(rondel.Error, match="< 80"):
        model.run({"x": np.ones((2, 20, 6), "f4")})


def test_what_cannot_be_carried_says_what_to_do():
    class Gated(nn.Module):
        def forward(self, x):
            return x if bool(x.sum() > 0) else -x

    with pytest.raises(rondel.Error, match="for TorchScript, in its source"):
        rt.export(torch.jit.script(Gated()), torch.ones(3))
    example = torch.randn(2, 5, 6), torch.tensor([5, 3])
    with pytest.raises(rondel.Error, match=r"packed sequences .* export the module's source"):
        rt.export(torch.jit.trace(Function(ragged, nn.LSTM(6, 4)), example), example)
