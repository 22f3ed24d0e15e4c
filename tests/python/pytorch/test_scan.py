"""rt.scan against the plain loop in float64, and what it does with steps that it cannot fuse."""

import copy
import gc
import os
import random
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import run_python
from random_cells import RandomCell, plain_loop
from torch import nn
from torch.utils.checkpoint import checkpoint

import rondel
import rondel.torch as rt

pytestmark = pytest.mark.filterwarnings("error:rondel.torch.scan")


@pytest.fixture(autouse=True)
def _no_warning_yet():
    rt._scan._warned.clear()


def assert_near(ours, exact, tolerance=2e-5):
    for a, b in zip(ours, exact, strict=True):
        assert a.shape == b.shape
        assert (a.double() - b).norm() <= tolerance * max(b.double().norm(), 1)


def with_gradients(result, *leaves):
    tensors = torch.utils._pytree.tree_leaves(result)
    loss = sum((each.sin() * each).sum() for each in tensors if each.is_floating_point())
    return [*tensors, *torch.autograd.grad(loss, leaves)]


def agrees(step, state, inputs, *leaves):
    assert_near(*(with_gradients(scan(step, state, inputs), *leaves) for scan in (rt.scan, plain_loop)))


def leaf(*shape):
    return (torch.randn(shape) / 2).requires_grad_()


@pytest.mark.parametrize("seed", range(200))
def test_random_cells_match_the_float64_loop(seed):
    options = {"reverse": seed % 3 == 0}
    exact = RandomCell(seed, torch.float64).results_and_gradients(plain_loop, **options)
    rounded = RandomCell(seed).results_and_gradients(plain_loop, **options)
    ours = RandomCell(seed).results_and_gradients(rt.scan, **options)
    for a, b, c in zip(ours, rounded, exact, strict=True):
        assert (a - c).norm() <= max(2e-5 * max(c.norm(), 1), 5 * (b - c).norm())


def test_the_same_bits_on_any_threads_and_instruction_set():
    source = f"""
import hashlib, sys, torch, rondel.torch as rt
sys.path.insert(0, {str(Path(__file__).parent.parent / "support")!r})
from random_cells import RandomCell
for threads in 1, 3:
    torch.set_num_threads(threads)
    digest = hashlib.sha256()
    for seed in range(25):
        cell = RandomCell(seed)
        for each in cell.results_and_gradients(rt.scan):
            digest.update((each + 0).numpy().tobytes())
    print(digest.hexdigest())
"""
    digests = [
        run_python(source, {**os.environ, "RONDEL_ISA": isa}).split() for isa in rondel.available_isas()
    ]
    assert len({digest for each in digests for digest in each}) == 1


def test_a_wide_cell_gives_the_same_bits_on_threads_and_in_pieces():
    cell, x, state = nn.LSTMCell(40, 96), leaf(30, 32, 40), (torch.zeros(32, 96),) * 2

    def step(state, frame):
        state = cell(frame, state)
        return state, state[0]

    results = []
    for threads in 1, 2, 5:
        torch.set_num_threads(threads)
        results.append(with_gradients(rt.scan(step, state, x), x, *cell.parameters()))
    assert all(torch.equal(a, b) for other in results[1:] for a, b in zip(other, results[0], strict=True))
    pieces = []
    for piece in x.split([1, 20, 9]):
        state, y = rt.scan(step, state, piece)
        pieces.append(y)
    assert torch.equal(torch.cat(pieces), results[0][2])


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_lengths_resets_and_reverse_are_those_of_the_layers(kind, reverse, swapped):
    layer, cell = (
        getattr(rt, kind)(3, 5, bidirectional=True),
        getattr(rt if swapped else nn, kind + "Cell")(3, 5),
    )
    for name in list(cell._parameters):
        setattr(cell, name, getattr(layer, name + "_l0" + "_reverse" * reverse))
    lengths, resets = torch.tensor([7, 0, 3, 5]), torch.rand(7, 4) < 0.3
    x = torch.where(
        (torch.arange(7)[:, None] < lengths)[..., None], torch.randn(7, 4, 3), torch.nan
    ).requires_grad_()
    first = (leaf(2, 4, 5), leaf(2, 4, 5))[: 1 + (kind == "LSTM")]

    def step(state, frame):
        state = cell(frame, state) if kind == "LSTM" else (cell(frame, *state),)
        return state, state[0]

    y, last = layer(x, first if kind == "LSTM" else first[0], lengths=lengths, resets=resets)
    theirs = (
        tuple(each[int(reverse)] for each in (last if kind == "LSTM" else [last])),
        y.chunk(2, -1)[reverse],
    )
    ours = rt.scan(step, tuple(each[int(reverse)] for each in first), x, lengths, resets, reverse)
    assert_near(*(with_gradients(each, x, *first, *cell.parameters()) for each in (ours, theirs)))


