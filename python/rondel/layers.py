"""Layers that compose, infer their sizes from samples, and give their own gradients.

Sequences are [batch, steps, features], and ids [batch, steps]. A size of None is inferred. Parameters have
PyTorch's names, shapes and starting distributions.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rondel import _core
from rondel._batches import as_arrays, as_batch, as_values
from rondel._core import Error, Term
from rondel._model import Arrays, Model
from rondel.graph import GraphBuilder, _plain
from rondel.random import Generator

__all__ = [
    "Context",
    "Gradients",
    "Layer",
    "activation",
    "chain",
    "concatenate",
    "conv1d",
    "dropout",
    "embedding",
    "gru",
    "last_step",
    "layer_norm",
    "linear",
    "lstm",
    "mean_pool",
    "recurrent",
    "residual",
    "rnn",
    "with_range",
]


class Gradients(NamedTuple):
    x: NDArray[Any] | None  # None for ids
    parameters: Arrays


class Context:
    """What a layer may ask for while it builds. `lengths` and `resets` are None if the batch has none."""

    def __init__(self, context: _core.Context) -> None:
        self._live: _core.Context | None = context
        self.graph = GraphBuilder(context.graph())
        self.training = context.training()
        self.lengths = context.lengths() or None
        self.resets = context.resets() or None

    @property
    def _context(self) -> _core.Context:
        if self._live is None:
            raise Error("a context is valid only while its layer builds")
        return self._live

    def call(self, child: "Layer", x: Term, output_size: int | None = None) -> Term:
        return self._context.call(_inner(child), x, output_size)

    def parameter(self, name: str, make: Callable[[Generator], Any]) -> Term:
        """`make` gives its first values, when the layer is initialised."""
        return self._context.parameter(name, lambda seed: as_values(make(Generator(seed)), np.float32))

    def output_size(self) -> int:
        """The features or classes of the sample of y."""
        return self._context.output_size()

    def input_classes(self) -> int:
        return self._context.input_classes()

    def draw(self, op: str, x: Term, **attributes: Any) -> Term:
        """Applies "rondel.Dropout", "rondel.Uniform" or "rondel.Normal", and moves the generator on."""
        result, random = self.graph.add(op, [x, self._context.random()], 2, **attributes)
        self._context.set_random(random)
        return result

    def state(self, name: str, shape: Sequence[int | str]) -> Term | None:
        """A value carried from one batch or frame to the next, if any is. A size may be "batch"."""
        return self._context.state(name, list(shape)) or None

    def set_next_state(self, name: str, value: Term) -> None:
        self._context.set_next_state(name, value)

    def without_padding(self, x: Term) -> Term:
        """x with zeros past the lengths."""
        return self._context.without_padding(x)


class Layer:
    """`build(context, x)` adds the layer's ops to the graph of x, from which its gradient follows.

    It is called again for each kind of use, and must ask for the same parameters and children each time.
    """

    def __init__(self, name: str, build: Callable[[Context, Term], Term]) -> None:
        def checked(inner: _core.Context, x: Term) -> Term:
            context = Context(inner)
            try:
                y = build(context, x)
            finally:
                context._live = None
            if not isinstance(y, Term):
                raise Error(f"layer {name!r} returns a {type(y).__name__}, expected a term")
            return y

        self._layer = _core.Layer(name, checked)

    @property
    def name(self) -> str:
        return self._layer.name()

    @property
    def parameters(self) -> Arrays:
        """The layer's own arrays, by paths such as "gru.weight_ih_l0". Writing into them changes it."""
        return as_arrays(self._layer.parameters())

    def initialize(self, x: Any, y: Any = None, seed: int = 0) -> "Layer":
        """Infers the open sizes and draws the parameters. `y` may be class numbers. Returns the layer."""
        self._layer.initialize(as_batch(x, y), seed)
        return self

    def forward(
        self,
        x: Any,
        training: bool = True,
        *,
        lengths: Any = None,
        resets: Any = None,
        threads: int | None = None,
    ) -> tuple[NDArray[Any], Callable[[Any], Gradients]]:
        """The output, and the function from its gradient to those of x and of the parameters."""
        done = self._layer.forward(as_batch(x, lengths=lengths, resets=resets), training, threads or 0)

        def backprop(dy: Any) -> Gradients:
            dx, parameters = done.backprop(as_values(dy, np.float32))
            return Gradients(None if dx is None else dx.numpy(), as_arrays(parameters))

        return done.y.numpy(), backprop

    __call__ = forward

    def predict(
        self, x: Any, *, lengths: Any = None, resets: Any = None, threads: int | None = None
    ) -> NDArray[Any]:
        return self._layer.predict(as_batch(x, lengths=lengths, resets=resets), threads or 0).numpy()

    def to_model(
        self, *, lengths: bool = False, resets: bool = False, state: bool = False, threads: int | None = None
    ) -> Model:
        """For inference, from "x" and the inputs asked for to "y". With `state`, its streams carry it."""
        return Model(self._layer.to_model(lengths, resets, state, threads or 0))


