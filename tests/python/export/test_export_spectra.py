"""Fourier transforms and complex numbers, and sound-to-sound models that stream."""

import numpy as np
import pytest
import torch
from test_export import Function, assert_as_module
from torch import fft, istft, nn

import rondel.torch as rt


def real(results):
    return [
        torch.view_as_real(each.resolve_conj()) if each.is_complex() else each.resolve_neg()
        for each in results
    ]


def arithmetic(x):
    z, w = torch.complex(x[..., :3], x[..., 3:]), torch.view_as_complex(x.unflatten(-1, (3, 2)))
    changed = z.clone()
    changed[:, 1:] = w[:, :-1].real
    return [
        *(
            z * w,
            z / w,
            z + 1j,
            2 - z,
            x[..., :1] * z,
            z / x[..., :1],
            x[..., :1] / z,
            z * (1 - 2j),
            z.conj() * w,
        ),
        *(
            z.abs(),
            z.angle(),
            z.exp(),
            z.log(),
            z.sqrt(),
            z**2,
            z.sgn(),
            z.conj().imag,
            z.sum(1),
            z.cumsum(1),
        ),
        *(
            torch.polar(x.abs(), x),
            torch.where(x[..., :3] > 0, z, 0),
            torch.cat([z, x], -1),
            z @ w.mT,
            changed,
        ),
        *(nn.functional.pad(z, (1, 2)), z.flatten(0, 1).flip(0), *z.chunk(3, -1), x.to(torch.complex64)),
    ]


FUNCTIONS = {
    "arithmetic": arithmetic,
    "transforms": lambda x: [
        *(fft.rfft(x), fft.rfft(x, dim=1, norm="ortho"), fft.fft(x, 5), fft.ifft(x, dim=1), fft.rfft2(x)),
        *(
            fft.irfft(fft.rfft(x) * 2j, 7, norm="forward"),
            fft.irfft2(fft.rfft2(x)),
            fft.fftshift(fft.fft(x), -1),
        ),
    ],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_ops(name):
    module = Function(lambda x: real(FUNCTIONS[name](x)))
    assert_as_module(rt.export(module, torch.randn(2, 8, 6)), module, (torch.randn(3, 11, 6),))


def test_a_complex_input_or_output_has_a_last_axis_for_its_parts():
    model = rt.export(Function(lambda x: x * x), torch.randn(4, dtype=torch.complex64))
    assert model.run({"x": [[1, 2]]})["output"].tolist() == [[-3, 4]]


def test_atan2_and_abs_at_zeros_and_extremes():
    values = torch.tensor([0.0, -0.0, 1.0, -2.0, 1e-30, -1e30, torch.inf, -torch.inf])
    pairs = torch.cartesian_prod(values, values)
    module = Function(lambda x: (torch.atan2(x[:, 0], x[:, 1]), torch.view_as_complex(x).abs()))
    for ours, theirs in zip(
        rt.export(module, torch.randn(4, 2)).run({"x": pairs}).values(), module(pairs), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


class Denoiser(nn.Module):
    def __init__(self, n_fft, hop, keeps_length=False, **options):
        super().__init__()
        self.sizes, self.options, self.keeps_length = (n_fft, hop), options, keeps_length
        self.window = torch.hamming_window(options.get("win_length", n_fft))
        self.register_buffer("bands", torch.rand(n_fft // 2 + 1, 8))
        self.gru, self.head = nn.GRU(8, 8, batch_first=True), nn.Linear(8, n_fft // 2 + 1)

    def forward(self, audio):
        spectrum = torch.stft(audio, *self.sizes, window=self.window, return_complex=True, **self.options)
        features = (spectrum.abs().square().mT @ self.bands + 1e-3).log10()
        masked = spectrum * self.head(self.gru(features)[0]).sigmoid().mT
        length = audio.shape[-1] if self.keeps_length else None
        return istft(masked, *self.sizes, window=self.window, length=length, **self.options)


@pytest.mark.parametrize(
    "module",
    [
        lambda: Denoiser(32, 8),
        lambda: Denoiser(32, 16, True),
        lambda: Denoiser(30, 7, True, win_length=21, normalized=True),
        lambda: Denoiser(25, 10, center=False),
    ],
)
def test_a_denoiser_goes_from_sound_to_sound_and_streams(module):
    module, audio = module(), torch.randn(1, 333)
    model = rt.export(module, torch.randn(1, 160))
    for clip in audio, torch.randn(3, 64), torch.randn(1, 33):
        assert_as_module(model, module, (clip,))
    stream = model.stream(time={"audio": 1})
    blocks = [stream.step({"audio": block})["output"] for block in audio.split([1, 40, 3, 200, 89], 1)]
    assert stream.delay <= 48
    np.testing.assert_array_equal(
        np.hstack([*blocks, stream.flush()["output"]]), model.run({"audio": audio})["output"]
    )


def test_windows_and_running_totals_stream():
    module = Function(lambda x: (x.unfold(1, 5, 2).mean(-1).logcumsumexp(1).cumsum(1), x.unfold(2, 3, 3)))
    model, x = rt.export(module, torch.randn(2, 12, 6)), torch.randn(2, 31, 6)
    assert_as_module(model, module, (x,))
    stream = model.stream(time={"x": 1})
    blocks = [*(stream.step({"x": block}) for block in x.split(4, 1)), stream.flush()]
    for name, whole in model.run({"x": x}).items():
        np.testing.assert_array_equal(np.concatenate([each[name] for each in blocks], 1), whole)
