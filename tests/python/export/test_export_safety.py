"""An exported model is right at every size that it accepts, and exporting disturbs nothing."""

import math
import queue
import threading

import numpy as np
import pytest
import torch
from test_export import Function, assert_as_module
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import rondel
import rondel.torch as rt

# A function of x [batch, steps, 6], and sizes that it treats as it does [2, 8], and otherwise.
BRANCHES = {
    "far": (lambda x: x[:, -5000:] if x.shape[1] > 5000 else x, (3, 5000), (2, 5001)),
    "remainder": (lambda x: -x if x.size(1) % 4 else x, (1, 4), (2, 9)),
    "one": (lambda x: x if x.size(0) > 1 else -x, (2, 1), (1, 8)),
    "none": (lambda x: x if x.size(1) > 0 else x.sum(), (1, 1), (2, 0)),
    "two sizes": (lambda x: x if x.size(0) < x.size(1) else -x, (6, 7), (7, 7)),
    "ratio": (lambda x: x if math.ceil(x.size(1) / 3.5) < 4 else -x, (2, 10), (2, 11)),
    "after an op's own test": (lambda x: x.mT.contiguous() * (2 if x.size(1) == 1 else 1), (1, 3), (2, 1)),
    "squeeze": (lambda x: x.squeeze().softmax(1), (3, 2), (1, 8)),
    "squeeze of an axis": (lambda x: x.squeeze(1).sum(1), (1, 2), (2, 1)),
    "constant result": (lambda x: torch.ones(1) * (3 if x.size(1) > 20 else 4), (5, 20), (2, 21)),
    "inside an op": (lambda x: functional.adaptive_avg_pool1d(x.mT, 4), (2, 12), (2, 9)),
}


@pytest.mark.filterwarnings("ignore:the module's code fixes")
@pytest.mark.parametrize("name", BRANCHES)
def test_the_other_side_of_a_branch_is_refused(name, tmp_path):
    function, same, other = BRANCHES[name]
    module = Function(function)
    rt.export(module, (torch.zeros(2, 8, 6),)).save(tmp_path / "m.rondel")  # on zeros, the sides agree
    model = rondel.load(tmp_path / "m.rondel")
    assert_as_module(model, module, (torch.randn(*same, 6),))
    with pytest.raises(rondel.Error, match=r"x\.shape\[\d\]|Reshape"):
        model.run({"x": torch.randn(*other, 6)})


def test_a_branch_in_code_that_has_no_file_is_seen():
    model = rt.export(Function(eval("lambda x: -x if x.shape[0] == 1 else x", {})), (torch.zeros(2, 3),))
    with pytest.raises(rondel.Error, match=r"x\.shape\[0\] != 1"):
        model.run({"x": torch.ones(1, 3)})


@pytest.mark.filterwarnings("ignore:the module's code fixes")
def test_an_example_on_the_side_for_a_size_of_one_keeps_that_side():
    module = Function(lambda x: x.squeeze(0).sum(0))
    model = rt.export(module, (torch.randn(1, 8, 6),))
    assert_as_module(model, module, (torch.randn(1, 3, 6),))
    assert model.inputs[0].shape[0] == 1


def test_sizes_that_were_taken_for_equal_must_be():
    module = Function(lambda x, y: (x + y) / y.shape[0])
    model = rt.export(module, (torch.randn(4, 2), torch.randn(4, 2)))
    with pytest.raises(rondel.Error, match=r"shape\[0\] == "):
        model.run({"x": torch.ones(3, 2), "rest_0": torch.ones(1, 2)})


