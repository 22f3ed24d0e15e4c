"""torch.while_loop and torch.cond become a Loop and an If."""

import numpy as np
import pytest
import torch
from test_export import Function
from torch import cond, nn, while_loop

import rondel
import rondel.torch as rt


def plain_while(goes_on, body, state):
    while goes_on(*state):
        state = body(*state)
    return state


class Decoder(nn.Module):
    """Encodes a sequence, and then emits tokens until it emits 0, or as many as there are frames."""

    def __init__(self):
        super().__init__()
        self.encoder, self.cell, self.loop = nn.GRU(6, 8), nn.LSTMCell(4, 8), while_loop
        self.embedding, self.head = nn.Embedding(5, 4), nn.Linear(8, 5)
        nn.init.normal_(self.head.weight, std=3)

    def forward(self, x):
        frames, h = self.encoder(x)

        def goes_on(i, token, state, tokens):
            return (i < x.shape[0]) & (token != 0).any()

        def body(i, token, state, tokens):
            state = self.cell(self.embedding(token), state)
            token = self.head(state[0] + frames[i]).argmax(-1)
            tokens = tokens.clone()
            tokens[i] = token
            return i + 1, token, state, tokens

        ones = torch.ones(x.shape[1], dtype=torch.long)
        start = (
            torch.tensor(0),
            ones,
            (h[0], torch.zeros_like(h[0])),
            x.new_zeros(x.shape[:2], dtype=torch.long),
        )
        count, _, _, tokens = self.loop(goes_on, body, start)
        return {"count": count, "tokens": tokens}


def test_a_greedy_decoder_is_one_model(tmp_path):
    torch.manual_seed(1)
    module = Decoder()
    rt.export(module, torch.randn(4, 2, 6)).save(tmp_path / "m.rondel")
    model, module.loop, counts = rondel.load(tmp_path / "m.rondel"), plain_while, set()
    for steps, batch in [(9, 1)] * 8 + [(1, 1), (7, 3)]:
        x = 3 * torch.randn(steps, batch, 6)
        found = model.run({"x": x})
        np.testing.assert_equal(found, {name: value.numpy() for name, value in module(x).items()})
        counts.add(int(found["count"]))
    assert len(counts) > 3


def test_only_the_side_that_is_taken_runs():
    table = torch.arange(4.0)
    module = Function(
        lambda x: cond(x.max() < 4, lambda x: table.index_select(0, x), lambda x: -x.float(), (x,))
    )
    model = rt.export(module, torch.tensor([1, 2]))
    assert model.run({"x": [3, 0, 1]})["output"].tolist() == [3, 0, 1]
    assert model.run({"x": [9, 1]})["output"].tolist() == [-9, -1]


def test_a_branch_on_a_size_keeps_both_sides():
    def forward(x, gru):
        return (
            cond(x.shape[0] > 4, lambda: gru(x)[0].sum(0), lambda: x.sum(0)[:, :2] * x.shape[1]) / x.shape[1]
        )

    module = Function(forward, gru := nn.GRU(6, 2))
    model, x = rt.export(module, torch.randn(3, 2, 6)), torch.randn(7, 3, 6)
    np.testing.assert_allclose(model.run({"x": x})["output"], gru(x)[0].sum(0).detach() / 3, atol=1e-5)
    np.testing.assert_allclose(model.run({"x": x[:2]})["output"], x[:2].sum(0)[:, :2], atol=1e-5)


def test_a_branch_within_a_loop_that_may_not_run_at_all():
    def collatz(n):
        def body(n, steps):
            return cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

        return while_loop(lambda n, steps: n != 1, body, (n, 0))[1]

    model = rt.export(Function(collatz), torch.tensor(6))
    assert [int(model.run({"x": n})["output"]) for n in (1, 6, 27)] == [0, 8, 111]
    assert [node.op for node in model.nodes if node.op in ("Loop", "If")] == ["Loop", "If"]


def test_a_body_that_changes_a_tensor_outside_it_is_refused():
    def forward(x):
        total = torch.zeros_like(x)
        return cond(x.sum() > 0, lambda: total.add_(x) * 2, lambda: -x) + total

    with pytest.raises(rondel.Error, match="changed in place"):
        rt.export(Function(forward), torch.ones(3))
