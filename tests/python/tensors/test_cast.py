import itertools

import ml_dtypes
import numpy as np
import pytest
import torch

import rondel

LOW_PRECISION = ["float16", "bfloat16", *(name for name in rondel.dtypes if name.startswith("float8"))]
SHARED = [name for name in rondel.dtypes if not name.startswith(("q", "float4"))]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def every_pattern(name):
    dtype = getattr(torch, name)
    codes = np.arange(2 if name == "bool" else 256**dtype.itemsize).astype(f"u{dtype.itemsize}")
    return torch.from_numpy(codes).view(dtype)


def assert_casts_as_pytorch(values, name):
    ours, theirs = torch.from_dlpack(rondel.cast(values, name)), values.to(getattr(torch, name)).contiguous()
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    if ours.is_complex():
        ours, theirs = torch.view_as_real(ours).flatten(), torch.view_as_real(theirs).flatten()
    same = (ours.view(torch.uint8) == theirs.view(torch.uint8)).view(len(ours), -1).all(1)
    if ours.is_floating_point():
        same |= ours.double().isnan() & theirs.double().isnan()
    elif name != "bool" and (values.is_floating_point() or values.is_complex()):
        # Past the range of an integer, PyTorch's result depends on its compiler, and on the tensor's length.
        real, limits = values.to(torch.complex128).real, torch.iinfo(ours.dtype)
        same |= ~((real > limits.min - 1.0) & (real < limits.max + 1.0))
    assert same.all(), f"{name}: first at {int((~same).nonzero()[0])}, {int((~same).sum())} in all"


@pytest.mark.parametrize("source", [name for name in SHARED if getattr(torch, name).itemsize <= 2])
def test_every_8_and_16_bit_pattern_casts_as_in_pytorch(source):
    for target in SHARED:
        assert_casts_as_pytorch(every_pattern(source), target)


def around_every_boundary(exact):
    """Each value and each midpoint, one step past the largest too, with the floats on either side."""
    sizes = np.unique(np.abs(exact[np.isfinite(exact)]))
    sizes = np.concatenate([[0], sizes, [2 * sizes[-1] - sizes[-2], 2 * sizes[-1]]])
    with np.errstate(over="ignore"):
        points = np.concatenate([sizes, (sizes[1:] + sizes[:-1]) / 2, [np.inf, np.nan]]).astype(np.float32)
    bits = (points.view(np.int32)[:, None] + np.arange(-3, 4, dtype=np.int32)).ravel()
    return np.concatenate([bits, bits ^ np.int32(-(2**31))]).view(np.float32)


@pytest.mark.parametrize("target", LOW_PRECISION)
def test_float32_rounds_as_in_pytorch_around_every_boundary(target):
    values = torch.from_numpy(around_every_boundary(every_pattern(target).double().numpy()))
    assert_casts_as_pytorch(values, target)
    assert_casts_as_pytorch(values.double() * (1 + 2**-40), target)


@pytest.mark.parametrize("source", [name for name in SHARED if getattr(torch, name).itemsize > 2])
def test_wider_types_cast_as_in_pytorch(source):
    dtype = getattr(torch, source)
    any_bits = torch.randint(256, (4000 * dtype.itemsize,), dtype=torch.uint8).view(dtype)
    ordinary = torch.randn(3001, dtype=torch.complex128) * 100
    for values, target in itertools.product((any_bits, ordinary.to(dtype), ordinary.to(dtype)[::3]), SHARED):
        assert_casts_as_pytorch(values, target)


def test_floats_past_an_integers_range_give_what_x86_gives():
    values = np.float32([np.nan, np.inf, -3e9, 300.7, -5] * 8)
    assert rondel.cast(values, "int32").tolist() == [-(2**31), -(2**31), -(2**31), 300, -5] * 8
    assert rondel.cast(values, "uint8").tolist() == [0, 0, 0, 44, 251] * 8


def test_float4_rounds_as_ml_dtypes_does():
    codes = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn)
    values = around_every_boundary(codes.astype(np.float64))
    values = np.repeat(values[~np.isnan(values)], 2)
    packed = rondel.cast(values, "float4_e2m1fn_x2")
    expected = values.astype(ml_dtypes.float4_e2m1fn)
    assert bytes(packed.storage) == (expected.view(np.uint8)[::2] * 17).tobytes()
    assert rondel.cast(packed, "float32").numpy().tobytes() == expected.astype(np.float32).tobytes()


@pytest.mark.parametrize("name", [name for name in rondel.dtypes if name.startswith("q")])
@pytest.mark.parametrize(("scale", "zero_point"), [(0.5, 0), (0.5, 1), (0.1, 3), (0.037, 1)])
@pytest.mark.skipif(torch.backends.quantized.engine != "x86", reason="other engines break ties otherwise")
def test_quantising_equals_pytorchs(name, scale, zero_point):
    values = torch.cat([torch.arange(-700, 700) * scale / 2, torch.randn(1000) * 40 * scale])
    theirs = torch.quantize_per_tensor(values, scale, zero_point, getattr(torch, name))
    ours = rondel.cast(values, name, scale, zero_point)
    assert (ours.scale, ours.zero_point) == (scale, zero_point)
    assert ours.storage.tolist() == theirs.untyped_storage().tolist()
    assert np.array_equal(rondel.cast(ours, "float32"), theirs.dequantize())


def test_takes_lists_other_byte_orders_and_ml_dtypes():
    for values in (
        [1.5, -2],
        np.array([1.5, -2], ">f8"),
        np.array([1.5, -2], ml_dtypes.bfloat16),
        torch.tensor([1.5, -2], requires_grad=True),
    ):
        assert bytes(rondel.cast(values, "float8_e4m3fn").storage) == b"\x3c\xc0"
    assert rondel.cast(rondel.Storage([1, 255]), torch.float32).tolist() == [1, 255]
    assert rondel.cast(300.7, np.uint8).tolist() == 44
    with pytest.raises(rondel.Error, match="expected numbers"):
        rondel.cast(["a"], "float32")
