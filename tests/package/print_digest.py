"""Runs an installed wheel, with no PyTorch beside it, and prints a digest of the result."""

import hashlib
from pathlib import Path

import numpy as np

import rondel
from rondel import _core

assert all((Path(rondel.__file__).parent / name).exists() for name in ("py.typed", "_core.pyi"))
random = np.random.default_rng(0)


def view(*shape):
    array = random.random(shape, np.float32) - 0.5
    return array, array.ctypes.data, shape, False


weights, x, y = [view(108, 27) for _ in range(4)], view(9, 7, 27), view(9, 7, 27)
before = y[0].copy()
layer = _core.Rnn(_core.RnnConfig("LSTM", 27, 27, 2, False, 0.5, False, 0, False, 0.0), weights)
layer.forward(([x, None, None], None, None, None, 1), [y, None, None], None, 2)
assert np.isfinite(y[0]).all()
assert (y[0] != before).all()
print(hashlib.sha256(y[0].tobytes()).hexdigest())