def test_dicts_integers_and_no_output():
    table, ids = leaf(6, 3), torch.randint(6, (5, 2))

    def step(state, frame):
        h = (state["h"] + table[frame["id"]]).tanh()
        return {"count": state["count"] + (h > 0).sum(-1), "h": h}, None

    state = first = {"h": torch.zeros(2, 3), "count": torch.zeros(2, dtype=torch.int64)}
    for frame in ids:
        state, _ = step(state, {"id": frame})
    ours, y = rt.scan(step, first, {"id": ids})
    assert y is None
    assert_near(*(with_gradients([each["h"], each["count"]], table) for each in (ours, state)))


def test_no_state_no_batch_and_no_steps():
    w, x = leaf(3, 3), leaf(4, 3)
    agrees(lambda h, frame: (h, (frame @ w).relu()), (), x, w, x)
    agrees(lambda h, frame: ((h @ w + w @ frame).tanh(), h.dot(frame)), torch.ones(3), x, w, x)
    state, y = rt.scan(lambda h, frame: (h + frame, h[:2]), w[0], x[:0])
    assert torch.equal(state, w[0])
    assert y.shape == (0, 2)


def test_a_first_state_may_also_be_captured_and_an_unused_weight_gets_no_gradient():
    h0, unused, x = leaf(2), leaf(2), leaf(5, 2)

    def step(h, frame):
        with torch.no_grad():
            gate = (h * unused).sigmoid()
        return (h * gate + h0 * frame + h.data), h

    agrees(step, h0, x, h0, x)
    rt.scan(step, h0, x)[1].sum().backward()
    assert unused.grad is None


def test_changed_weights_numbers_closures_shapes_and_modes_are_seen():
    linear, drop, settings = nn.Linear(4, 4), nn.Dropout(0.999_999), {"temperature": 1.0, "act": torch.tanh}

    def step(h, frame):
        h = settings["act"](linear(h) / settings["temperature"] + drop(frame))
        return h, h

    drop.eval()
    for change in [
        lambda: None,
        lambda: linear.weight.data.neg_(),
        lambda: setattr(linear, "bias", nn.Parameter(torch.ones(4))),
        lambda: settings.update(temperature=0.3),
        lambda: settings.update(act=torch.sin),
        drop.train,
    ]:
        change()
        for steps, batch in (3, 2), (6, 2), (3, 5):
            agrees(step, torch.zeros(batch, 4), torch.randn(steps, batch, 4), *linear.parameters())


def test_noise_is_new_at_each_step_and_follows_the_seed():
    x = torch.ones(50, 400, requires_grad=True)

    def step(h, frame):
        return h, (
            nn.functional.dropout(frame, 0.25),
            torch.randn_like(frame),
            torch.rand(400),
            torch.bernoulli(frame / 10),
        )

    def sample(seed):
        torch.manual_seed(seed)
        return rt.scan(step, (), x)[1]

    dropped, normal, uniform, coins = first = sample(1)
    assert all(map(torch.equal, first, sample(1)))
    assert not any(map(torch.equal, first, sample(2)))
    assert not any(torch.equal(each[0], each[1]) for each in first)
    found = [(dropped == 0).float().mean(), dropped.mean(), normal.std(), uniform.mean(), coins.mean()]
    np.testing.assert_allclose([each.item() for each in found], [0.25, 1, 1, 0.5, 0.1], atol=0.02)
    assert torch.equal(torch.autograd.grad(dropped.sum(), x)[0], dropped)


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return (x > 0).to(x.dtype)

    @staticmethod
    def backward(ctx, dy):
        return dy / 2


class Counting:
    calls = 0

    def __call__(self, h, x):
        self.calls += 1
        return h + x / self.calls, h


class Remembering:
    before = torch.zeros(3)

    def __call__(self, h, x):
        h, self.before = h + self.before, x * 2
        return h, h


class Normalising(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, h, x):
        self.total += x.detach()
        return h + x * self.total.clone(), h


def overwriting(h, x):
    after = h + x
    after[:1].mul_(2)
    return after, h


def hooking(h, x):
    after = h + x
    after.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
    return after, h


def rounding_through_data(h, x):
    after = h + x
    after.data = after.data.round()
    return after, h


def cutting(h, x):
    return (h * x).detach_() + x, h


