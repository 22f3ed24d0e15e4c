"""What works with a stock module works with the swapped one."""

import copy
import io
import pickle
import threading

import pytest
import torch
from helpers import (
    CELLS,
    LAYERS,
    assert_close,
    assert_same_bits,
    flat,
    loss_of,
    pair,
    ran_on_rondel,
    run_python,
    with_gradients,
)
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.nn.utils.rnn import pack_sequence

import rondel.torch as rt
from rondel.torch import _kernels
from rondel.torch._call import Call
from rondel.torch._module import parts_of

every_layer = pytest.mark.parametrize("kind", LAYERS)
every_module = pytest.mark.parametrize("kind", LAYERS + CELLS)


@every_module
def test_is_a_subclass_with_the_same_state_dict_and_initial_weights(kind):
    torch.manual_seed(3)
    stock = getattr(nn, kind)(3, 5)
    torch.manual_seed(3)
    ours = getattr(rt, kind)(3, 5)
    assert isinstance(ours, type(stock))
    torch.testing.assert_close(ours.state_dict(), stock.state_dict(), rtol=0, atol=0)


BAD_CALLS = {
    "zero steps": lambda: (torch.zeros(0, 2, 3),),
    "features": lambda: (torch.zeros(4, 2, 9),),
    "rank": lambda: (torch.zeros(1, 4, 2, 3),),
    "dtype": lambda: (torch.zeros(4, 2, 3, dtype=torch.int64),),
    "not a tensor": lambda: ([1.0, 2.0],),
    "none": lambda: (None,),
    "state batch": lambda: (torch.zeros(4, 2, 3), torch.zeros(1, 3, 5)),
    "state rank": lambda: (torch.zeros(4, 2, 3), torch.zeros(2, 5)),
    "unbatched state rank": lambda: (torch.zeros(4, 3), torch.zeros(1, 1, 5)),
    "state dtype": lambda: (torch.zeros(4, 2, 3), torch.zeros(1, 2, 5, dtype=torch.float64)),
}


@every_layer
@pytest.mark.parametrize("fault", BAD_CALLS)
def test_raises_what_pytorch_raises(kind, fault):
    x, *state = BAD_CALLS[fault]()
    args = (x, tuple(state * 2)) if state and kind == "LSTM" else (x, *state)
    errors = []
    for module in pair(kind, 3, 5):
        with pytest.raises((RuntimeError, ValueError, AttributeError)) as caught:
            module(*args)
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


@every_layer
def test_a_packed_sequence_of_the_wrong_size_is_an_error(kind):
    """Stock LSTM does not check, and computes on part of the data."""
    with pytest.raises(RuntimeError, match="Expected 3, got 9"):
        getattr(rt, kind)(3, 5)(pack_sequence([torch.zeros(2, 9)]))


@every_layer
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("shape", [(4, 3), (4, 2, 3)])
def test_output_has_the_strides_of_stock(kind, batch_first, shape):
    stock, ours = pair(kind, 3, 5, batch_first=batch_first)
    x = torch.randn(shape)
    assert_close(ours(x), stock(x))
    assert [t.stride() for t in flat(ours(x))] == [t.stride() for t in flat(stock(x))]


@every_layer
def test_takes_non_contiguous_input_state_weights_and_gradients(kind):
    stock, ours = pair(kind, 3, 5, 2)
    for module in (stock, ours):
        module.weight_hh_l0.data = module.weight_hh_l0.data.t().contiguous().t()
    x = torch.randn(6, 4, 14).permute(2, 1, 0)[::2, :, ::2].requires_grad_()
    h = torch.randn(2, 1, 5).expand(2, 4, 5)
    hx = (h, h) if kind == "LSTM" else h
    assert_close(with_gradients(ours, x, hx, leaves=[x]), with_gradients(stock, x, hx, leaves=[x]))
    assert_close(*(torch.autograd.grad(module(x, hx)[0].sum(), x) for module in (ours, stock)))


@every_module
def test_outputs_may_be_changed_in_place(kind):
    stock, ours = pair(kind, 3, 5)
    x = torch.randn(4, 3, requires_grad=True)
    expected = torch.autograd.grad(flat(stock(x))[0].relu().sum(), x)
    assert_close(torch.autograd.grad(flat(ours(x))[0].relu_().sum(), x), expected)


