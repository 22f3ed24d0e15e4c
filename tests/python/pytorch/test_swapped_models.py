"""A swapped model in the hands of other tools, with users' subclasses, and under `accelerated`."""

import abc
import copy
import functools
import io
import pickle
import warnings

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
    on_kernels,
    pair,
    ran_on_rondel,
    run_python,
    with_gradients,
)
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.flop_counter import FlopCounterMode

import rondel.torch as rt

pytestmark = pytest.mark.filterwarnings("ignore")
every_module = pytest.mark.parametrize("kind", LAYERS + CELLS)


class Net(nn.Module):
    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def forward(self, x):
        return self.rnn(x)


@every_module
def test_a_swapped_module_keeps_its_class_and_counts_as_a_drop_in(kind):
    stock, ours = pair(kind, 3, 5)
    assert type(ours) is type(stock)
    assert isinstance(ours, getattr(rt, kind))
    assert not isinstance(stock, getattr(rt, kind))
    assert vars(rt.restore(ours)).keys() == vars(stock).keys()
    assert not isinstance(ours, getattr(rt, kind))


def test_a_subclass_of_a_drop_in_may_be_abstract():
    class Base(rt.GRU, abc.ABC):
        pass

    assert not isinstance(rt.accelerate(nn.GRU(1, 1)), Base)


@every_module
@pytest.mark.parametrize("prepare", [rt.accelerate, rt.freeze])
def test_flop_counter_mode_counts_the_stock_ops(kind, prepare):
    def count(module):
        with FlopCounterMode(display=False) as counter:
            with_gradients(module, torch.ones(4, 3))
        return counter.get_total_flops()

    stock, ours = pair(kind, 3, 5)
    assert count(prepare(ours)) == count(stock)


@needs_torchscript
@every_module
@pytest.mark.parametrize("prepare", [rt.accelerate, rt.freeze])
def test_scripting_and_dynamic_quantisation(kind, prepare):
    (stock, ours), x = map(Net, pair(kind, 3, 5)), torch.randn((4, 3) if kind in CELLS else (4, 2, 3))
    prepare(ours)
    assert_same_bits(torch.jit.script(ours)(x), torch.jit.script(stock)(x))
    quantised = [torch.ao.quantization.quantize_dynamic(model) for model in (ours, stock)]
    assert type(quantised[0].rnn) is type(quantised[1].rnn)
    assert_close(quantised[0](x), quantised[1](x))


class OwnMethod(nn.LSTM):
    def __init__(self):
        super().__init__(3, 5, 2)
        self.recurrent_dropout = 0.5  # which means nothing to Rondel here


class OwnForward(nn.LSTM):
    def __init__(self):
        super().__init__(3, 5, 2, batch_first=True, bidirectional=True, proj_size=2)

    def forward(self, x):
        return 2 * super().forward(x)[0]


class OwnPacking(nn.GRU):
    def __init__(self):
        super().__init__(3, 5)

    def forward(self, x):
        return nn.GRU.forward(self, pack_padded_sequence(x, [2, 4], enforce_sorted=False))


class OwnPermutation(nn.RNN):
    def __init__(self):
        super().__init__(3, 5, nonlinearity="relu")

    def permute_hidden(self, hx, permutation):
        return hx + 1


class OwnCell(nn.LSTMCell):
    def __init__(self):
        super().__init__(3, 5)

    def forward(self, x):
        return super().forward(x[1], super().forward(x[0]))


def doubling(forward, x):
    return forward(2 * x)


def wrapped():
    layer = nn.GRU(3, 5)
    layer.forward = functools.partial(doubling, layer.forward)
    return layer


def pickled(module):
    return pickle.loads(pickle.dumps(module))


OWN = [OwnMethod, OwnForward, OwnPacking, OwnPermutation, OwnCell, wrapped]


@pytest.mark.parametrize("make", OWN)
@pytest.mark.parametrize("copied", [lambda module: module, copy.deepcopy, pickled])
def test_a_users_own_layer_runs_on_the_kernels(make, copied):
    stock, x = make(), torch.randn(4, 2, 3)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ours = copied(rt.accelerate(copy.deepcopy(stock)))
    with on_kernels():
        found = with_gradients(ours, x)
        frozen = rt.freeze(ours)(x)
    assert_close(found, with_gradients(stock, x))
    assert_close(frozen, stock(x))
    assert not flat(frozen)[0].requires_grad
    assert vars(rt.restore(ours)).keys() == vars(stock).keys()
    assert_same_bits(ours(x), stock(x))


@pytest.mark.parametrize("make", [OwnMethod, OwnForward, OwnCell, functools.partial(nn.LSTM, 3, 5)])
@needs_recent_torch
def test_a_swapped_layer_compiles_whole_and_exports(make):
    torch._dynamo.reset()
    ours, x = rt.accelerate(Net(make())), torch.randn(4, 2, 3)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_same_bits(compiled(x), ours(x))
    assert_close(with_gradients(compiled, x), with_gradients(ours, x))
    assert_same_bits(torch.export.export(ours, (x,)).module()(x), ours(x))


@pytest.mark.parametrize("make", [OwnForward, OwnCell, functools.partial(nn.LSTM, 3, 5)])
def test_a_swapped_layer_compiles_in_any_version(make):
    torch._dynamo.reset()
    ours, x = rt.accelerate(Net(make())), torch.randn(4, 2, 3)
    assert_close(with_gradients(torch.compile(ours, backend="aot_eager"), x), with_gradients(ours, x))


