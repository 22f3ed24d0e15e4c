import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from scipy import stats

import rondel
from rondel.random import Generator, PassTracker

COUNT = 200_000
CONTINUOUS = {
    "uniform": ((-2, 5), stats.uniform(-2, 7)),
    "normal": ((1, 3), stats.norm(1, 3)),
    "log_normal": ((0.5, 1.5), stats.lognorm(1.5, scale=np.exp(0.5))),
    "cauchy": ((-1, 2), stats.cauchy(-1, 2)),
    "exponential": ((4,), stats.expon(scale=0.25)),
}
dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])
layouts = pytest.mark.parametrize("cuda_blocks", [None, 7])


def fits(values, distribution, edges):
    """The p-value of a chi-squared test, with bins that end at `edges` and one beyond."""
    observed = np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)
    return stats.chisquare(observed, len(values) * np.diff([0, *distribution.cdf(edges), 1])).pvalue


@dtypes
@layouts
@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_distributions_fit(name, cuda_blocks, dtype):
    parameters, distribution = CONTINUOUS[name]
    values = getattr(Generator(11, cuda_blocks=cuda_blocks), name)(COUNT, *parameters, dtype=dtype)
    assert values.dtype == dtype
    assert np.isfinite(values).all()
    assert stats.kstest(values, distribution.cdf).pvalue > 1e-3
    assert fits(values, distribution, distribution.ppf([1e-4, 1e-3, 0.01, 0.99, 0.999, 0.9999])) > 1e-3
    assert abs(stats.spearmanr(values[::2], values[1::2]).statistic) < 0.015


@dtypes
@layouts
def test_discrete_distributions_and_masks_fit(cuda_blocks, dtype):
    g, ones = Generator(12, cuda_blocks=cuda_blocks), np.ones(COUNT, dtype)
    assert fits(g.geometric(COUNT, 0.2, dtype=dtype), stats.geom(0.2), np.arange(1, 30)) > 1e-3
    assert fits(g.geometric(COUNT, 1e-6, dtype=dtype), stats.geom(1e-6), np.arange(1, 20) * 2e5) > 1e-3
    assert fits(g.bernoulli(COUNT, 0.3, dtype=dtype), stats.bernoulli(0.3), [0]) > 1e-3
    each = g.bernoulli(p=np.stack([0.1 * ones, 0.8 * ones], 1))
    assert (
        min(fits(each[:, 0], stats.bernoulli(0.1), [0]), fits(each[:, 1], stats.bernoulli(0.8), [0])) > 1e-3
    )
    assert fits(g.dropout(ones, 0.25)[1], stats.bernoulli(0.75), [0]) > 1e-3
    assert stats.kstest(g.rrelu(-ones, 0.1, 0.4)[1], stats.uniform(0.1, 0.3).cdf).pvalue > 1e-3


def test_integers_and_permutations_fit():
    g = Generator(13)
    assert fits(g.integers(COUNT, -3, 14), stats.randint(-3, 14), np.arange(-3, 13)) > 1e-3
    wide = g.integers(COUNT, -(2**63), 2**62)
    assert stats.kstest(wide / 2**62, stats.uniform(-2, 3).cdf).pvalue > 1e-3
    assert fits(wide % 3, stats.randint(0, 3), [0, 1]) > 1e-3
    orders = Counter(tuple(g.permutation(4)) for _ in range(12_000))
    assert len(orders) == 24
    assert stats.chisquare(list(orders.values())).pvalue > 1e-3
    assert np.array_equal(np.sort(g.permutation(COUNT)), np.arange(COUNT))


def test_the_published_cuda_values():
    def close(values, printed):
        return np.abs(values - printed).max() < 5.1e-5

    g = Generator(0, cuda_blocks="A100")
    first = g.uniform(5)
    assert first[:4].tolist() == np.float32([0.399046481, 0.516679168, 0.0249303859, 0.940079391]).tolist()
    assert close(first[4], 0.9459)
    assert g.offset == 4
    assert close(g.uniform(4), [0.9722, 0.7910, 0.4690, 0.3300])
    assert close(Generator(42, cuda_blocks=160).uniform(4), [0.6130, 0.0101, 0.3984, 0.0403])
    normal = Generator(42, cuda_blocks=168).normal(131072)
    assert close(normal[[0, 1, 2, -3, -2, -1]], [0.1940, 2.1614, -0.1721, -0.4841, 1.2850, -0.0282])
    # That kernel took one element at a time, as today's does for an odd count.
    for card, total in (("P100", 999826), ("K80", 999100)):
        assert (
            Generator(0, cuda_blocks=card).dropout(np.ones(10**6 + 1, np.float32), 0.5)[0][:-1].sum() == total
        )
    keep = Generator(1, cuda_blocks="RTX 4080 Super").dropout(np.ones(2097152, np.float32), 0.1)[1]
    assert np.flatnonzero(~keep)[[0, 1, 2, -3, -2, -1]].tolist() == [8, 14, 20, 2097121, 2097140, 2097151]


@pytest.mark.parametrize(("count", "advance"), [(0, 0), (1, 4), (1_081_344, 4), (1_081_345, 8), (10**7, 40)])
def test_the_offset_advances_as_on_a_gpu(count, advance):
    assert rondel.random.uniform(0, 8, count, cuda_blocks=1056, device="meta")[1] == 8 + advance