def test_inputs_that_stock_does_not_keep_may_be_changed_in_place():
    stock, ours = pair("GRU", 3, 3)
    leaf, results = torch.randn(4, 3, requires_grad=True), []
    for module in (stock, ours):
        h = torch.ones(1, 2, 3)
        y, final = module(pack_sequence([leaf[:2], leaf], enforce_sorted=False), h)
        h.copy_(final.detach())
        x = y.data.clone()
        x += copy.deepcopy(module).requires_grad_(False)(x)[0]
        results.append(torch.autograd.grad(x.sum(), leaf))
    assert_close(*results)


def test_takes_unaligned_and_lazily_negated_input():
    stock, ours = pair("GRU", 1, 5)
    unaligned = torch.frombuffer(bytearray(b"?" * 9), dtype=torch.float32, offset=1).view(2, 1)
    for x in (unaligned, torch.tensor([[1 + 2j]]).conj().imag):
        assert_close(ours(x), stock(x))


def test_a_cell_with_one_bias_removed_still_works():
    (stock, ours), x = pair("GRUCell", 3, 5), torch.randn(2, 3)
    stock.bias_hh = ours.bias_hh = None
    assert_close(ours(x), stock(x))


def test_a_weight_changed_before_backward_is_an_error():
    ours = rt.GRU(3, 5)
    y, _ = ours(torch.randn(4, 2, 3))
    with torch.no_grad():
        ours.weight_hh_l0.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_sees_weights_edited_through_data():
    stock, ours = pair("LSTM", 3, 5)
    x = torch.randn(4, 2, 3)
    ours(x)
    for module in (stock, ours):
        module.weight_hh_l0.data.neg_()
    assert_close(ours(x), stock(x))


@every_layer
def test_retain_graph_allows_a_second_backward(kind):
    ours = getattr(rt, kind)(3, 5, 2, dropout=0.5)
    loss = loss_of(ours(torch.randn(4, 2, 3)))
    first = torch.autograd.grad(loss, list(ours.parameters()), retain_graph=True)
    assert_same_bits(torch.autograd.grad(loss, list(ours.parameters())), first)
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_only_parameters_that_ask_get_gradients():
    stock, ours = pair("LSTM", 3, 5, 3)
    x = torch.randn(4, 2, 3)
    for module in (stock, ours):
        module.requires_grad_(False).bias_hh_l1.requires_grad_()
        module(x)[1][1].sum().backward()
    assert [name for name, p in ours.named_parameters() if p.grad is not None] == ["bias_hh_l1"]
    assert_close(ours.bias_hh_l1.grad, stock.bias_hh_l1.grad)


def test_hooks_from_before_the_swap_still_run():
    module, seen = nn.GRU(3, 5), []
    module.register_forward_pre_hook(lambda *_: seen.append("before"))
    module.register_forward_hook(lambda *_: seen.append("after"))
    module.register_full_backward_hook(lambda *_: seen.append("backward"))
    module.weight_hh_l0.register_hook(lambda _: seen.append("weight"))
    y, _ = rt.accelerate(module)(torch.randn(4, 2, 3, requires_grad=True))
    y.sum().backward()
    assert ran_on_rondel(y)
    assert sorted(seen) == ["after", "backward", "before", "weight"]


