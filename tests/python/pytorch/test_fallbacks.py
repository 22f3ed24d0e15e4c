"""What the kernels do not cover runs on PyTorch's ops."""

import pytest
import torch
from helpers import CELLS, LAYERS, assert_close, assert_same_bits, flat, loss_of, pair, with_gradients
from torch.autograd import forward_ad
from torch.nn.utils.rnn import pack_padded_sequence

import rondel.torch as rt
from rondel.torch._versions import IS_RECENT

every_module = pytest.mark.parametrize("kind", LAYERS + CELLS)


@every_module
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_dtypes(kind, dtype):
    if (kind, dtype) == ("LSTM", torch.bfloat16) and not IS_RECENT:
        pytest.skip("this PyTorch's own LSTM fails in bfloat16 on some CPUs")
    stock, ours = pair(kind, 3, 5, dtype=dtype)
    x = torch.randn(4, 3, dtype=dtype)
    assert_same_bits(with_gradients(ours, x), with_gradients(stock, x))


@every_module
def test_another_device(kind):
    stock, ours = pair(kind, 3, 5, device="meta")
    x = torch.empty(4, 3, device="meta")
    assert [(t.shape, t.device) for t in flat(ours(x))] == [(t.shape, t.device) for t in flat(stock(x))]


def test_a_tensor_subclass_stays_one():
    class Tagged(torch.Tensor):
        pass

    assert type(rt.GRU(3, 5)(torch.randn(4, 3).as_subclass(Tagged))[0]) is Tagged


def test_torch_func_and_forward_mode():
    (stock, ours), x = pair("GRU", 3, 5), torch.randn(4, 2, 3)
    assert_close(
        *(torch.func.grad(lambda x, module=module: loss_of(module(x)))(x) for module in (ours, stock))
    )
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.ones_like(x))
        assert_close(*(forward_ad.unpack_dual(module(dual)[0]).tangent for module in (ours, stock)))


def test_batched_gradients():
    (stock, ours), x = pair("GRU", 3, 5), torch.randn(4, 3)
    jacobian = torch.autograd.functional.jacobian
    assert_close(jacobian(lambda x: ours(x)[0], x, vectorize=True), jacobian(lambda x: stock(x)[0], x))


def penalty_gradients(module, run, x):
    """The gradients of a gradient penalty."""
    gradients = torch.autograd.grad(loss_of(run(module)), [x, *module.parameters()], create_graph=True)
    return [
        *gradients,
        *torch.autograd.grad(sum(g.square().sum() for g in gradients), list(module.parameters())),
    ]


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("packed", [False, True])
def test_second_derivatives_of_layers(kind, packed):
    stock, ours = pair(kind, 3, 5, 2, bidirectional=True)
    x = torch.randn(4, 3, 3, requires_grad=True)

    def twice(module):  # the second call's state comes from the same weights
        given = pack_padded_sequence(x, [2, 4, 3], enforce_sorted=False) if packed else x
        return module(given, module(given)[1])

    assert_close(penalty_gradients(ours, twice, x), penalty_gradients(stock, twice, x))


@pytest.mark.parametrize("kind", CELLS)
def test_second_derivatives_of_cells(kind):
    x = torch.randn(4, 3, requires_grad=True)
    assert_close(*(penalty_gradients(cell, lambda cell: cell(x, cell(x)), x) for cell in pair(kind, 3, 5)))


@pytest.mark.parametrize("form", ["padded", "lengths", "packed"])
def test_create_graph_uses_the_masks_of_the_forward_pass(form):
    ours, x = rt.LSTM(3, 9, 3, dropout=0.5, proj_size=4), torch.randn(6, 3, 3)
    given = pack_padded_sequence(x, [2, 5, 3], enforce_sorted=False) if form == "packed" else x
    loss = loss_of(ours(given, lengths=[2, 5, 0] if form == "lengths" else None))
    by_loop = torch.autograd.grad(loss, list(ours.parameters()), create_graph=True)
    assert all(gradient.requires_grad for gradient in by_loop)
    assert_close(by_loop, torch.autograd.grad(loss, list(ours.parameters())))
