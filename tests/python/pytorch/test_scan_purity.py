"""A step that changes Python's state runs as the plain loop, and one that only seems to is still fused."""

import collections
import contextlib
import functools
import itertools
import logging
import random
import types

import numpy as np
import pytest
import torch
from random_cells import plain_loop
from torch import nn
from torch.nn.utils import parametrizations

import rondel.torch as rt

pytestmark = pytest.mark.filterwarnings("error:rondel.torch.scan")

H, XS = torch.zeros(2, 3), torch.linspace(-1, 1, 72).view(12, 2, 3)
calls = 0
settings = types.ModuleType("settings")


@pytest.fixture(autouse=True)
def _nothing_known_yet():
    rt._scan._warned.clear()
    rt._scan._known.clear()


def in_closure():
    count = 0

    def advance():
        nonlocal count
        count += 1
        return count

    return advance


def in_global():
    def advance():
        global calls
        calls += 1
        return calls

    globals()["calls"] = 0
    return advance


def in_python_module():
    def advance():
        settings.count += 1
        return settings.count

    settings.count = 0
    return advance


def in_class():
    class Counter:
        count = 0

        @classmethod
        def advance(cls):
            cls.count += 1
            return cls.count

    return lambda: Counter.advance()


class Slotted:
    __slots__ = ("count",)

    def __init__(self):
        self.count = 0

    def __call__(self):
        self.count += 1
        return self.count


class Inner(nn.Module):
    count = 0

    def forward(self, _):
        self.count += 1
        return self.count


def increment(counts):
    counts[0] += 1
    return counts[0]


def from_draws(draw):
    return lambda: 9 * (draw() < 0.25)


# Each makes a function whose result is at most 5 for two calls or more, and passes 5 within twelve.
COUNTERS = {
    "count": in_closure,
    "calls": in_global,
    "settings.count": in_python_module,
    "count (class)": in_class,
    "advance.count": Slotted,
    "func.0": lambda: functools.partial(nn.Sequential(Inner()), None),
    "args (list)": lambda: functools.partial(increment, [0]),
    "args (array)": lambda: functools.partial(increment, np.zeros(1)),
    "args (count)": lambda: functools.partial(next, itertools.count()),
    "args (iterator)": lambda: functools.partial(next, iter(range(99))),
    "args (generator)": lambda: functools.partial(next, (k for k in range(99))),
    "draw (Generator)": lambda: from_draws(np.random.default_rng(0).random),
    "draw (RandomState)": lambda: from_draws(np.random.RandomState(35).rand),
    "draw (Random)": lambda: from_draws(random.Random(2).random),
}


@pytest.mark.parametrize("name", COUNTERS)
def test_state_that_acts_late_gives_the_loops_result(name):
    def run(scan):
        advance = COUNTERS[name]()
        return scan(lambda h, x: (h + x if advance() <= 5 else h - x, h), H, XS)

    with pytest.warns(UserWarning, match=f"it changes .*{name.split()[0]}.*test_scan_purity.py:") as caught:
        ours = [run(rt.scan) for _ in range(2)]
    assert len(caught) == 1
    torch.testing.assert_close(ours, [run(plain_loop)] * 2, rtol=0, atol=0)


GLOBAL_DRAWS = {
    "random": lambda: from_draws(random.random),
    "numpy": lambda: from_draws(np.random.rand),
}


@pytest.mark.parametrize("name", COUNTERS | GLOBAL_DRAWS)
def test_state_that_a_flag_turns_on_after_the_fused_loop_gives_the_loops_result(name):
    def run(scan):
        random.seed(2)
        np.random.seed(35)
        advance, is_on = (COUNTERS | GLOBAL_DRAWS)[name](), False

        def step(h, x):
            return h - x if is_on and advance() > 5 else h + x, h

        results = [scan(step, H, XS) for _ in range(2)]
        is_on = True
        with pytest.warns(UserWarning, match="plain loop") if scan is rt.scan else contextlib.nullcontext():
            results.append(scan(step, H, XS))
        is_on = False
        rt._scan._warned.clear()
        return [*results, scan(step, H, XS)]

    ours = run(rt.scan)
    assert not torch.equal(ours[2][0], ours[1][0])
    torch.testing.assert_close(ours, run(plain_loop))


