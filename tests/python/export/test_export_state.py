"""State that a module keeps between calls becomes the state of its model's streams."""

import collections
import copy
import dataclasses
import threading
import types

import numpy as np
import pytest
import torch
from torch import nn

import rondel
import rondel.torch as rt


@dataclasses.dataclass
class Pair:
    h: torch.Tensor
    c: torch.Tensor


class Keeper(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.lock, self.norm = step, threading.Lock(), nn.BatchNorm1d(3)
        self.normed = lambda x: self.norm(x)
        self.lstm, self.cell = nn.LSTM(3, 4), nn.LSTMCell(3, 4)
        self.register_buffer("total", torch.arange(3.0))
        self.register_buffer("ring", torch.zeros(3, 2, 3), persistent=False)
        self.last, self.count, self.is_first, self.log = None, 0, True, []
        self.helper = types.SimpleNamespace(past=[torch.zeros(3)], lock=threading.Lock())
        self.queue = collections.deque([torch.full((2, 3), float(k)) for k in range(4)], 4)
        self.pair, self.also_total = Pair(torch.ones(2, 4), torch.ones(2, 4)), self.total
        self.spectrum = torch.tensor([1 + 2j, 3j, -1])
        self.trained = (2 * self.norm.weight,)  # which deepcopy refuses

    def forward(self, x):
        return self.step(self, x)


def in_place(self, x):
    self.total += x.sum(0)
    return x + self.also_total


def through_data(self, x):
    self.total.data.mul_(0.5).add_(x.mean(0))
    return self.total


def as_data(self, x):
    self.total.data = self.total * 0.5 + x.mean(0)
    return self.total


def none_at_first(self, x):
    y, self.last = self.lstm(x[None], self.last)
    return y[0]


def zeros_at_first(self, x):
    if self.last is None:
        self.last = x.new_zeros(x.shape[0], 4), x.new_zeros(x.shape[0], 4)
    self.last = tuple(each.detach() for each in self.cell(x, self.last))
    return self.last[0]


def in_a_dataclass(self, x):
    self.pair = Pair(*self.cell(x, (self.pair.h, self.pair.c)))
    return self.pair.h


def delayed(self, x):
    y, self.last = x if self.last is None else self.last, x
    return y


def in_a_helper(self, x):
    self.helper.past.append(x.sum(0))
    return x + self.helper.past.pop(0)


def in_a_queue(self, x):
    oldest = self.queue[0]
    self.queue.append(x)
    return oldest


def from_the_first_call(self, x):
    self.last = x.mean(0) if self.last is None else self.last
    return x - self.last


def flagged(self, x):
    y, self.is_first = -x if self.is_first else x, False
    return y


def counted(self, x):
    self.count += 1
    return x / self.count


def in_a_float(self, x):
    self.count = 0.5 * self.count + x.abs().mean().item()
    return x * self.count


def at_a_position(self, x):
    self.count += x.shape[0]
    return x + torch.arange(100.0)[self.count : self.count + x.shape[0], None]


def in_a_ring(self, x):
    self.ring[self.count] = x
    self.count = (self.count + 1) % 3
    return self.ring.sum(0)


def a_clock(self, x):
    self.total = self.total + 1
    return x * self.total


def growing(self, x):
    self.last = x[None] if self.last is None else torch.cat([self.last, x[None]])
    return self.last.softmax(0)[-1]


def windowed(self, x):
    self.ring = torch.cat([self.ring[1:], x[None]])
    return self.lstm(self.ring)[0][-1]


def rotating(self, x):
    self.spectrum = self.spectrum * 0.5j + x[0]
    return self.spectrum.abs()


STEPS = [
    *(
        in_place,
        through_data,
        as_data,
        none_at_first,
        zeros_at_first,
        in_a_dataclass,
        delayed,
        in_a_helper,
        in_a_queue,
    ),
    *(
        from_the_first_call,
        flagged,
        counted,
        in_a_float,
        at_a_position,
        in_a_ring,
        a_clock,
        growing,
        windowed,
        rotating,
    ),
]


def assert_streams_as(stream, module, frames):
    with torch.no_grad():
        for x in frames:
            np.testing.assert_allclose(stream.step({"x": x})["output"], module(x), atol=1e-5, strict=True)


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.__name__)
def test_state_is_carried_even_if_the_example_is_silence(step, tmp_path):
    module = Keeper(step)
    rt.export(module, (torch.zeros(2, 3),)).save(tmp_path / "m.rondel")
    assert (module.last, module.count, module.total.tolist(), module.training) == (None, 0, [0, 1, 2], True)
    stream, frames = rondel.load(tmp_path / "m.rondel").stream(), torch.randn(9, 2, 3)
    assert [port.name for port in stream.inputs + stream.outputs] == ["x", "output"]
    first = stream.step({"x": frames[0]})
    stream.reset()
    np.testing.assert_equal(stream.step({"x": frames[0]}), first)
    stream.reset()
    assert_streams_as(stream, module, frames)


