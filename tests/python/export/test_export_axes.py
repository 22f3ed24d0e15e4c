"""Which axes of an exported model are open, over what range, and under what names."""

import math

import pytest
import torch
from test_export import Function, assert_as_module
from torch import nn
from torch.nn import functional

import rondel
import rondel.torch as rt

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("rounding", [math.ceil, math.floor, math.trunc, round])
def test_a_rounded_length_stays_open(rounding):
    module = Function(lambda x: functional.pad(x, (0, rounding((x.shape[1] - 40) / 16) + 5)))
    model = rt.export(module, (torch.randn(2, 100),))
    for length in 1, 32, 39, 48, 64, 1001:
        assert_as_module(model, module, (torch.randn(1, length),))


def valid_length(length):
    for _ in range(3):
        length = max(math.ceil((length - 8) / 4) + 1, 1)
    for _ in range(3):
        length = (length - 1) * 4 + 8
    return length


def test_int_confines_a_length_and_says_so():
    def padding(convert):
        return Function(lambda x: functional.pad(x, (0, convert(valid_length(x.shape[1])) - x.shape[1])))

    module = padding(lambda length: length)
    assert_as_module(rt.export(module, (torch.randn(2, 1000),)), module, (torch.randn(1, 3001),))
    with pytest.warns(UserWarning, match=r"x to between 981 and 1044 along axis 1.* int\(\)"):
        model = rt.export(module := padding(int), (torch.randn(2, 1000),))
    for length in 981, 1044:
        assert_as_module(model, module, (torch.randn(1, length),))
    with pytest.raises(rondel.Error, match=r"981 <= x\.shape\[1\] <= 1044, as on the branch"):
        model.run({"x": torch.randn(1, 1045)})


def test_a_warning_gives_both_limits_of_a_range():
    with pytest.warns(UserWarning, match="x to between 50 and 150 along axis 1"):
        rt.export(Function(lambda x: x if 50 <= x.shape[1] <= 150 else -x), (torch.randn(3, 100),))


def test_one_excluded_size_is_no_narrow_range():
    module = Function(lambda x: x if x.shape[1] != 8 else -x)
    assert_as_module(rt.export(module, (torch.randn(3, 4),)), module, (torch.randn(3, 20),))


@pytest.mark.parametrize("axis", [1, 3])
def test_the_two_parts_of_a_spectrum_are_a_fixed_axis(axis):
    def masked(x, gru):
        power = x.select(axis, 0) ** 2 + x.select(axis, 1) ** 2
        return x * gru(power)[0].unsqueeze(axis)

    module = Function(masked, nn.GRU(5, 5, batch_first=True))
    model = rt.export(module, (torch.randn(1, 2, 9, 5).movedim(1, axis),))
    shape = ["batch", "steps", 5]
    shape.insert(axis, 2)
    assert list(model.inputs[0].shape) == shape
    framing = rondel.Framing(8, 4, rate=16000, stft="hann")
    stream = model.audio_stream(rondel.Streaming(time={"x": shape.index("steps")}, framing=framing))
    assert stream.process(torch.randn(40).numpy())["output"].shape == (40,)


def test_an_axis_that_is_2_by_chance_stays_open():
    module = Function(lambda x: x[:, 0] - x[:, -1])
    assert_as_module(rt.export(module, (torch.randn(2, 2, 3),)), module, (torch.randn(3, 7, 3),))


@pytest.mark.parametrize(
    ("module", "shape"),
    [
        (
            Function(lambda x: rt.scan(lambda h, x: (h + x, h), x[:, 0], x.transpose(0, 1))[1]),
            ("batch", "steps", "x_2"),
        ),
        (
            Function(lambda x, gru: gru(x.flatten(0, 1).T[..., None])[0], nn.GRU(1, 2)),
            ("batch", "x_1", "steps"),
        ),
        (Function(lambda x, conv: conv(x), nn.Conv1d(4, 2, 3)), ("batch", 4, "x_2")),
    ],
)
def test_the_batch_is_named(module, shape):
    assert rt.export(module, (torch.randn(3, 4, 5),)).inputs[0].shape == shape


def test_frames_that_are_convolved_one_by_one_are_no_batch():
    def every_other_frame(x, conv, gru):
        return gru(conv(x).mean(-1)[::2, None])[0]

    module = Function(every_other_frame, nn.Conv1d(2, 4, 3), nn.GRU(4, 2))
    assert rt.export(module, (torch.randn(8, 2, 5),)).inputs[0].shape == ("x_0", 2, "x_2")


def test_a_complex_scan_is_refused_with_advice():
    def turning(x):
        u = torch.complex(x, x)
        return rt.scan(lambda h, frame: (0.9j * h + frame, h.real), u[0], u)[1]

    with pytest.raises(rondel.Error, match="real and imaginary parts"):
        rt.export(Function(turning), (torch.randn(5, 2, 4),))