def test_a_delay_line_of_zeros_is_found():
    def run(scan):
        line = collections.deque([torch.zeros(2, 3) for _ in range(4)], 4)

        def step(h, x):
            line.append(h + x + line[0])
            return line[-1], h

        return scan(step, H, XS)

    with pytest.warns(UserWarning, match="it changes line"):
        torch.testing.assert_close(run(rt.scan), run(plain_loop))


@pytest.mark.parametrize("steps", [1, 2, 12])
def test_a_list_gets_every_step(steps):
    kept = [None] * 5000

    def step(h, x):
        kept.append((h + x).tanh())
        return kept[-1], kept[-1]

    with pytest.warns(UserWarning, match="it changes kept") if steps > 1 else contextlib.nullcontext():
        _, ys = rt.scan(step, H, XS[:steps])
    assert torch.equal(torch.stack(kept[5000:]), ys)


def test_a_hook_that_collects_is_seen_though_it_comes_after_the_fused_loop():
    cell, kept = nn.GRUCell(3, 3), []

    def step(h, x):
        return (cell(x, h),) * 2

    rt.scan(step, H, XS)
    hook = cell.register_forward_hook(lambda _cell, _inputs, h: kept.append(h))
    with pytest.warns(UserWarning, match="it changes kept"):
        _, ys = rt.scan(step, H, XS)
    assert torch.equal(torch.stack(kept), ys)
    hook.remove()
    rt._scan._warned.clear()
    rt.scan(step, H, XS)
    assert len(rt._scan._known) == 2


class Keeping(nn.Module):
    """Takes its state as an argument and also keeps it, as snnTorch's neurons do, and fills a cache."""

    def __init__(self):
        super().__init__()
        self.cache, self.log, self.data = {}, logging.getLogger(__name__), [[k] * 500 for k in range(500)]

    def forward(self, x, h):
        if "decay" not in self.cache:
            self.cache["decay"] = 0.5
        self.log.debug("a step")
        self.h = h
        self.h = self.h * self.cache["decay"] + x
        self.last = {"pair": (self.h, x)}
        return self.h


def with_hook():
    cell = nn.GRUCell(3, 3)
    cell.register_forward_hook(lambda _cell, _inputs, h: h / 2)
    return cell


CELLS = {
    "keeping": Keeping,
    "hook": with_hook,
    "swapped": lambda: rt.accelerate(nn.GRUCell(3, 3)),
    "drop-in": lambda: rt.GRUCell(3, 3),
    "weight_norm": lambda: nn.utils.weight_norm(nn.GRUCell(3, 3), "weight_hh"),
    "parametrize": lambda: parametrizations.weight_norm(rt.GRUCell(3, 3), "weight_hh"),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm:FutureWarning")
@pytest.mark.parametrize("name", CELLS)
def test_what_is_not_state_is_fused_and_soon_cached(name):
    cell = CELLS[name]()

    def step(h, x):
        return (cell(x, h),) * 2

    results = [rt.scan(step, H, XS) for _ in range(6)]
    assert len(rt._scan._known) <= 2  # the first call may fill a cache, which the others do not
    torch.testing.assert_close(results, [plain_loop(step, H, XS)] * 6)


def test_a_profiler_in_reach_is_not_state():
    cell = nn.GRUCell(3, 3)
    with torch.profiler.profile() as cell.profiler:
        rt.scan(lambda h, x: (cell(x, h), h), H, XS)


def test_a_lone_step_is_called_once_and_its_loop_serves_no_longer_call():
    seen = []

    def step(h, x):
        seen.append(h)
        return h + x, h * x

    assert rt.scan(step, torch.ones(2), torch.ones(1, 2))[0].tolist() == [2, 2]
    assert len(seen) == 1
    with pytest.warns(UserWarning, match="changes seen"):
        rt.scan(step, torch.ones(2), torch.ones(5, 2))
    assert len(seen) == 6


@pytest.mark.filterwarnings("error")
def test_a_step_with_a_profiler_range_fuses():
    def step(h, x):
        with torch.profiler.record_function("cell"):
            return h + x, h

    assert rt.scan(step, torch.ones(2), torch.ones(5, 2))[0].tolist() == [6, 6]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["GRUCell", "LSTMCell"])
@torch.no_grad()
def test_a_frozen_cell_fuses(kind):
    cell, x = rt.freeze(getattr(torch.nn, kind)(3, 4)), torch.randn(5, 2, 3)
    expected = first = cell(x[0])
    for frame in x:
        expected = cell(frame, expected)
    found, _ = rt.scan(lambda h, frame: (cell(frame, h), None), first, x)
    torch.testing.assert_close(found, expected)
