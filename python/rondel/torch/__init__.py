"""Drop-in recurrent layers for PyTorch: `model = rondel.torch.accelerate(model)`."""

from typing import TYPE_CHECKING

from rondel.torch import _versions
from rondel.torch._cells import GRUCell, LSTMCell, RNNCell
from rondel.torch._dynamo import admit_accelerated_layers
from rondel.torch._explain import Explanation, Placement, explain
from rondel.torch._layers import GRU, LSTM, RNN
from rondel.torch._loading import load_layer
from rondel.torch._overrides import unpickle_swapped
from rondel.torch._ranges import with_range
from rondel.torch._swap import accelerate, accelerated, freeze, restore

if TYPE_CHECKING or _versions.IS_RECENT:
    from rondel.torch._scan import scan
else:
    scan = _versions.unavailable("scan", _versions.RECENT)

if TYPE_CHECKING or _versions.is_at_least(_versions.FOR_EXPORT):
    from rondel.torch._exporter.export import export
else:
    export = _versions.unavailable("export", _versions.FOR_EXPORT)

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Explanation",
    "GRUCell",
    "LSTMCell",
    "Placement",
    "RNNCell",
    "accelerate",
    "accelerated",
    "explain",
    "export",
    "freeze",
    "load_layer",
    "restore",
    "scan",
    "with_range",
]

admit_accelerated_layers()

# Pickles name a class or a function by its module, so they must hold the public one.
for _public in (GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell, Explanation, Placement, unpickle_swapped):
    _public.__module__ = __name__