@pytest.mark.parametrize("name", [*CONTINUOUS, "geometric", "bernoulli", "integers"])
def test_every_form_of_a_draw_gives_the_same_values(name):
    g, bounds = Generator(5, 16), (0, 9) if name == "integers" else ()
    expected = getattr(g, name)((3, 5), *bounds)
    values, offset = getattr(rondel.random, name)(5, 16, (3, 5), *bounds)
    assert offset == g.offset
    view, tensor = np.empty_like(expected, order="F"), torch.from_numpy(np.empty_like(expected))
    for out in (view, tensor):
        assert getattr(Generator(5, 16), name + "_")(out, *bounds) is out
    for other in (values, view, tensor, getattr(Generator(5, 16), name + "_like")(view, *bounds)):
        assert np.array_equal(other, expected)


@dtypes
def test_dropout_and_rrelu_have_pytorchs_gradients(dtype):
    x, dy = Generator(1).normal((2, 7, 9), dtype=dtype)
    (y, keep), _ = rondel.random.dropout(3, 8, x, 0.3)
    assert keep.dtype == bool
    np.testing.assert_allclose(y, x * keep / 0.7, rtol=1e-6)
    expected = torch.ops.aten.native_dropout_backward(torch.from_numpy(dy), torch.from_numpy(keep), 1 / 0.7)
    assert np.array_equal(rondel.random.dropout_gradient(3, 8, dy, 0.3), expected)

    y, noise = Generator(3).rrelu(x)
    assert np.array_equal(y, x * noise)
    assert np.array_equal(noise == 1, x > 0)
    arguments = *map(torch.from_numpy, (dy, x, noise)), 1 / 8, 1 / 3, True, False
    assert np.array_equal(
        rondel.random.rrelu_gradient(dy, noise), torch.ops.aten.rrelu_with_noise_backward(*arguments)
    )
    assert Generator(3).rrelu_(x)[0] is x
    assert np.array_equal(x, y)


def test_autograd_notices_a_draw_in_place():
    x = torch.ones(3)
    loss = (torch.ones(3, requires_grad=True) * x).sum()
    assert Generator().bernoulli_(x, [0.0, 1.0, 0.0]).tolist() == [0, 1, 0]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_saved_generator_goes_on_where_it_stopped():
    g = Generator(2**64 - 1, cuda_blocks=3)
    g.normal(1000)
    copies = [
        pickle.loads(pickle.dumps(g)),
        Generator(cuda_blocks=3).set_state(torch.ByteTensor(list(g.get_state()))),
    ]
    assert len(g.get_state()) == 16
    expected = g.uniform(2000)
    assert all(np.array_equal(other.uniform(2000), expected) for other in copies)


def test_split_streams_are_unrelated():
    g = Generator(0)
    assert g.fold_in(2).get_state() == Generator(0).split(3)[2].get_state()
    streams = [child.uniform(50_000) for child in (*g.split(4), *g.split(4), g)]
    assert np.abs(np.corrcoef(streams) - np.eye(9)).max() < 0.02


def test_a_recomputed_forward_pass_draws_the_same_mask():
    live, x = Generator(4, 8), np.ones(10, np.float32)
    tracker = PassTracker(live)
    with tracker.draw("forward") as g:
        keep = g.dropout(x)[1]
    with tracker.draw("backward") as g:
        assert np.array_equal(tracker.replay().dropout(x)[1], keep)
        g.uniform(1)
    offsets = [(tracker.base_offset(name), tracker.relative_offset(name)) for name in ("forward", "backward")]
    assert (offsets, live.offset) == ([(8, 12), (20, 4)], 24)
    with pytest.raises(rondel.Error, match="moved during the pass"), tracker.draw("forward"):
        live.uniform(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Generator(0, 6), "offset is 6, expected a multiple of 4"),
        (lambda: Generator(-1), "seed is -1"),
        (lambda: Generator(0, cuda_blocks=0), "cuda_blocks is 0"),
        (lambda: Generator(0, cuda_blocks="Voodoo"), 'the card is "Voodoo"'),
        (lambda: Generator().dropout(np.ones(3), -0.1), r"p is -0\.1, expected 0 to 1"),
        (lambda: Generator().dropout(np.ones(3, int)), "dtype is int64"),
        (lambda: Generator().normal(3, std=-1), "std is -1"),
        (lambda: Generator().normal((3, -1)), r"shape \[3, -1\]"),
        (lambda: Generator().normal(2.5), r"a size is 2\.5"),
        (lambda: Generator().bernoulli(3, np.ones(2)), r"p has shape \[2\], expected \[3\]"),
        (lambda: Generator().uniform_(np.broadcast_to(np.float32(0), 3)), "read-only"),
        (lambda: Generator().set_state(b"short"), "has 5 bytes"),
        (lambda: Generator().set_state((1, 4)), "the state has dtype int64"),
        (lambda: Generator().permutation(np.arange(5)), "count is array"),
        (lambda: Generator().uniform(dtype="float64", out=np.ones(2, "f4")), "out has dtype float32"),
        (lambda: Generator().rrelu(np.ones(2), 0.5, 0.2), r"upper is 0\.2"),
        (lambda: PassTracker(Generator()).replay(), "forward pass has not begun"),
    ],
)
def test_bad_values_are_named(call, message):
    with pytest.raises(rondel.Error, match=message):
        call()
