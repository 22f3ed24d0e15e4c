"""Loops of single steps, whose weight gradients are summed once for a whole pass."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import CELLS, LAYERS, assert_close, assert_same_bits, flat, loss_of, needs_recent_torch, pair
from torch import nn
from torch.utils.checkpoint import checkpoint

import rondel.torch as rt
from rondel.torch import _passes

every_module = pytest.mark.parametrize("kind", LAYERS + CELLS)


def rollout(module, x, state=None):
    """The output of each step, and the last state."""
    outputs = []
    for frame in x:
        if isinstance(module, nn.RNNCellBase):
            state = module(frame, state)
            outputs.append(flat(state)[0])
        else:
            y, state = module(frame.unsqueeze(int(module.batch_first and frame.dim() == 2)), state)
            outputs.append(y)
    return torch.stack(outputs), state


def gradients(module, x, **options):
    leaves = [each for each in (x, *module.parameters()) if each.requires_grad]
    return torch.autograd.grad(loss_of(rollout(module, x)), leaves, **options)


def node_names(tensor):
    nodes = [tensor.grad_fn]
    for node in nodes:
        nodes += [each for each, _ in node.next_functions if each is not None and each not in nodes]
    return [node.name() for node in nodes]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *[(kind, {"bias": bias}) for kind in LAYERS + CELLS for bias in (True, False)],
        *[(kind, {"num_layers": 3, "batch_first": True}) for kind in LAYERS],
        ("LSTM", {"num_layers": 2, "proj_size": 4}),
        ("RNNCell", {"nonlinearity": "relu"}),
    ],
)
@pytest.mark.parametrize("batch", [(), (1,), (5,), (300,)])
def test_a_rollout_agrees_with_float64(kind, options, batch):
    stock, ours = pair(kind, 7, 19, **options)
    x = torch.randn(6, *batch, 14)[..., ::2].requires_grad_()
    wide = x.detach().double().requires_grad_()
    found, expected = rollout(ours, x), rollout(stock.double(), wide)
    assert_close(found, expected)
    assert_close(gradients(ours, x), gradients(stock, wide))
    names = node_names(found[0])
    assert (names.count("RondelRnnStepBackward"), names.count("RondelRnnWeightsBackward")) == (6, 1)


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("prepare", [rt.accelerate, rt.freeze])
def test_steps_have_the_bits_of_the_whole_sequence(kind, prepare):
    layer, x = prepare(getattr(rt, kind)(300, 70, 2, layer_norm=True)), torch.randn(5, 9, 300)
    y, state = rollout(layer, x)
    assert_same_bits((y[:, 0], state), layer(x))


def test_steps_with_layer_norm_have_the_gradients_of_the_whole_sequence():
    layer, x = rt.LSTM(3, 6, 2, proj_size=4, layer_norm=True), torch.randn(5, 9, 3)
    y, state = rollout(layer, x)
    assert_close(
        *(
            torch.autograd.grad(loss_of(each), list(layer.parameters()))
            for each in ((y[:, 0], state), layer(x))
        ),
        1e-4,
    )


@pytest.mark.parametrize("kind", CELLS)
def test_gradients_have_the_same_bits_on_any_threads(kind):
    cell, x = getattr(rt, kind)(200, 300), torch.randn(30, 40, 200, requires_grad=True)
    found, before = [], torch.get_num_threads()
    for threads in (1, 2, 3):
        torch.set_num_threads(threads)
        y = rollout(cell, x)[0]
        found.append(torch.autograd.grad(y, [x, *cell.parameters()], y.detach()))
    torch.set_num_threads(before)
    assert_same_bits(found[:2], found[1:])


def repeated_backward(module, x):
    first, state = rollout(module, x[:3])
    second = rollout(module, x[3:], state)[0]
    first.sum().backward(retain_graph=True)
    second.square().sum().backward(retain_graph=True)
    rollout(module, x, state)[0].sum().backward()


def input_gradient_first(module, x):
    loss = loss_of(rollout(module, x))
    torch.autograd.grad(loss, x, retain_graph=True)
    loss.backward(inputs=[list(module.parameters())[1]])


def unused_steps(module, x):
    kept = rollout(module, 2 * x)
    loss_of(rollout(module, x)).backward()
    loss_of(kept).backward()


def checkpointed(is_reentrant):
    def run(module, x):
        def piece(x):
            return rollout(module, x)[0]

        parts = [checkpoint(piece, part, use_reentrant=is_reentrant) for part in x.chunk(2)]
        loss_of([piece(x), *parts, piece(x)]).backward()

    return run


def failed_backward(module, x):
    first, state = rollout(module, x[:3])
    loss = loss_of(rollout(module, x[3:], state))
    hook = flat(state)[0].register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        loss.backward(retain_graph=True)
    hook.remove()
    x.grad = None
    module.zero_grad()
    (loss + first.sum()).backward()


def edited_between_passes(module, x):
    kept = rollout(module, x)
    for weight in module.parameters():
        weight.data.mul_(0.5)
    loss_of(rollout(module, x)).backward()
    del kept


def trained_weights_change(module, x):
    weights = list(module.parameters())
    weights[0].requires_grad_(False)
    first = rollout(module, x)
    weights[0].requires_grad_(True)
    loss_of([first, rollout(module, x)]).backward()


def hooked(module, x):
    for weight in module.parameters():
        weight.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
    loss_of(rollout(module, x)).backward()


def penalised(module, x):
    found = gradients(module, x, create_graph=True)
    (sum(each.square().sum() for each in found) + loss_of(rollout(module, x))).backward()


def offloaded(module, x):
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        loss = loss_of(rollout(module, x))
    loss.backward()


def from_threads(module, x):
    losses = [loss_of(rollout(module, k * x.detach())) for k in range(4)]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda loss: torch.autograd.grad(loss, list(module.parameters())), losses)
    for weight, parts in zip(module.parameters(), zip(*found, strict=True), strict=True):
        weight.grad = sum(k * part for k, part in enumerate(parts))


USES = [
    repeated_backward,
    input_gradient_first,
    unused_steps,
    checkpointed(True),
    checkpointed(False),
    failed_backward,
    edited_between_passes,
    trained_weights_change,
    hooked,
    penalised,
    offloaded,
    from_threads,
]


@pytest.mark.parametrize("kind", ["GRU", *CELLS])
@pytest.mark.parametrize("use", USES)
def test_autograd_gives_what_it_does_for_the_stock_module(kind, use):
    found, x = [], torch.randn(6, 2, 3)
    for module in pair(kind, 3, 5):
        leaves = [x.clone().requires_grad_(), *module.parameters()]
        use(module, leaves[0])
        found.append([leaf.grad for leaf in leaves])
    assert [each is None for each in found[0]] == [each is None for each in found[1]]
    assert_close(*([each for each in side if each is not None] for side in found), 1e-4)


@needs_recent_torch
def test_compiled_autograd_takes_steps_that_were_made_eagerly():
    cells, x = pair("RNNCell", 3, 5), torch.randn(2, 2, 3)
    for cell in cells:
        for _ in range(2):
            loss = rollout(cell, x)[1].sum()
            with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
                loss.backward()
    assert_close(*([weight.grad for weight in cell.parameters()] for cell in cells))


def test_a_weight_that_changes_before_the_backward_pass_is_an_error():
    cell = rt.GRUCell(3, 5)
    loss = loss_of(rollout(cell, torch.randn(3, 2, 3)))
    with torch.no_grad():
        cell.weight_hh.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@every_module
def test_computed_weights_get_their_gradients(kind):
    name = "weight_hh" if kind in CELLS else "weight_hh_l0"
    stock = nn.utils.parametrizations.weight_norm(getattr(nn, kind)(3, 5), name)
    x = torch.randn(4, 2, 3)
    ours = rt.accelerate(nn.utils.parametrizations.weight_norm(getattr(nn, kind)(3, 5), name))
    ours.load_state_dict(stock.state_dict())
    assert_close(gradients(ours, x), gradients(stock, x))


@every_module
def test_gradients_pass_through_frozen_steps(kind):
    (stock, ours), x = pair(kind, 3, 5), torch.randn(4, 2, 3, requires_grad=True)
    loss_of(rollout(rt.freeze(ours), x)).backward()
    assert_close(x.grad, gradients(stock, x)[0])
    assert all(weight.grad is None for weight in ours.parameters())


def test_batched_gradients_of_steps():
    (stock, ours), x = pair("GRUCell", 3, 5), torch.randn(4, 2, 3)
    dy = torch.randn(7, 4, 2, 5)
    assert_close(
        *(
            torch.autograd.grad(rollout(each, x)[0], list(each.parameters()), dy, is_grads_batched=True)
            for each in (ours, stock)
        )
    )


def test_a_cell_past_the_limits_of_the_kernels_still_runs_on_another_device():
    cell = rt.RNNCell(2**24 + 1, 1, device="meta")
    assert cell(torch.ones(2, 2**24 + 1, device="meta")).shape == (2, 1)


def test_a_pass_is_freed_with_its_graph():
    cell = rt.LSTMCell(3, 5)
    weight = weakref.ref(cell.weight_hh)
    gc.disable()
    try:
        result = rollout(cell, torch.randn(3, 2, 3))
        assert id(weight()) in _passes._open.by_weight
        del result, cell
        assert weight() is None
    finally:
        gc.enable()


@every_module
def test_a_step_with_a_bad_shape_gives_the_stock_error(kind):
    stock, ours = pair(kind, 3, 5)
    state = rollout(copy.deepcopy(stock), torch.randn(1, 4, 3))[1]
    for x, given in ((torch.randn(1, 4, 2), None), (torch.randn(1, 3, 3), state)):
        with pytest.raises(RuntimeError) as expected:
            rollout(stock, x, given)
        with pytest.raises(RuntimeError) as found:
            rollout(ours, x, given)
        assert str(found.value) == str(expected.value)
