"""The `lengths` argument, on the kernels and where PyTorch's code runs."""

import copy

import numpy as np
import pytest
import torch
from helpers import LAYERS, assert_close, assert_same_bits, flat, with_gradients
from torch.nn.utils.rnn import pack_sequence

import rondel
import rondel.torch as rt

both_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("with_state", [False, True])
def test_float64_gives_what_the_kernels_give_and_neither_reads_padding(kind, batch_first, with_state):
    ours = getattr(rt, kind)(3, 5, 2, batch_first=batch_first, bidirectional=True)
    lengths = [2, 0, 4, 3]
    padded = torch.randn(5, 4, 3)
    padded[torch.arange(5)[:, None] >= torch.tensor(lengths)] = torch.nan
    state = torch.randn(4, 4, 5)

    def results(module, dtype):
        x, h = (t.to(dtype, copy=True).requires_grad_() for t in (padded, state))
        hx = None if not with_state else (h, 2 * h) if kind == "LSTM" else h
        leaves = [x, h] if with_state else [x]
        return with_gradients(
            module, x.transpose(0, 1) if batch_first else x, hx, lengths=lengths, leaves=leaves
        )

    assert_close(results(ours, torch.float32), results(copy.deepcopy(ours).double(), torch.float64))


@pytest.mark.parametrize(
    "form", [tuple, np.array, torch.tensor, lambda v: torch.tensor(v, dtype=torch.int32)]
)
def test_takes_any_sequence_of_integers(form):
    ours, x = rt.GRU(3, 5), torch.randn(4, 2, 3)
    assert_same_bits(ours(x, lengths=form([1, 3])), ours(x, lengths=[1, 3]))


def test_unbatched_input_takes_one_length():
    ours, x = rt.LSTM(3, 5), torch.randn(4, 3)
    assert_same_bits(ours(x, lengths=2)[1], ours(x[:2])[1])


def test_lengths_may_change_after_forward():
    ours, x, lengths = rt.GRU(3, 5), torch.randn(4, 2, 3, requires_grad=True), torch.tensor([1, 3])
    expected = torch.autograd.grad(ours(x, lengths=lengths)[0].sum(), x)
    y, _ = ours(x, lengths=lengths)
    lengths += 1
    assert_same_bits(torch.autograd.grad(y.sum(), x), expected)


@both_dtypes
def test_an_empty_batch_has_no_lengths(dtype):
    result = rt.LSTM(3, 5, dtype=dtype)(torch.zeros(4, 0, 3, dtype=dtype), lengths=[])
    assert [t.shape for t in flat(result)] == [(4, 0, 5), (1, 0, 5), (1, 0, 5)]


@both_dtypes
@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([1, -1], r"GRU: lengths\[1\] is -1, expected 0 to 4"),
        ([1, 2, 3], r"GRU: lengths has shape \[3\], expected \[2\]"),
        ([[1, 2]], r"lengths has shape \[1, 2\], expected \[2\]"),
        ([1.0, 2.5], "lengths has dtype torch.float32, expected an integer type"),
        ([True, False], "lengths has dtype torch.bool"),
        ("12", "lengths is not a sequence of integers"),
    ],
)
def test_bad_lengths_are_named(dtype, lengths, message):
    with pytest.raises(rondel.Error, match=message):
        rt.GRU(3, 5, dtype=dtype)(torch.zeros(4, 2, 3, dtype=dtype), lengths=lengths)


def test_a_packed_sequence_has_its_own_lengths():
    with pytest.raises(rondel.Error, match="lengths is given with a PackedSequence"):
        rt.GRU(3, 5)(pack_sequence([torch.zeros(2, 3)]), lengths=[2])