UNFUSABLE = {
    "hooks or retains": hooking,
    "assigns to .data": rounding_through_data,
    "calls detach_": cutting,
    "lgamma": lambda h, x: ((h + x.abs()).lgamma().tanh().abs(), h),
    "Python reads .*_local_scalar": lambda h, x: (h + x if x.sum() > 0 else h - x, h),
    "Python reads .*tolist": lambda h, x: (h + x * torch.tensor((x > 0).tolist()), h),
    "custom autograd.Function": lambda h, x: (h + Spike.apply(x), h),
    "float64": lambda h, x: ((h.double() + x).float(), h),
    "keeps state": Counting(),
    "state outside": Remembering(),
    "changes a tensor from outside": Normalising(),
    "a view of it in place": overwriting,
}


@pytest.mark.parametrize("reason", UNFUSABLE)
def test_what_cannot_be_fused_runs_as_the_loop_and_warns_once(reason):
    x, ours, theirs = leaf(6, 3), copy.deepcopy(UNFUSABLE[reason]), copy.deepcopy(UNFUSABLE[reason])
    with pytest.warns(UserWarning, match=f"{reason}.*test_scan.py:") as caught:
        results = [with_gradients(rt.scan(ours, torch.ones(3), x), x) for _ in range(2)]
    assert len(caught) == 1
    for result in results:
        assert_near(result, with_gradients(plain_loop(theirs, torch.ones(3), x), x))


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_a_step_that_draws_in_python_draws_at_every_step(draw):
    with pytest.warns(UserWarning, match="random numbers"):
        _, y = rt.scan(lambda h, frame: (h, frame * float(draw())), (), torch.ones(20, 1))
    assert len(y.unique()) == 20


def clamping_without_gradient(h, x):
    after = h + x
    with torch.no_grad():
        after.clamp_(-0.5, 0.5)
    return after


# Each is taken where its formula has a corner: at equal values, at zero, or at a border.
CORNERS = {
    "in place under no_grad": clamping_without_gradient,
    "cosine": lambda h, x: x * nn.functional.cosine_similarity(h, x)[:, None],
    "std": lambda h, x: x + h.std(-1, keepdim=True) + torch.std_mean(h, -1, keepdim=True)[0],
    "sinc": lambda h, x: x + (h - 1).sinc(),
    "xlogy": lambda h, x: x + torch.xlogy((x > 0).float(), h.square() + 1),
    "diagonal": lambda h, x: x + h.diagonal(1).sum(),
    "unfold": lambda h, x: x + nn.functional.pad(h, (1, 1)).unfold(1, 3, 1).mean(-1),
    "attention": lambda h, x: nn.functional.scaled_dot_product_attention(*[(h + x)[None, None]] * 3)[0, 0],
    **{
        mode: lambda h, x, mode=mode: x + nn.functional.pad(h, (2, 1), mode)[:, 1:5].tanh()
        for mode in ("reflect", "replicate")
    },
}


@pytest.mark.parametrize("name", CORNERS)
def test_gradients_are_pytorchs_in_the_corners(name):
    first, x = torch.ones(3, 4, requires_grad=True), leaf(5, 3, 4)
    agrees(lambda h, frame: (CORNERS[name](h, frame), h), first, x, first, x)


def test_an_embeddings_padding_gets_no_gradient():
    table = nn.Embedding(3, 4, padding_idx=1)
    agrees(
        lambda h, ids: ((h + table(ids)).tanh(), h), leaf(3, 4), torch.arange(3).repeat(4, 1), table.weight
    )


def test_a_stock_layer_on_one_frame_is_fused():
    lstm, x = nn.LSTM(3, 4), leaf(5, 1, 2, 3)
    agrees(lambda h, frame: lstm(frame, h)[::-1], (leaf(1, 2, 4), leaf(1, 2, 4)), x, x, *lstm.parameters())


def test_float64_and_second_derivatives_are_left_to_pytorch():
    w, x = leaf(3, 3), leaf(4, 2, 3)

    def penalty(scan, w, x):
        y = scan(lambda h, frame: ((h @ w * 0.9 + frame).tanh(), h.chunk(3, -1)[1]), x[0], x)[1]
        return torch.autograd.grad(torch.autograd.grad(y.sum(), x, create_graph=True)[0].square().sum(), w)

    for dtype, reason in (torch.float32, "second derivative"), (torch.float64, "float64"):
        with pytest.warns(UserWarning, match=reason):
            assert_near(*(penalty(scan, w.to(dtype), x.to(dtype)) for scan in (rt.scan, plain_loop)))


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (
            lambda s, x: ({"h": torch.cat([s["h"], x])}, x),
            {},
            r"state\['h'\] is torch.float32 \[2\], and the step makes it .*\[4\]",
        ),
        (lambda s, x: ({"c": x}, x), {}, r"there is state\['h'\], and the step returns state\['c'\]"),
        (lambda s, x: x, {}, "expected a pair"),
        (lambda s, x: (s, 1.0), {}, "y is a float"),
        (lambda s, x: (s, x), {"lengths": [1, 4]}, "expected 0 to 3"),
        (lambda s, x: (s, x), {"lengths": [1]}, "batch of 1"),
        (lambda s, x: (s, x), {"resets": torch.zeros(2, 3)}, r"expected \[3, batch\]"),
    ],
)
def test_bad_calls_name_the_cause(step, options, message):
    with pytest.raises(rondel.Error, match=message):
        rt.scan(step, {"h": torch.zeros(2)}, torch.zeros(3, 2), **options)