def test_state_that_is_made_at_the_first_call_follows_the_batch():
    module = Keeper(none_at_first)
    model = rt.export(module, (torch.randn(1, 3),))
    assert dict(model.streaming.state) == {"last.0": "last.0.next", "last.1": "last.1.next"}
    assert not model.streaming.initial
    assert_streams_as(model.stream(), module, torch.randn(4, 5, 3))
    with pytest.raises(rondel.Error, match="it is state, which a stream would carry"):
        model.run({"x": torch.randn(1, 3)})


def test_a_stream_starts_where_the_module_has_got_to():
    module = Keeper(none_at_first)
    for x in torch.randn(3, 2, 3):
        module(x)
    assert_streams_as(rt.export(module, (torch.randn(2, 3),)).stream(), module, torch.randn(4, 2, 3))


def test_a_learned_first_state_is_kept_though_the_example_ignores_it():
    class Policy(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.first, self.h = nn.GRUCell(3, 4), nn.Parameter(torch.randn(1, 4)), None

        def forward(self, x, starts):
            self.h = self.cell(x, (self.first if self.h is None else self.h) * ~starts)
            return self.h

    module, x, starts = Policy(), torch.randn(1, 3), torch.tensor([[False]])
    found = rt.export(module, (x, ~starts)).stream().step({"x": x, "starts": starts})["output"]
    np.testing.assert_allclose(found, module(x, starts).detach(), atol=1e-6)


OUTSIDE = [torch.zeros(3)]


def outside(self, x):
    OUTSIDE[0] = OUTSIDE[0] + x.sum(0)
    return x + OUTSIDE[0]


def branching(self, x):
    self.count += 1
    return x if self.count < 1000 else -x


def listed(self, x):
    self.log.append(x)
    return torch.stack(self.log).mean(0)


def in_numpy(self, x):
    self.last = np.ones(3, "f4") if self.last is None else self.last * 2
    return x * torch.from_numpy(self.last)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (outside, "a tensor outside the module changes"),
        (branching, "on self.count, which changes from call to call"),
        (listed, "self.log.1 changes .* keep a buffer of one length"),
        (in_numpy, "self.last changes .* only tensors"),
        (lambda self, x: torch.distributions.Normal(x, 1).sample(), "a distribution's mode"),
    ],
)
def test_what_cannot_be_state_is_named(step, message):
    with pytest.raises(rondel.Error, match=message):
        rt.export(Keeper(step), (torch.zeros(2, 3),))


def test_a_cache_and_a_note_are_no_state():
    def step(self, x):
        self.last = x.new_ones(3).cumsum(0) if self.last is None else self.last
        self.count, self.total = x.sum().item(), x.sum(0)
        self.log.append(x)
        return self.normed(x) * self.last

    module, x = Keeper(step).eval(), torch.randn(5, 3)
    before = copy.deepcopy(module.state_dict())
    model = rt.export(module, (torch.randn(2, 3),))
    torch.testing.assert_close(module.state_dict(), before)
    assert (module.last, module.log) == (None, [])
    np.testing.assert_allclose(model.run({"x": x})["output"], module(x).detach(), atol=1e-6)


def test_a_module_that_keeps_state_over_whole_blocks_streams_along_time():
    class Beats(nn.Module):
        def __init__(self):
            super().__init__()
            self.front, self.gru, self.h = (
                nn.Linear(6, 4),
                nn.GRU(4, 4, batch_first=True),
                torch.randn(1, 1, 4),
            )

        def forward(self, x):
            y, self.h = self.gru(self.front(x.reshape(-1, 6)).reshape(*x.shape[:2], 4), self.h)
            return y

    module = Beats()
    model = rt.export(module, torch.zeros(1, 1, 6))
    assert model.inputs[0].shape == (1, "steps", 6)
    for stream in model.stream(), model.stream(time={"x": 1}):
        assert_streams_as(stream, copy.deepcopy(module), torch.randn(1, 20, 6).split([1, 12, 7], 1))
