"""Faults that users have met in other engines' recurrent layers."""

import os

import pytest
import torch
from helpers import LAYERS, assert_same_bits, flat, loss_of, run_python, with_gradients
from torch.nn.utils.rnn import pack_sequence
from torch.utils.checkpoint import checkpoint

import rondel
import rondel.torch as rt

every_layer = pytest.mark.parametrize("kind", LAYERS)


def test_a_packed_batch_costs_the_sum_of_its_lengths():
    """pytorch/pytorch#149194. The C++ tests count the rows that the kernels take; bench/ has the times."""
    ours = rt.LSTM(3, 5)

    def saved_values_and_nodes(lengths):
        y = ours(pack_sequence([torch.zeros(length, 3) for length in lengths]))[0].data
        return y.grad_fn.saved_tensors[0].numel(), y.grad_fn.name()

    assert saved_values_and_nodes([970, 10, 10, 10]) == saved_values_and_nodes([250] * 4)


@every_layer
def test_the_final_state_is_that_at_each_rows_own_length(kind):
    """pytorch/rl#3711."""
    ours, x = getattr(rt, kind)(3, 5, 2, bidirectional=True), torch.randn(9, 2, 3)
    assert_same_bits([state[:, 0] for state in flat(ours(x, lengths=[4, 9])[1])], ours(x[:4, 0])[1])


def test_restoring_the_generator_replays_dropout():
    """pytorch/pytorch#104697."""
    ours, x = rt.LSTM(3, 5, 2, dropout=0.5), torch.randn(9, 2, 3)
    ours(x)
    state = torch.get_rng_state()
    first = with_gradients(ours, x)
    assert not torch.equal(ours(x)[0], first[0])
    torch.set_rng_state(state)
    assert_same_bits(with_gradients(ours, x), first)

    state = torch.get_rng_state()
    ours.eval()(x)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_replays_dropout(reentrant):
    """pytorch/pytorch#104697."""
    ours, x = rt.LSTM(3, 5, 2, dropout=0.5), torch.randn(9, 2, 3, requires_grad=True)
    results = []
    for run in (lambda: ours(x)[0], lambda: checkpoint(lambda x: ours(x)[0], x, use_reentrant=reentrant)):
        torch.manual_seed(5)
        ours.zero_grad()
        loss_of(run()).backward()
        results.append([parameter.grad for parameter in ours.parameters()])
    assert_same_bits(*results)


@every_layer
def test_output_does_not_change_with_the_batch_size(kind):
    """tensorflow/tensorflow#11610."""
    ours, x = getattr(rt, kind)(300, 77, 2), torch.randn(5, 100, 300)
    whole = ours(x)[0]
    for batch in (1, 2, 7, 64):
        assert torch.equal(ours(x[:, :batch])[0], whole[:, :batch])


@every_layer
def test_no_subnormal_lingers_in_state_or_gradients(kind):
    """oneapi-src/oneDNN#561."""
    x = torch.zeros(600, 2, 3)
    x[0] = 1
    y, *state = flat(getattr(rt, kind)(3, 5, bias=False)(x.requires_grad_()))
    for tensor in (y, *state, *torch.autograd.grad(y[-1].sum(), x)):
        assert not ((tensor != 0) & (tensor.abs() < torch.finfo().tiny)).any()
    assert not y[-1].any()


def test_memory_is_flat_over_ten_thousand_calls_from_changing_threads():
    """pytorch/pytorch#41486."""
    growth = run_python(
        """
        import ctypes, torch, rondel.torch as rt
        from concurrent.futures import ThreadPoolExecutor
        layer = rt.LSTM(16, 64)

        def call(index):
            y, _ = layer(torch.ones(1 + index % 20, 8, 16))
            torch.autograd.grad(y.sum(), layer.weight_hh_l0)

        def resident_after(pools):
            for _ in range(pools):
                with ThreadPoolExecutor(4) as pool:
                    list(pool.map(call, range(50)))
            ctypes.CDLL(None).malloc_trim(0)  # what malloc keeps for reuse comes and goes by 20 MB
            return int(open("/proc/self/statm").read().split()[1])

        warm = resident_after(20)
        print(resident_after(200) - warm)
        """
    )
    assert int(growth) * os.sysconf("SC_PAGESIZE") < 16 << 20


@every_layer
def test_an_empty_batch_gives_empty_output(kind):
    """Aborts ONNX Runtime. Zero steps raise here as in PyTorch; the C++ tests run them."""
    y, *rest = with_gradients(getattr(rt, kind)(3, 5, 2, dropout=0.5), torch.zeros(4, 0, 3))
    assert y.shape == (4, 0, 5)
    assert not any(tensor.any() for tensor in rest)


@every_layer
def test_nan_comes_out_in_its_own_sequence_only(kind):
    """ONNX Runtime turns it into ordinary numbers."""
    ours, x = getattr(rt, kind)(3, 5, 2), torch.randn(6, 3, 3)
    clean = ours(x)[0]
    x[2, 1, 0] = torch.nan
    y = ours(x)[0]
    assert y[2:, 1].isnan().all()
    assert_same_bits([y[:2], y[:, ::2]], [clean[:2], clean[:, ::2]])


def test_a_row_of_length_zero_keeps_its_state():
    """ONNX Runtime zeroes it."""
    state = torch.randn(1, 2, 5), torch.randn(1, 2, 5)
    y, final = rt.LSTM(3, 5)(torch.randn(4, 2, 3), state, lengths=[0, 4])
    assert not y[:, 0].any()
    assert_same_bits([part[:, 0] for part in final], [part[:, 0] for part in state])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_length_above_the_padded_size_names_its_row(dtype):
    """PyTorch accepts it."""
    with pytest.raises(rondel.Error, match=r"lengths\[1\] is 5, expected 0 to 4"):
        rt.LSTM(3, 5, dtype=dtype)(torch.zeros(4, 2, 3, dtype=dtype), lengths=[4, 5])