def _outer(inner: _core.Layer) -> Layer:
    layer = Layer.__new__(Layer)
    layer._layer = inner
    return layer


def _inner(layer: Layer) -> _core.Layer:
    if not isinstance(layer, Layer):
        raise Error(f"a {type(layer).__name__} is given, expected a layer")
    return layer._layer


def embedding(width: int, classes: int | None = None) -> Layer:
    return _outer(_core.embedding(width, classes or 0))


def linear(output_size: int | None = None, *, bias: bool = True) -> Layer:
    return _outer(_core.linear(output_size or 0, bias))


def conv1d(
    output_size: int | None, kernel_size: int, *, dilation: int = 1, causal: bool = False, bias: bool = True
) -> Layer:
    """Along the steps, of which it keeps the number. The window is centred unless `causal`."""
    return _outer(_core.conv1d(output_size or 0, kernel_size, dilation, causal, bias))


def layer_norm(epsilon: float = 1e-5) -> Layer:
    return _outer(_core.layer_norm(epsilon))


def dropout(p: float = 0.5) -> Layer:
    return _outer(_core.dropout_layer(p))


def activation(op: str, **attributes: Any) -> Layer:
    """Any op of one input, such as "Relu", "Tanh", "Sigmoid", "Gelu" or "Softmax"."""
    return _outer(_core.activation(op, _plain(attributes)))


def recurrent(
    mode: str,
    hidden_size: int | None = None,
    num_layers: int = 1,
    *,
    bias: bool = True,
    dropout: float = 0.0,
    bidirectional: bool = False,
    proj_size: int = 0,
    layer_norm: bool = False,
    recurrent_dropout: float = 0.0,
    c_sequence: bool = False,
) -> Layer:
    """`mode` is LSTM, GRU, RNN_TANH or RNN_RELU. With `c_sequence`, an LSTM's output is h and then c."""
    config = _core.RnnConfig(
        mode,
        0,
        hidden_size or 0,
        num_layers,
        bias,
        dropout,
        bidirectional,
        proj_size,
        layer_norm,
        recurrent_dropout,
    )
    return _outer(_core.recurrent(config, c_sequence))


def lstm(hidden_size: int | None = None, num_layers: int = 1, **options: Any) -> Layer:
    return recurrent("LSTM", hidden_size, num_layers, **options)


def gru(hidden_size: int | None = None, num_layers: int = 1, **options: Any) -> Layer:
    return recurrent("GRU", hidden_size, num_layers, **options)


def rnn(hidden_size: int | None = None, num_layers: int = 1, **options: Any) -> Layer:
    return recurrent("RNN_TANH", hidden_size, num_layers, **options)


def last_step() -> Layer:
    """From sequences to [batch, features], within each one's length."""
    return _outer(_core.last_step())


def mean_pool() -> Layer:
    return _outer(_core.mean_pool())


def chain(*layers: Layer) -> Layer:
    return _outer(_core.chain([*map(_inner, layers)]))


def concatenate(*layers: Layer) -> Layer:
    """Each gets x, and their features are joined."""
    return _outer(_core.concatenate([*map(_inner, layers)]))


def residual(layer: Layer) -> Layer:
    """x + layer(x)"""
    return _outer(_core.residual(_inner(layer)))


def with_range(
    layer: Layer, name: str | None = None, forward_color: int = -1, backprop_color: int = -1
) -> Layer:
    """Has the layer run in the range "<name> forward", and its gradient in "<name> backprop".

    It changes the layer in place, and returns it. The name is by default the layer's.
    """
    _core.with_range(_inner(layer), name, forward_color, backprop_color)
    return layer
