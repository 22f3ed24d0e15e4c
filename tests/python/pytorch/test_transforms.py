"""torch.func's transforms and CPU autocast, on the kernels."""

import copy

import pytest
import torch
from helpers import CELLS, LAYERS, assert_close, assert_same_bits, flat, loss_of, on_kernels, pair
from torch.func import functional_call, grad, hessian, jacrev, jvp, stack_module_state, vjp, vmap
from torch.nn.utils.rnn import pack_padded_sequence

import rondel.torch as rt

every_module = pytest.mark.parametrize("kind", LAYERS + CELLS)


def stacked(results):
    return [torch.stack(parts) for parts in zip(*map(flat, results), strict=True)]


@every_module
def test_an_ensemble_trains(kind):
    stock, ours = zip(*(pair(kind, 3, 5) for _ in range(3)), strict=True)
    weights, x = stack_module_state(list(ours))[0], torch.randn(4, 3)
    with on_kernels():
        found = vmap(lambda own: functional_call(ours[0], own, (x,)))(weights)
        loss_of(found).backward()
    expected = stacked(member(x) for member in stock)
    loss_of(expected).backward()
    assert_close(found, expected)
    assert_close([w.grad for w in weights.values()], stacked([w.grad for w in m.parameters()] for m in stock))


@every_module
def test_per_sample_gradients(kind):
    (stock, ours), x = pair(kind, 3, 5), torch.randn(6, 4, 3)
    weights = {name: weight.detach() for name, weight in ours.named_parameters()}
    with on_kernels():
        found = vmap(grad(lambda own, row: loss_of(functional_call(ours, own, (row,)))), (None, 0))(
            weights, x
        )
    expected = stacked(torch.autograd.grad(loss_of(stock(row)), list(stock.parameters())) for row in x)
    assert_close(list(found.values()), expected)


@pytest.mark.parametrize("axes", [(0, 0, 0), (2, None, 1), (None, 3, None)])
def test_members_that_share_weights_are_one_batch(axes):
    layer = rt.GRU(3, 5, 2, bidirectional=True)
    given = torch.randn(7, 6, 4, 3), torch.randn(7, 4, 4, 5), torch.randint(7, (7, 4))

    def run(x, h, lengths):
        return layer(x, h, lengths=lengths)

    members = [
        [t[0] if axis is None else t[k] for t, axis in zip(given, axes, strict=True)] for k in range(7)
    ]
    moved = [t[0] if axis is None else t.movedim(0, axis) for t, axis in zip(given, axes, strict=True)]
    slope = grad(lambda *each: loss_of(run(*each)), (0, 1))
    with on_kernels():
        assert_same_bits(vmap(run, axes)(*moved), stacked(run(*each) for each in members))
        assert_same_bits(vmap(slope, axes)(*moved), stacked(slope(*each) for each in members))


@pytest.mark.parametrize("kind", ["GRU", "LSTMCell"])
@pytest.mark.parametrize(
    "transform",
    [
        jacrev,
        hessian,
        lambda f: jacrev(jacrev(f)),
        lambda f: lambda x: jvp(vjp(f, x)[1], (f(x).detach(),), (f(x).detach(),))[1],
        lambda f: lambda x: torch.autograd.grad(jacrev(f)(x.requires_grad_()).square().sum(), x),
    ],
)
def test_derivatives_of_any_order(kind, transform):
    x = torch.randn(2, 3)
    assert_close(*(transform(lambda x, m=module: flat(m(x))[0])(x.clone()) for module in pair(kind, 3, 5)))


def test_dropout_follows_the_randomness_of_vmap():
    layer, x = rt.GRU(3, 5, 2, dropout=0.5), torch.randn(2, 4, 3)
    with pytest.raises(RuntimeError):
        vmap(layer)(x)


# The dtypes of the stock module's results, from float32 input: b for bfloat16 and f for float32. They are
# written out because the stock LSTM runs under autocast only on some CPUs.
@pytest.mark.parametrize(
    ("kind", "options", "is_packed", "dtypes"),
    [
        ("LSTM", {}, False, "bbb"),
        ("LSTM", {}, True, "fff"),
        ("LSTM", {"proj_size": 2}, False, "bbf"),
        ("GRU", {}, False, "ff"),
        ("RNN", {}, True, "bb"),
        ("LSTMCell", {}, False, "ff"),
        ("GRUCell", {}, False, "f"),
        ("RNNCell", {}, False, "b"),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast(kind, options, is_packed, dtypes, dtype):
    ours = getattr(rt, kind)(3, 5, **options)
    x = torch.randn((4, 3) if kind in CELLS else (4, 2, 3), dtype=dtype)
    x = pack_padded_sequence(x, [4, 2]) if is_packed else x
    with on_kernels(), torch.autocast("cpu"):
        found = flat(ours(x))
        loss_of(found).backward()
    assert [t.dtype for t in found] == [dtype if letter == "f" else torch.bfloat16 for letter in dtypes]
    exact = flat(ours(x.float()))
    assert_same_bits(found, [t.to(like.dtype) for t, like in zip(exact, found, strict=True)])
    if dtypes != "bbb":
        with torch.autocast("cpu"):
            assert [t.dtype for t in flat(rt.restore(copy.deepcopy(ours))(x))] == [t.dtype for t in found]