class Net(nn.Module):
    def __init__(self, scan=rt.scan):
        super().__init__()
        self.scan, self.inner, self.gates, self.head = (
            scan,
            nn.GRUCell(8, 8),
            nn.Linear(11, 16),
            nn.Linear(8, 2),
        )

    def step(self, h, x):
        z, candidate = self.gates(torch.cat([x, h], -1)).view(x.shape[0], 2, -1).unbind(1)
        h = torch.lerp(self.inner(candidate.tanh(), h), h, z.sigmoid())
        return h, self.head(h)

    def forward(self, x, h):
        h, y = self.scan(self.step, h, x)
        return y * 2, h


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode", "compile", "checkpoint", "nested"])
def test_it_works_inside_other_tools(mode):
    net, x, h = Net(), leaf(5, 4, 3), torch.zeros(4, 8)
    net.scan = plain_loop
    expected = with_gradients(net(x, h), x, *net.parameters())
    net.scan = rt.scan
    if mode in ("no_grad", "inference_mode"):
        with getattr(torch, mode)():
            return assert_near(net(x, h), expected[:2])
    if mode == "nested":
        h, y = rt.scan(lambda h, chunk: net(chunk, h)[::-1], h, x[:, None])
        result = y[:, 0], h
    else:
        result = (
            torch.compile(net, backend="aot_eager")(x, h)
            if mode == "compile"
            else checkpoint(net, x, h, use_reentrant=False)
        )
    return assert_near(with_gradients(result, x, *net.parameters()), expected)


def test_distributed_data_parallel_sees_every_gradient(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        net, plain, x = nn.parallel.DistributedDataParallel(Net()), Net(plain_loop), torch.randn(5, 4, 3)
        plain.load_state_dict(net.module.state_dict())
        for model in net, net, plain, plain:
            model(x, torch.zeros(4, 8))[0].sum().backward()
        assert_near(*([each.grad for each in model.parameters()] for model in (net, plain)))
        del net  # before the group, as test_distributed.py explains
        gc.collect()
    finally:
        torch.distributed.destroy_process_group()


def test_export_writes_a_scan_that_takes_any_length_and_streams(tmp_path):
    net, x, h = Net(), torch.randn(9, 5, 3), torch.zeros(5, 8)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        rt.export(net, (x[:4, :2], h[:2])).save(tmp_path / "net.rondel")
    model = rondel.load(tmp_path / "net.rondel")
    assert [node.op for node in model.nodes].count("Scan") == 1
    y = model.run({"x": x, "h": h})["output_0"]
    assert_near([torch.from_numpy(y)], [net(x, h)[0]])
    stream = model.stream(state={"h": "output_1"})
    np.testing.assert_array_equal(
        np.concatenate([stream.step({"x": frames})["output_0"] for frames in x.split([1, 1, 4, 3])]), y
    )


@pytest.mark.parametrize(
    ("transform", "reason"),
    [
        (torch.autocast("cpu"), "autocast is on"),
        (lambda run: lambda x: torch.vmap(run)(x[None]), "a torch.func transform"),
        (lambda run: torch.func.grad(lambda x: run(x).sum()), "a torch.func transform"),
    ],
)
def test_autocast_and_transforms_get_the_loop_and_are_named(transform, reason):
    weight, state, x = torch.randn(4, 4), torch.zeros(2, 4), torch.randn(5, 2, 4)

    def step(h, frame):
        h = (h @ weight + frame).tanh()
        return h, h

    def loop(x):
        states = [state]
        for frame in x:
            states.append(step(states[-1], frame)[0])
        return torch.stack(states[1:])

    with pytest.warns(UserWarning, match=reason):
        found = transform(lambda x: rt.scan(step, state, x)[1])(x)
    assert torch.equal(found, transform(loop)(x))
