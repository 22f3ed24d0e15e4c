"""Outputs and all gradients against PyTorch in float64."""

import copy
import random

import pytest
import torch
from helpers import CELLS, LAYERS, assert_close, distance, flat, pair, ran_on_rondel, with_gradients
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import rondel.torch as rt
from rondel.torch import _dispatch, _kernels, _loop
from rondel.torch._call import Call
from rondel.torch._drop_in import is_swapped
from rondel.torch._module import parts_of


class Drawn:
    """A seeded layer and input."""

    def __init__(self, seed):
        draw = random.Random(seed)
        torch.manual_seed(seed)

        def size(usual, rare):
            return draw.randint(1, rare if draw.random() < 0.15 else usual)

        kind = LAYERS[seed % 3]
        hidden = size(24, 300)
        options = {name: draw.random() < 0.5 for name in ("bias", "batch_first", "bidirectional")}
        if kind == "LSTM" and draw.random() < 0.4:
            options["proj_size"] = draw.randrange(hidden)
        if kind == "RNN":
            options["nonlinearity"] = draw.choice(["tanh", "relu"])
        self.stock = getattr(torch.nn, kind)(size(24, 300), hidden, draw.randint(1, 3), **options)
        self.steps, batch = size(10, 60), size(9, 90)
        self.x = torch.randn(self.steps, batch, self.stock.input_size) * draw.choice([0.01, 1, 1, 10])
        self.form = draw.choice(["padded", "packed", "lengths"])
        self.lengths = torch.randint(1, self.steps + 1, (batch,))
        units = self.stock.num_layers * (1 + self.stock.bidirectional)
        widths = [self.stock.proj_size or hidden, *([hidden] if kind == "LSTM" else [])]
        self.state = [torch.randn(units, batch, width) for width in widths] if draw.random() < 0.7 else []

    def results(self, module):
        dtype = module.weight_ih_l0.dtype
        x, *state = leaves = [t.to(dtype, copy=True).requires_grad_() for t in (self.x, *self.state)]
        hx = None if not state else tuple(state) if len(state) == 2 else state[0]
        batch_first = module.batch_first
        x = x.transpose(0, 1) if batch_first else x

        def call():
            if self.form == "padded":
                return module(x, hx)
            if self.form == "lengths" and is_swapped(module):
                return module(x, hx, lengths=self.lengths)
            y, final = module(pack_padded_sequence(x, self.lengths, batch_first, enforce_sorted=False), hx)
            return pad_packed_sequence(y, batch_first, total_length=self.steps)[0], final

        call.parameters = module.parameters
        return with_gradients(call, leaves=leaves)


def assert_as_accurate(ours, stock, exact):
    assert ran_on_rondel(ours[0])
    for i, (a, b, truth) in enumerate(zip(ours, stock, exact, strict=True)):
        assert distance(a, truth) <= max(1e-5, 3 * distance(b, truth)), f"tensor {i}"


@pytest.mark.parametrize("seed", range(300))
def test_layers_match_pytorch_in_float64(seed):
    drawn = Drawn(seed)
    ours = drawn.results(rt.accelerate(copy.deepcopy(drawn.stock)))
    assert_as_accurate(ours, drawn.results(drawn.stock), drawn.results(copy.deepcopy(drawn.stock).double()))


@pytest.mark.parametrize("seed", range(45))
def test_the_reference_back_end_matches_pytorch_in_float64(seed, monkeypatch):
    monkeypatch.setattr(_dispatch, "reason_to_decline", lambda *_: None)
    drawn = Drawn(seed)
    stock = drawn.stock.double()
    ours = drawn.results(rt.accelerate(copy.deepcopy(stock)))
    assert ran_on_rondel(ours[0])
    assert_close(ours, drawn.results(stock), 1e-11)


@pytest.mark.parametrize("seed", range(45))
def test_the_loop_of_pytorch_ops_matches_pytorch_in_float64(seed, monkeypatch):
    monkeypatch.setattr(_dispatch, "run", lambda _, call: _loop.run(call))
    drawn = Drawn(seed)
    stock = drawn.stock.double()
    assert_close(drawn.results(rt.accelerate(copy.deepcopy(stock))), drawn.results(stock), 1e-11)


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize(("steps", "batch", "hidden"), [(3000, 1, 40), (200, 128, 27), (30, 30, 520)])
def test_long_sums_stay_accurate(kind, steps, batch, hidden):
    stock, ours = pair(kind, 12, hidden)
    x = torch.randn(steps, batch, 12)
    exact = with_gradients(copy.deepcopy(stock).double(), x.double())
    assert_as_accurate(with_gradients(ours, x), with_gradients(stock, x), exact)


@pytest.mark.parametrize("kind", CELLS)
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("batch", [(), (1,), (7,), (130,)])
def test_cells_match_pytorch_in_float64(kind, bias, batch):
    stock, ours = pair(kind, 13, 37, bias, *(["relu"] if kind == "RNNCell" and bias else []))
    steps = torch.randn(4, *batch, 13)

    def unrolled(cell):
        x = steps.to(cell.weight_ih.dtype, copy=True).requires_grad_()

        def call():
            state = None
            for frame in x:
                state = cell(frame, state)
            return state

        call.parameters = cell.parameters
        return with_gradients(call, leaves=[x])

    assert_as_accurate(unrolled(ours), unrolled(stock), unrolled(copy.deepcopy(stock).double()))


@pytest.mark.parametrize("kind", LAYERS)
def test_dropout_matches_stock_layers_with_the_same_masks_between_them(kind):
    ours = getattr(rt, kind)(5, 17, 3, dropout=0.4, bidirectional=True)
    x = torch.randn(20, 6, 5, requires_grad=True)
    torch.manual_seed(1)
    masks, _ = _kernels.dropout_masks(_dispatch.seeded(Call(*parts_of(ours), x)))
    assert [round(float((mask == 0).double().mean()), 1) for mask in masks] == [0.4, 0.4]

    layers = torch.nn.ModuleList(
        getattr(torch.nn, kind)(n, 17, bidirectional=True) for n in (5, 34, 34)
    ).double()
    for stock_weight, weight in zip(layers.parameters(), ours.parameters(), strict=True):
        stock_weight.data.copy_(weight)

    def stacked():
        y, states = x.double(), []
        for layer, mask in zip(layers, [1, *masks], strict=True):
            y, *state = flat(layer(y * mask))
            states.append(state)
        return y, [torch.cat(parts) for parts in zip(*states, strict=True)]

    stacked.parameters = layers.parameters
    torch.manual_seed(1)
    assert_close(with_gradients(ours, x, leaves=[x]), with_gradients(stacked, leaves=[x]))
