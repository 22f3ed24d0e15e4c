"""A drop-in layer straight from a file."""

from typing import Any

import torch

from rondel import _core
from rondel._core import Error, Storage
from rondel._files import Path, load_safetensors
from rondel.torch._layers import GRU, LSTM, RNN


def load_layer(
    source: Path | Storage, prefix: str = "", *, copy: bool = False, **options: Any
) -> LSTM | GRU | RNN:
    """The layer or cell that a safetensors state dict has under `prefix`, as a layer over the mapped weights.

    `options` are the arguments that weights do not show: batch_first, dropout, recurrent_dropout and, for a
    plain RNN, nonlinearity; and a device or dtype to copy them to.
    """
    mode, arguments, weights = _core.read_layer(load_safetensors(source, copy=copy), prefix)
    if shown := sorted(options.keys() & {*arguments, "proj_size"}):
        raise Error(f"load_layer: {', '.join(shown)} follows from the weights, and cannot be given")
    kind: type[LSTM | GRU | RNN] = LSTM if mode == "LSTM" else GRU if mode == "GRU" else RNN
    place = {name: options.pop(name) for name in ("device", "dtype") if name in options}
    layer = kind(**arguments, **options, device="meta")
    layer.load_state_dict({name: torch.from_dlpack(weight) for name, weight in weights.items()}, assign=True)
    return layer.to(**place) if place else layer
