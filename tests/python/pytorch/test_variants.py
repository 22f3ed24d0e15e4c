import copy
import io

import pytest
import torch
from helpers import LAYERS, assert_close, assert_same_bits, needs_recent_torch, ran_on_rondel, with_gradients
from torch.nn.utils.rnn import pack_padded_sequence
from variant_loop import Drawn

import rondel
import rondel.torch as rt


@pytest.mark.parametrize("seed", range(84))
def test_each_variant_matches_a_hand_written_loop_in_float64(seed):
    drawn = Drawn(seed)
    ours = drawn.by_layer()
    assert ran_on_rondel(drawn.output)
    assert_close(ours, drawn.by_hand())


@pytest.mark.parametrize("seed", range(21))
def test_gradients_that_can_be_differentiated_use_the_same_masks(seed):
    drawn = Drawn(seed)
    drawn.create_graph = True
    assert_close(drawn.by_layer(), drawn.by_hand())


@pytest.mark.parametrize("seed", [seed for seed in range(42) if not (seed // 3 % 7 + 1) & 2])
def test_other_dtypes_keep_the_variants(seed):
    drawn = Drawn(seed)
    assert_close(drawn.by_layer(dtype=torch.float64), drawn.by_hand(), 1e-12)


@pytest.mark.parametrize(
    "seed", [seed for seed in (18, 19, 20, 39, 40, 41, 60, 61, 62) if Drawn(seed).form != "packed"]
)
@needs_recent_torch
def test_they_compile_whole(seed):
    drawn = Drawn(seed)
    torch.compiler.reset()
    compiled = drawn.by_layer(wrap=lambda module: torch.compile(module, backend="aot_eager", fullgraph=True))
    assert_same_bits(compiled, drawn.by_layer())


@needs_recent_torch
def test_they_export():
    module = rt.GRU(3, 8, layer_norm=True).eval()
    x, resets = torch.randn(5, 2, 3), torch.rand(5, 2) < 0.5
    program = torch.export.export(module, (x,), {"resets": resets})
    assert_same_bits(program.module()(x, resets=~resets), module(x, resets=~resets))


@pytest.mark.parametrize("kind", LAYERS)
def test_layer_norm_and_recurrent_dropout_run_inside_the_fused_loop(kind):
    """pytorch/pytorch#12167 and #15987: the ops that PyTorch runs do not grow with the steps."""
    module = getattr(rt, kind)(3, 8, layer_norm=True, recurrent_dropout=0.2)

    def ops(steps):
        x = torch.randn(steps, 2, 3)
        with torch.profiler.profile() as profile:
            torch.autograd.grad(module(x)[0].sum(), list(module.parameters()))
        return len(profile.events())

    assert ops(200) == ops(2)


@pytest.mark.parametrize("kind", LAYERS)
def test_a_reset_mask_replaces_splitting_at_episode_ends(kind):
    """pytorch/rl#2325, against the stock layer on each episode."""
    module = getattr(rt, kind)(3, 8, 2)
    stock = rt.restore(copy.deepcopy(module))
    x = torch.randn(10, 3, requires_grad=True)
    resets = torch.zeros(10, 1).index_fill(0, torch.tensor([4, 5]), 1)
    ours = module(x, resets=resets)[0]
    theirs = torch.cat([stock(episode)[0] for episode in x.split([4, 1, 5])])
    for y, layer in ((ours, module), (theirs, stock)):
        layer.results = [y, *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])]
    assert_close(module.results, stock.results)


def test_recurrent_dropout_is_replayed_by_the_seed_and_off_in_eval():
    module, x = rt.LSTM(3, 8, recurrent_dropout=0.5), torch.randn(4, 2, 3)
    runs = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        runs.append(with_gradients(module, x))
    assert_same_bits(runs[0], runs[1])
    assert not torch.equal(runs[0][0], runs[2][0])
    plain = rt.LSTM(3, 8)
    plain.load_state_dict(module.state_dict())
    assert_same_bits(module.eval()(x), plain(x))


def test_a_normed_layer_saves_freezes_and_resets():
    module, x = (
        rt.LSTM(3, 8, bidirectional=True, layer_norm=True, recurrent_dropout=0.1).eval(),
        torch.randn(4, 2, 3),
    )
    assert repr(module) == "LSTM(3, 8, bidirectional=True, layer_norm=True, recurrent_dropout=0.1)"
    assert [name for name in module.state_dict() if "_c_" in name] == [
        "gain_c_l0",
        "shift_c_l0",
        "gain_c_l0_reverse",
        "shift_c_l0_reverse",
    ]
    torch.nn.init.normal_(module.gain_hh_l0)
    saved = io.BytesIO()
    torch.save(module, saved)
    saved.seek(0)
    loaded = rt.restore(torch.load(saved, weights_only=False))
    assert_same_bits(loaded(x), module(x))
    assert_same_bits(rt.freeze(loaded)(x), module(x))
    module.reset_parameters()
    assert module.gain_hh_l0.eq(1).all()
    assert module.shift_c_l0.eq(0).all()


def test_a_subclass_may_keep_modules_under_the_options_names():
    class Wrapped(rt.GRU):
        def __init__(self):
            super().__init__(3, 8)
            self.layer_norm, self.recurrent_dropout = torch.nn.LayerNorm(8), torch.nn.Dropout()

        def forward(self, x):
            return self.layer_norm(super().forward(x)[0])

    assert Wrapped()(torch.randn(4, 2, 3)).mean().abs() < 1e-6


def test_bad_values_are_named():
    with pytest.raises(rondel.Error, match=r"recurrent_dropout is 1\.5, expected 0 to 1"):
        rt.GRU(3, 8, recurrent_dropout=1.5)
    with pytest.raises(rondel.Error, match=r"resets has shape \[2, 4\], expected \[4, 2\]"):
        rt.GRU(3, 8)(torch.randn(4, 2, 3), resets=torch.zeros(2, 4))
    x, resets = (
        pack_padded_sequence(torch.ones(3, 2, n), lengths, enforce_sorted=False)
        for n, lengths in ((3, [3, 1]), (1, [1, 3]))
    )
    with pytest.raises(rondel.Error, match="packed with other lengths"):
        rt.GRU(3, 8)(x, resets=resets)
    with pytest.raises(RuntimeError, match="input_size"):
        rt.GRU(3, 8, layer_norm=True)(torch.randn(4, 2, 5))
