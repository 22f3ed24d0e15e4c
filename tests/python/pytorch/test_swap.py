"""accelerate, restore, freeze and explain."""

import copy
import functools

import numpy as np
import pytest
import torch
from helpers import (
    CELLS,
    LAYERS,
    assert_close,
    assert_same_bits,
    flat,
    needs_recent_torch,
    needs_torchscript,
    pair,
    ran_on_rondel,
)
from torch import nn

import rondel
import rondel.torch as rt
from rondel.torch import _kernels


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.LSTM(3, 5)
        self.cells = nn.ModuleList([nn.GRUCell(5, 4)])

    def forward(self, x):
        return self.cells[0](self.encoder(x)[0][-1])


class Custom(nn.GRU):
    pass


def test_accelerate_keeps_the_parameters_so_an_earlier_optimiser_works():
    stock = Model()
    ours, x = copy.deepcopy(stock), torch.randn(6, 2, 3)
    before = list(ours.parameters())
    optimisers = [torch.optim.Adam(model.parameters(), 0.01, fused=True) for model in (stock, ours)]
    assert rt.accelerate(ours) is ours
    assert all(a is b for a, b in zip(ours.parameters(), before, strict=True))
    assert isinstance(ours.encoder, rt.LSTM)
    assert isinstance(ours.cells[0], rt.GRUCell)
    for _ in range(5):
        for model, optimiser in zip((stock, ours), optimisers, strict=True):
            optimiser.zero_grad()
            model(x).square().sum().backward()
            optimiser.step()
    assert_close(list(ours.parameters()), list(stock.parameters()), 1e-4)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning")
@needs_torchscript
def test_restore_gives_the_stock_classes():
    model, x = Model(), torch.randn(6, 2, 3)
    model.encoder.__class__ = rt.LSTM
    rt.freeze(model)
    expected = model(x)
    assert rt.restore(model) is model
    assert vars(model.encoder).keys() == vars(nn.LSTM(3, 5)).keys()
    assert_close(torch.jit.script(model)(x), expected)
    quantised = torch.ao.quantization.quantize_dynamic(model)
    assert "DynamicQuantizedLSTM" in repr(quantised)
    assert_close(quantised(x), expected, 0.1)


@pytest.mark.filterwarnings("ignore:These recurrent layers")
def test_explain_says_where_each_layer_runs_and_why():
    model = nn.ModuleDict(
        {"a": nn.LSTM(1, 1), "b": nn.RNNCell(1, 1).double(), "c": Custom(1, 1), "d": nn.ReLU()}
    )
    assert rt.explain(model)[0] == rt.Placement(
        "a", "LSTM", "pytorch", "not swapped: call rondel.torch.accelerate"
    )
    assert str(rt.explain(rt.accelerate(model))).splitlines() == [
        f"a  LSTM     rondel   float32 on {rondel.isa()}",
        "b  RNNCell  pytorch  the dtype is torch.float64, not torch.float32",
        f"c  Custom   rondel   float32 on {rondel.isa()}",
    ]
    with torch.autograd.forward_ad.dual_level():
        assert rt.explain(model)[0].reason.startswith("forward-mode differentiation")
    assert rt.explain(rt.GRU(1, 1, device="meta"))[0].reason == "the device is meta, not cpu or cuda"
    assert rt.explain(rt.freeze(model))[0].reason.endswith(", frozen")
    assert str(rt.explain(nn.ReLU())) == "no recurrent layers"


def test_bad_arguments_are_named():
    with pytest.raises(rondel.Error, match=r"model is a dict, expected a torch\.nn\.Module"):
        rt.accelerate({})
    with pytest.raises(rondel.Error, match='precision is "fp4", expected one of: ieee'):
        rt.freeze(Model(), precision="fp4")


@pytest.mark.parametrize("kind", LAYERS + CELLS)
def test_freeze_packs_once_and_keeps_the_bits(kind, monkeypatch):
    _, ours = pair(kind, 3, 37)
    x = torch.randn(6, 3)
    expected = ours(x)
    rt.freeze(ours, precision="ieee")
    monkeypatch.setattr(_kernels, "pack", None)
    assert not ours.training
    assert not flat(ours(x))[0].requires_grad
    with torch.inference_mode():
        assert_same_bits(ours(x), expected)


def test_a_frozen_layer_follows_new_weights_and_dtypes():
    (stock, _), ours, x = pair("LSTM", 3, 5), rt.freeze(nn.LSTM(3, 5)), torch.randn(6, 2, 3)
    ours.load_state_dict(stock.state_dict())
    assert_close(ours(x), stock(x))
    ours.weight_hh_l0 = stock.weight_hh_l0 = nn.Parameter(torch.randn(20, 5))
    assert_close(ours(x), stock(x))
    assert_same_bits(ours.double()(x.double()), stock.double()(x.double()))


