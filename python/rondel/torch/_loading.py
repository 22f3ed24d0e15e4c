"""Building a drop-in layer from the weights in a safetensors file."""

from typing import Any

import torch

from rondel import _core
from rondel._core import Error, Storage
from rondel._files import Path, load_safetensors
from rondel.torch._layers import GRU, LSTM, RNN


def load_layer(
    source: Path | Storage, prefix: str = "", *, copy: bool | None = None, **options: Any
) -> LSTM | GRU | RNN:
    """Builds an LSTM, GRU or RNN from the weights under `prefix` in a safetensors state dict.

    The kind of layer and its sizes are inferred from the weights. A cell's weights give a layer of depth one.

    `options` are the constructor arguments that weights do not reveal: `batch_first`, `dropout`,
    `recurrent_dropout`, `device`, `dtype`, and `nonlinearity`, which a plain RNN requires. `copy` is as in
    `rondel.load_safetensors`.
    """
    relu = options["nonlinearity"] == "relu" if "nonlinearity" in options else None
    mode, arguments, weights = _core.read_layer(load_safetensors(source, copy=copy), prefix, relu)
    if shown := sorted(options.keys() & {*arguments, "proj_size"}):
        raise Error(f"load_layer: {', '.join(shown)} follows from the weights, and cannot be given")
    kinds: dict[str, type[LSTM | GRU | RNN]] = {"LSTM": LSTM, "GRU": GRU, "RNN_TANH": RNN, "RNN_RELU": RNN}
    kind = kinds[mode]
    place = {name: options.pop(name) for name in ("device", "dtype") if name in options}
    layer = kind(**arguments, **options, device="meta")
    tensors = {name: torch.from_dlpack(weight) for name, weight in weights.items()}
    if copy or (copy is None and not isinstance(source, Storage)):  # so that the rest of the file is freed
        tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    layer.load_state_dict(tensors, assign=True)
    return layer.to(**place) if place else layer