def test_a_swapped_cell_compiles_whole_in_any_version():
    torch._dynamo.reset()
    ours, x = rt.accelerate(Net(nn.GRUCell(3, 5))), torch.randn(4, 3)
    assert_close(torch.compile(ours, fullgraph=True, backend="aot_eager")(x), ours(x))


@pytest.mark.parametrize(("name", "version"), [("scan", "2.11"), ("export", "2.13")])
def test_a_feature_that_needs_a_newer_pytorch_says_so(name, version):
    printed = run_python(f"""
        import torch
        import torch._dynamo
        torch.__version__ = type(torch.__version__)("2.4.1+cpu")
        import rondel.torch as rt
        try:
            rt.{name}()
        except RuntimeError as error:
            print(error)
    """)
    assert printed == f"rondel.torch.{name} needs PyTorch {version} or later, and this is 2.4.1+cpu\n"


def test_compiled_training_of_a_stock_lstm_is_left_alone():
    torch._dynamo.reset()
    stock, x = Net(nn.LSTM(3, 5)), torch.randn(4, 2, 3)
    torch.compile(rt.accelerate(copy.deepcopy(stock)), backend="aot_eager")(x)
    assert_close(with_gradients(torch.compile(stock, backend="aot_eager"), x), with_gradients(stock, x))


@pytest.mark.parametrize("copied", [copy.deepcopy, pickled])
def test_a_wrapper_made_after_the_swap_is_kept(copied):
    (stock, ours), x = pair("GRU", 3, 5), torch.randn(4, 3)
    ours.forward = functools.partial(doubling, ours.forward)
    with on_kernels():
        found = copied(ours)(x)
    assert_close(found, stock(2 * x))
    assert_same_bits(rt.restore(ours)(x), stock(2 * x))


@pytest.mark.parametrize(
    "copied", [copy.copy, copy.deepcopy, pickled, lambda m: m._replicate_for_data_parallel()]
)
def test_a_copy_runs_its_own_forward(copied):
    ours = copied(rt.freeze(nn.GRU(3, 5)))
    assert ours.forward.__self__ is ours
    assert rt.explain(ours)[0].reason.endswith("frozen")


@pytest.mark.parametrize("prepare", [rt.accelerate, rt.freeze])
def test_a_weight_that_is_set_only_before_each_call(prepare):
    (stock, ours), x = pair("LSTM", 3, 5), torch.randn(4, 3)
    del ours.weight_hh_l0
    ours._init_flat_weights()
    assert rt.explain(prepare(ours))[0].engine == "rondel"
    ours.weight_hh_l0 = 1 * stock.weight_hh_l0
    with on_kernels():
        found = ours(x)
    assert_close(found, stock(x))


class OwnLoop(nn.GRUCell):
    def forward(self, x):
        return (x @ self.weight_ih.T).tanh()


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: OwnLoop(3, 5), "its forward does not call the stock one"),
        (lambda: nn.GRU(3, 5).double(), "the dtype is torch.float64"),
        (lambda: torch.ao.nn.quantized.dynamic.LSTM(3, 5), "it is a torch.ao"),
        pytest.param(lambda: torch.jit.script(nn.GRU(3, 5)), "it is compiled by", marks=needs_torchscript),
    ],
)
def test_a_layer_that_stays_on_pytorch_is_named(make, reason):
    with pytest.warns(UserWarning, match=rf"rnn \(\w+\): {reason}") as caught:
        rt.accelerate(Net(make()))
    assert caught[-1].filename == __file__


@pytest.mark.parametrize("make", [*OWN[:3], OwnCell, wrapped, functools.partial(nn.GRU, 3, 5)])
def test_accelerated_covers_models_made_inside_it(make):
    x = torch.randn(4, 2, 3)
    with rt.accelerated():
        model = make()
        with rt.accelerated():
            assert rt.explain(model)[0].engine == "rondel"
        with on_kernels():
            found = with_gradients(model, x)
        assert b"rondel" not in pickle.dumps(model)
    assert not ran_on_rondel(flat(model(x))[0])
    assert_close(found, with_gradients(model, x))


def test_accelerated_keeps_the_own_steps_of_a_subclass():
    model, x = OwnPermutation(), torch.randn(4, 2, 3)
    with rt.accelerated(), on_kernels():
        found = model(x)
    assert_close(found, model(x))


def test_accelerated_ends_on_an_error():
    before = nn.LSTM.forward
    with pytest.raises(ZeroDivisionError), rt.accelerated():
        _ = 1 / 0
    assert nn.LSTM.forward is before


def test_what_is_saved_under_accelerated_loads_without_rondel(tmp_path):
    with rt.accelerated():
        model = nn.Sequential(nn.GRU(3, 5))
        model(torch.ones(1, 3))[0].sum().backward()
        torch.save(model, tmp_path / "model.pt")
    printed = run_python(f"""
        import sys, torch
        sys.modules["rondel"] = None
        model = torch.load({str(tmp_path / "model.pt")!r}, weights_only=False)
        print(model(torch.ones(1, 3))[0].sum().item())
    """)
    assert float(printed) == pytest.approx(model(torch.ones(1, 3))[0].sum().item())


def test_a_saved_swapped_model_still_takes_lengths():
    file = io.BytesIO()
    torch.save(rt.accelerate(nn.GRU(3, 5)), file)
    y, _ = torch.load(io.BytesIO(file.getvalue()), weights_only=False)(torch.ones(4, 2, 3), lengths=[4, 1])
    assert not y[1:, 1].any()