REWRITES = {
    "old weight norm": lambda module, name: nn.utils.weight_norm(module, name),
    "weight norm": parametrizations.weight_norm,
    "orthogonal": parametrizations.orthogonal,
    "pruning": lambda module, name: prune.l1_unstructured(module, name, 0.5),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", ["LSTM", "GRUCell"])
@pytest.mark.parametrize("rewrite", REWRITES)
@pytest.mark.parametrize("swap_first", [False, True])
def test_trains_rewritten_weights(kind, rewrite, swap_first):
    results = []
    for swap in (rt.accelerate, rt.restore):
        torch.manual_seed(0)
        module = getattr(nn, kind)(3, 5)
        if swap_first:
            swap(module)
        REWRITES[rewrite](module, "weight_hh" if kind in CELLS else "weight_hh_l0")
        optimiser = torch.optim.SGD(swap(module).parameters(), 0.1)
        x, h = torch.randn(4, 3), torch.randn(4, 5)
        for _ in range(3):
            optimiser.zero_grad()
            result = module(x, h) if kind in CELLS else module(x)
            loss_of(result).backward()
            optimiser.step()
        assert ran_on_rondel(flat(result)[0]) == (swap is rt.accelerate)
        results.append(list(module.parameters()))
    assert_close(*results)


def test_a_parametrisation_can_be_removed_after_the_swap():
    module = rt.accelerate(parametrizations.weight_norm(nn.LSTM(3, 5), "weight_hh_l0"))
    assert isinstance(parametrize.remove_parametrizations(module, "weight_hh_l0"), rt.LSTM)
    assert ran_on_rondel(module(torch.randn(2, 3))[0])


def test_functional_call_uses_the_given_weights():
    (stock, _), ours, x = pair("GRU", 3, 5), rt.GRU(3, 5), torch.randn(4, 2, 3)
    assert_close(torch.func.functional_call(ours, dict(stock.named_parameters()), x), stock(x))


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@every_module
@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), saved_and_loaded]
)
@pytest.mark.parametrize("prepare", [rt.accelerate, rt.freeze])
def test_copies_and_pickles(kind, duplicate, prepare):
    ours, x = prepare(getattr(nn, kind)(3, 5)), torch.randn(4, 3)
    twin = duplicate(ours)
    assert type(twin) is type(ours)
    assert rt.explain(twin) == rt.explain(ours)
    assert_same_bits(twin(x), ours(x))


def test_pickles_name_only_the_public_module():
    stored = pickle.dumps(rt.freeze(nn.Sequential(nn.LSTM(3, 5), nn.GRUCell(3, 5))))
    assert b"rondel.torch" in stored
    assert b"rondel.torch._" not in stored
    assert b"rondel._" not in stored


def test_a_cell_stepped_has_the_bits_of_the_layer():
    layer, cell = rt.LSTM(7, 19), rt.LSTMCell(7, 19)
    cell.load_state_dict({name.removesuffix("_l0"): value for name, value in layer.state_dict().items()})
    x, state = torch.randn(5, 3, 7), None
    for frame in x:
        state = cell(frame, state)
    assert_same_bits(state, [part[0] for part in layer(x)[1]])


def test_bits_do_not_depend_on_torch_threads():
    ours, x = rt.LSTM(40, 130, 2, bidirectional=True), torch.randn(30, 9, 40)
    results = []
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        y, _ = ours(x)
        results.append([y, *torch.autograd.grad(y, list(ours.parameters()), y.detach())])
    assert_same_bits(results[1], results[0])
    assert_same_bits(results[2], results[0])


def test_runs_on_the_threads_of_torch_and_survives_a_fork():
    output = run_python("""
        import os, torch, rondel.torch as rt
        count = lambda: len(os.listdir("/proc/self/task"))
        layer, x = rt.LSTM(8, 64), torch.ones(50, 32, 8)
        torch.set_num_threads(1)
        before = count()
        expected = layer(x)[0].detach().numpy()
        print(count() - before)
        torch.set_num_threads(3)
        layer(x)
        after_rondel = count()
        torch.ones(1 << 22).sin()
        print(after_rondel - before >= 2, count() - after_rondel, flush=True)
        if os.fork() == 0:
            os._exit(int((layer(x)[0].detach().numpy() != expected).any()))
        print(os.wait()[1])
    """)
    assert output.split() == ["0", "True", "0", "0"]


def test_releases_the_gil():
    layer, x = rt.LSTM(8, 256).requires_grad_(False), torch.ones(4000, 4, 8)
    y = torch.full((4000, 4, 256), 2.0)
    engine = _kernels._Engine(Call(*parts_of(layer), x))
    arguments = engine.inputs, engine.views([y, None, None, None]), None, (1, 0, False)
    worker = threading.Thread(target=engine.layer().forward, args=arguments)
    worker.start()
    # Only a thread that runs during the call can see the first step written and the last one not.
    values, seen_halfway = y.numpy(), False
    while worker.is_alive() and not seen_halfway:
        seen_halfway = values[0, 0, 0] != 2 and values[-1, 0, 0] == 2
    worker.join()
    assert seen_halfway
