"""Runs an installed wheel, with no PyTorch beside it, and prints a digest of the result."""

import hashlib
from pathlib import Path

import numpy as np

import rondel

assert all((Path(rondel.__file__).parent / name).exists() for name in ("py.typed", "_core.pyi"))
data = Path(__file__).parent.parent / "data"
stored = rondel.load_safetensors(data / "version1.safetensors")
y = rondel.load(data / "version1.rondel").stream().run_clip(stored["clip"].numpy())["y"]
np.testing.assert_allclose(y, stored["y"].numpy(), atol=1e-5)
print(hashlib.sha256(y.tobytes()).hexdigest())
