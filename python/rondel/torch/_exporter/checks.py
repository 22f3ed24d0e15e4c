"""Comparing an exported model with its module."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from rondel._core import Error
from rondel._model import Model
from rondel.torch._exporter.examples import Run, copied, tensors_of
from rondel.torch._exporter.forward import Forward, as_array
from rondel.torch._exporter.twin import Twin

_CALLS_IN_A_ROW = 5


def _compare(
    run: Callable[[Mapping[str, Any]], Mapping[str, Any]],
    call: Run,
    tolerance: float,
    when: str,
    may_refuse: bool,
) -> None:
    arguments, expected = call
    feeds = {name: as_array(value) for name, value in tensors_of(arguments).items()}
    where = when + "for " + ", ".join(f"{name} {list(value.shape)}" for name, value in feeds.items())
    try:
        outputs = run(feeds)
    except Error as error:
        if may_refuse:  # unlike a wrong result, an error cannot mislead the user
            return
        raise Error(f"the exported model does not run {where}: {error}") from error
    for name, ours in outputs.items():
        theirs = as_array(torch.as_tensor(expected[name])).double().numpy()
        differs = f"the exported model differs {where}: {name} is"
        if ours.shape != theirs.shape:
            raise Error(f"{differs} {list(ours.shape)}, expected {list(theirs.shape)}")
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1e-3)
        if not np.allclose(ours, theirs, rtol=0, atol=tolerance * scale, equal_nan=True):
            raise Error(f"{differs} off by {np.abs(ours - theirs).max():.3g}, of {scale:.3g}")


def check_call(model: Model, call: Run, tolerance: float, may_refuse: bool = False) -> None:
    """Raises unless the model gives the call's outputs. With `may_refuse`, the model may raise instead."""
    _compare(model.run, call, tolerance, "", may_refuse)


def check_calls_in_a_row(model: Model, module: nn.Module, forward: Forward, tolerance: float) -> None:
    """Compares a stream with a plain copy of the module, whose state and TorchScript are left to PyTorch."""
    twin = Twin(module, keeps_scripts=True)
    run = model.stream().step if model.streaming.state else model.run
    for count in range(_CALLS_IN_A_ROW):
        arguments = forward.varied_example(count)
        expected = forward.call(twin, copied(arguments))
        _compare(run, (arguments, expected), tolerance, f"at call {count + 1} ", may_refuse=False)
