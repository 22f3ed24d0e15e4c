"""Causal networks as people write them in PyTorch, exported for whole clips, and streamed."""

import numpy as np
import pytest
import torch
from random_causal import assert_same_bits, streamed
from torch import nn
from torch.nn import functional

import rondel
import rondel.torch as rt


class Net(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def cumulative_norm(x):
    channels = x.shape[1]
    counts = torch.arange(channels, channels * (x.shape[2] + 1), channels, dtype=x.dtype)
    mean, square = (each.sum(1, keepdim=True).cumsum(2) / counts for each in (x, x * x))
    return (x - mean) / (square - mean * mean + 1e-2).sqrt()


def tasnet(x, encode, mask, decode):
    basis = encode(x)
    return decode(basis * mask(functional.pad(cumulative_norm(basis), (4, 0))).sigmoid())


def demucs(x, down, lstm, up):
    hidden = functional.glu(down(x), 1)
    return up(hidden + lstm(hidden.permute(2, 0, 1))[0].permute(1, 2, 0))


def dual_path(x, across_bins, across_time):
    batch, channels, frames, bins = x.shape
    y = across_bins(x.permute(0, 2, 3, 1).reshape(batch * frames, bins, channels))[0]
    y = y.reshape(batch, frames, bins, -1).transpose(1, 2).reshape(batch * bins, frames, -1)
    return across_time(y)[0].reshape(batch, bins, frames, -1).permute(0, 3, 2, 1)


def chomped(x, conv):
    return functional.silu(conv(x)[..., : x.shape[2]]) * x


def networks():
    torch.manual_seed(0)
    return {
        "tasnet": (
            Net(
                tasnet,
                nn.Conv1d(1, 6, 16, 8),
                nn.Conv1d(6, 6, 3, dilation=2),
                nn.ConvTranspose1d(6, 1, 16, 8),
            ),
            (1, 1, 400),
        ),
        "demucs": (
            Net(demucs, nn.Conv1d(1, 8, 8, 4), nn.LSTM(4, 4, 2), nn.ConvTranspose1d(4, 1, 8, 4)),
            (1, 1, 404),
        ),
        "dual_path": (
            Net(
                dual_path, nn.LSTM(4, 3, batch_first=True, bidirectional=True), nn.GRU(6, 4, batch_first=True)
            ),
            (1, 4, 40, 5),
        ),
        "chomped": (Net(chomped, nn.Conv1d(6, 6, 4, padding=3, groups=6)), (2, 6, 40)),
    }


# At one length, the counts of a cumulative norm are a table.
CASES = [(name, is_open) for name in networks() for is_open in (True, False) if is_open or name != "tasnet"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "is_open"), CASES)
def test_an_exported_network_streams(name, is_open, tmp_path):
    net, shape = networks()[name]
    x, path = torch.randn(shape), tmp_path / "net.onnx"
    axes = {"x": {2: "time"}} if is_open else None
    torch.onnx.export(net, (x,), path, input_names=["x"], output_names=["y"], dynamic_axes=axes, dynamo=False)
    model, clip, time = rondel.load(path), {"x": x.numpy()}, {"x": 2}
    ours = streamed(model.stream(time=time), clip, time, np.random.default_rng(0))
    assert_same_bits(ours, model.run(clip))
    np.testing.assert_allclose(ours["y"], net.double()(x.double()).detach(), atol=1e-5)


class Sums(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 2)

    def forward(self, ids):
        return self.table(ids).cumsum(1)


def test_an_error_late_in_a_long_block_leaves_the_state():
    model = rt.export(Sums(), (torch.zeros(1, 9, dtype=torch.int64),))
    stream, ids = model.stream(time={"ids": 1}), np.arange(100_000)[None] % 5
    (first,) = stream.step({"ids": ids[:, :7]}).values()
    with pytest.raises(rondel.Error, match="9"):
        stream.step({"ids": np.append(ids, [[9]], 1)})
    (rest,) = stream.step({"ids": ids[:, 7:]}).values()
    np.testing.assert_array_equal(np.concatenate([first, rest], 1), *model.run({"ids": ids}).values())