def test_a_model_made_in_inference_mode_can_be_frozen():
    with torch.inference_mode():
        stock, ours = pair("GRU", 3, 5)
        x = torch.randn(6, 2, 3)
        assert_close(rt.freeze(ours)(x), stock(x))
        stock.reset_parameters()
        ours.load_state_dict(stock.state_dict())
        assert_close(ours(x), stock(x))


def test_a_frozen_parametrised_layer_can_be_copied():
    ours, x = (
        rt.freeze(nn.utils.parametrizations.weight_norm(nn.GRU(3, 5), "weight_hh_l0")),
        torch.randn(6, 3),
    )
    assert_same_bits(copy.deepcopy(ours)(x), ours(x))


def test_gradients_pass_through_a_frozen_layer_but_not_into_it():
    stock, ours = pair("GRU", 3, 5)
    x = torch.randn(6, 2, 3, requires_grad=True)
    rt.freeze(ours)(x)[0].sum().backward()
    assert ours.weight_ih_l0.grad is None
    assert_close(x.grad, torch.autograd.grad(stock(x)[0].sum(), x))


@pytest.mark.parametrize("thaw", [nn.Module.train, rt.accelerate])
def test_a_frozen_model_thaws(thaw):
    model = thaw(rt.freeze(Model()))
    assert ran_on_rondel(model(torch.randn(6, 2, 3)))


def fused_step(weight):
    weight.grad = torch.ones_like(weight)
    torch.optim.Adam([weight], 0.1, fused=True).step()


# Each is called before freezing, and returns the edit.
EDITS = {
    "data": lambda weight: lambda: weight.data.mul_(2),
    "new data": lambda weight: lambda: setattr(weight, "data", 2 * weight.data),
    "earlier alias": lambda weight: weight.data[1:].neg_,
    "numpy": lambda weight: lambda: np.negative(weight.detach().numpy(), out=weight.detach().numpy()),
    "earlier numpy": lambda weight: functools.partial(np.negative, *[weight.detach().numpy()] * 2),
    "shared": lambda weight: weight.share_memory_().data.neg_,
    "fused optimiser": lambda weight: lambda: fused_step(weight),
}


@pytest.mark.parametrize("name", EDITS)
def test_frozen_layers_see_edits_that_pytorch_does_not_count(name):
    stock, x = nn.GRU(3, 5), torch.randn(6, 2, 3)
    edit, tied = EDITS[name](stock.weight_hh_l0), [nn.GRU(3, 5), nn.GRU(3, 5)]
    for layer in tied:
        layer.load_state_dict(stock.state_dict(keep_vars=True), assign=True)
        rt.freeze(layer)(x)
    for _ in range(2):
        edit()
        found = [layer(x) for layer in tied]
        for each in found:
            assert_close(each, copy.deepcopy(stock)(x))


@pytest.mark.parametrize("swap", [rt.accelerate, rt.freeze])
def test_weight_drop_through_the_flat_weights(swap):
    stock, x = nn.LSTM(3, 5), torch.randn(6, 2, 3)
    ours = swap(copy.deepcopy(stock))
    for _ in range(2):
        mask = nn.functional.dropout(torch.ones(20, 5))
        for layer in stock, ours:
            layer._flat_weights[1] = layer.weight_hh_l0 * mask
        assert_close(ours(x), stock(x))
    if swap is rt.accelerate:
        assert_close(*(torch.autograd.grad(each(x)[0].sum(), each.weight_hh_l0) for each in (ours, stock)))


@needs_recent_torch
def test_a_frozen_layer_compares_its_weights_only_while_they_have_aliases(monkeypatch):
    module, x = rt.freeze(torch.nn.GRU(3, 4)), torch.randn(2, 1, 3)
    kept = module.state_dict()
    expected = module(x)[0]
    del kept
    module(x)
    monkeypatch.setattr(np, "array_equal", None)
    assert torch.equal(module(x)[0], expected)


@pytest.mark.parametrize(
    "consumer", [pytest.param(np.from_dlpack, marks=needs_recent_torch), torch.from_dlpack]
)
@pytest.mark.parametrize("detaches", [False, True])
def test_a_frozen_layer_sees_writes_through_dlpack(consumer, detaches):
    module, x = rt.freeze(torch.nn.GRU(3, 4).requires_grad_(False)), torch.randn(2, 1, 3)
    alias = consumer(module.weight_ih_l0.detach() if detaches else module.weight_ih_l0)
    before = module(x)[0]
    alias += 1
    assert not torch.equal(module(x)[0], before)
    assert torch.equal(module(x)[0], copy.deepcopy(module)(x)[0])
