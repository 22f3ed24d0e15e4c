"""Drop-in recurrent layers for PyTorch: `model = rondel.torch.accelerate(model)`."""

import torch._dynamo

from rondel.torch._cells import GRUCell, LSTMCell, RNNCell
from rondel.torch._explain import Explanation, Placement, explain
from rondel.torch._export import export
from rondel.torch._layers import GRU, LSTM, RNN
from rondel.torch._loading import load_layer
from rondel.torch._ranges import with_range
from rondel.torch._swap import accelerate, freeze, restore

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
    "explain",
    "export",
    "freeze",
    "load_layer",
    "restore",
    "with_range",
]

# Without this, torch.compile refuses every subclass of nn.LSTM, nn.GRU and nn.RNN unseen.
torch._dynamo.config.allow_rnn = True

# Pickles name a class by its module, so they must hold the public one.
for _public in (GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell, Explanation, Placement):
    _public.__module__ = __name__
