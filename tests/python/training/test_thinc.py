"""The layers for Thinc."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from graphs import floats
from helpers import ROOT
from thinc.api import chain, with_nvtx_range, with_padded

from rondel.thinc import GRU, LSTM, RNN

SEQUENCES = [floats(np.random.default_rng(length), length, 5) for length in (3, 7, 1)]


@pytest.mark.parametrize("is_train", [True, False])
@pytest.mark.parametrize(("make", "stock"), [(LSTM, torch.nn.LSTM), (GRU, torch.nn.GRU), (RNN, torch.nn.RNN)])
def test_outputs_and_gradients_match_pytorch(make, stock, is_train):
    layer, peer = make(bi=True, depth=2), stock(5, 4, 2, bidirectional=True)
    model = with_padded(with_nvtx_range(layer)).initialize(X=SEQUENCES, Y=[np.zeros((2, 8), "f4")])
    peer.load_state_dict({name: torch.tensor(layer.get_param(name)) for name in layer.param_names})
    outputs, backprop = model(SEQUENCES, is_train)
    for sequence, y, dx in zip(SEQUENCES, outputs, backprop(outputs), strict=True):
        expected = peer(x := torch.tensor(sequence, requires_grad=True))[0]
        expected.backward(expected.detach())
        np.testing.assert_allclose(y, expected.detach(), atol=1e-5)
        np.testing.assert_allclose(dx, x.grad, atol=1e-5)
    for name, weight in peer.named_parameters():
        np.testing.assert_allclose(layer.get_grad(name), weight.grad, atol=1e-5)


def test_bytes():
    def make():
        return with_padded(chain(GRU(4, layer_norm=True), LSTM(3, depth=2, dropout=0.5)))

    model = make().initialize(X=SEQUENCES)
    np.testing.assert_equal(make().from_bytes(model.to_bytes()).predict(SEQUENCES), model.predict(SEQUENCES))


def test_a_config_file_needs_no_import():
    config = '[model]\n@layers = "rondel.GRU.v1"\nnO = 4\nnI = 2\nbi = true'
    model = f"registry.resolve(Config().from_str({config!r}))['model']"
    code = f"from thinc.api import *; print({model}.initialize().name)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"gru\n"


def test_a_tagger_learns(corpus):
    files = [corpus / "data/ud-atis" / f"en_atis-ud-{part}.conllu" for part in ("train", "test")]
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples/thinc_tagger.py", *files, "--epochs=2"], text=True
    )
    assert float(re.findall(r"accuracy ([\d.]+)%", output)[-1]) > 97


def test_backprop_owns_the_batch_and_the_parameters():
    layer = GRU(4, 5).initialize()
    x = layer.ops.list2padded(SEQUENCES)
    y, backprop = layer(x, True)
    dy = y.copy()
    expected, gradient = backprop(dy).data, layer.get_grad("weight_ih_l0").copy()
    x.data[:], y.data[:], layer.get_param("weight_hh_l0")[:] = 1, 1, 1
    np.testing.assert_array_equal(backprop(dy).data, expected)
    np.testing.assert_array_equal(layer.get_grad("weight_ih_l0"), 2 * gradient)