def test_division_floors():
    module = Function(
        lambda x: (x / -(-x.shape[0] // 4), x + (3 - x.shape[0]) // 2, x // 0.1, x.long() // -2)
    )
    model = rt.export(module, (torch.randn(8, 3),))
    for steps in 1, 2, 9:
        assert_as_module(model, module, (torch.tensor([1.0, -3.0, 0.7]).repeat(steps, 1),))


TABLE = torch.arange(12.0).view(4, 3)


@pytest.mark.parametrize(
    "function",
    [
        lambda ids: functional.embedding(ids, TABLE),
        lambda ids: TABLE.index_select(0, ids),
        lambda ids: TABLE.gather(0, ids[:, None]),
        lambda ids: TABLE[:, 0].scatter(0, ids, 9.0),
        lambda ids: functional.one_hot(ids, 4),
    ],
)
def test_negative_ids_are_refused_as_in_pytorch(function):
    model = rt.export(module := Function(function), (torch.tensor([0, 2]),))
    assert_as_module(model, module, (torch.tensor([3, 1, 0]),))
    with pytest.raises(rondel.Error, match=r"index -1 is out of range|non-negative"):
        model.run({"x": np.array([2, -1])})


def test_padding_does_not_cut_a_sequence_short():
    def padded(x, lengths, gru):
        return pad_packed_sequence(gru(pack_padded_sequence(x, lengths))[0], total_length=6)[0]

    module = Function(padded, nn.GRU(3, 2))
    model = rt.export(module, (torch.randn(3, 2, 3), torch.tensor([3, 1])))
    assert_as_module(model, module, (torch.randn(8, 2, 3), torch.tensor([6, 1])))
    with pytest.raises(rondel.Error, match="total_length"):
        model.run({"x": torch.randn(8, 2, 3), "rest_0": torch.tensor([7, 1])})


def test_other_threads_compute_as_usual_during_an_export():
    stock, frozen = nn.LSTM(64, 64), rt.freeze(nn.GRU(64, 64), "int8")
    x, lengths, found = torch.randn(5, 3, 64), torch.tensor([5, 2, 1]), queue.SimpleQueue()

    def work():
        y = pad_packed_sequence(stock(pack_padded_sequence(x, lengths))[0])[0]
        found.put((y.detach(), frozen(x)[0], module.training))

    def forward(x, gru):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        return gru(x)[0]

    module = Function(forward, nn.GRU(6, 2))
    work()
    rt.export(module, (torch.randn(4, 2, 6),))
    first = found.get()
    assert found.qsize() > 5
    while not found.empty():
        torch.testing.assert_close(found.get(), first, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "number",
    [
        lambda x: x.shape[0] // 4 + (x.shape[0] % 4 != 0),
        lambda x: int(x.shape[0] == 8) + 1,
        lambda x: 2 if x.is_same_size(torch.empty(8, 3)) else 1,
    ],
)
def test_a_test_of_a_size_that_is_used_as_a_number_is_kept(number):
    model = rt.export(Function(lambda x: x.sum(0) / number(x)), (torch.ones(5, 3),))
    with pytest.raises(rondel.Error, match="branch that was traced"):
        model.run({"x": torch.ones(8, 3)})


def test_what_a_module_does_on_eval_is_exported():
    class Tempered(nn.Module):
        factor = 1.0

        def train(self, mode=True):
            self.factor = 1.0 if mode else 0.25
            return super().train(mode)

        def forward(self, x):
            return x * self.factor

    module = Tempered()
    assert rt.export(module, (torch.ones(2),)).run({"x": torch.ones(2)})["output"].tolist() == [0.25, 0.25]
    assert (module.training, module.factor) == (True, 1.0)


@pytest.mark.parametrize(
    "function", [torch.log1p, torch.expm1, lambda x: torch.arange(0, x.shape[0] * 0.1, 0.1)]
)
def test_rounding_changes_no_small_value_and_no_count(function):
    x = torch.logspace(-20, 0, 11)
    (ours,) = rt.export(Function(function), (x[:7],)).run({"x": x}).values()
    np.testing.assert_allclose(ours, function(x), rtol=1e-6, strict=True)


calls = 0


def counting_in_a_global(x):
    global calls
    calls += 1
    return x * (1 if calls < 1000 else 2)


def test_a_list_that_is_only_appended_to_is_no_state():
    log = []

    def logging(x):
        log.append("called")
        return x * 2

    def reading(x):
        return logging(x) * (1 if len(log) < 1000 else 2)

    model = rt.export(Function(logging), (torch.ones(5, 2),))
    (y,) = model.run({model.inputs[0].name: np.ones((1, 2), "f4")}).values()
    assert y.tolist() == [[2, 2]]
    with pytest.raises(rondel.Error, match=r"^log.* changes from call to call"):
        rt.export(Function(reading), (torch.ones(5, 2),))


def test_python_state_that_acts_only_after_many_calls_is_refused():
    count, generator = [0], np.random.default_rng(0)

    def counting_in_a_closure(x):
        count[0] += 1
        return x * (1 if count[0] < 1000 else 2)

    for name, function in [
        ("calls", counting_in_a_global),
        (r"count\[0\]", counting_in_a_closure),
        ("generator", lambda x: x * (1 if generator.random() < 0.9999 else 2)),
    ]:
        with pytest.raises(rondel.Error, match=f"^{name} changes from call to call"):
            rt.export(Function(function), (torch.ones(5, 2),))
