"""Composable layers, which infer their sizes from sample data and compute their own gradients.

Sequences are [batch, steps, features], and integer ids are [batch, steps]. A size of None is inferred by
`Layer.initialize`. Parameters have PyTorch's names, shapes and starting distributions.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rondel import _core
from rondel._batches import as_arrays, as_batch, as_values
from rondel._callbacks import weak_callback
from rondel._core import Error, Term
from rondel._model import Model
from rondel._ports import Arrays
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
    "scan",
    "with_range",
]


class Gradients(NamedTuple):
    """What a backprop callback returns: the gradient of the input, and of each parameter by its path."""

    x: NDArray[Any] | None  # None if the input is integer ids
    parameters: Arrays


class Context:
    """Passed to a Layer's `build` function, to give it parameters, state and calls of other layers.

    `graph` is the GraphBuilder to add ops to, and `training` says whether dropout should apply. `lengths` and
    `resets` are terms, or None if the batch has none. A context is valid only until `build` returns.
    """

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
        """Applies the layer `child` to x, and returns its output.

        `output_size` is the size that the child infers if it was given none; by default, this layer's.
        """
        return self._context.call(_inner(child), x, output_size)

    def parameter(self, name: str, make: Callable[[Generator], Any]) -> Term:
        """The trainable parameter `name`. `make(generator)` gives its starting values at initialisation."""
        return self._context.parameter(name, lambda seed: as_values(make(Generator(seed)), np.float32))

    def output_size(self) -> int:
        """The output size that this layer should have.

        Unless an enclosing layer sets it, this is the number of features or classes in the sample `y` that
        was given to `Layer.initialize`.
        """
        return self._context.output_size()

    def input_classes(self) -> int:
        """One more than the largest id in the sample `x` that was given to `Layer.initialize`."""
        return self._context.input_classes()

    def draw(self, op: str, x: Term, **attributes: Any) -> Term:
        """Applies "rondel.Dropout", "rondel.Uniform" or "rondel.Normal" to x, and advances the generator."""
        result, random = self.graph.add(op, [x, self._context.random()], 2, **attributes)
        self._context.set_random(random)
        return result

    def state(self, name: str, shape: Sequence[int | str]) -> Term | None:
        """A value carried from one batch or frame to the next, or None if this graph carries no state.

        It starts at zero, and `set_next_state` updates it. In `shape`, "batch" stands for the batch size.
        """
        return self._context.state(name, list(shape)) or None

    def set_next_state(self, name: str, value: Term) -> None:
        """Sets the value that `state(name)` will have in the next batch or frame."""
        self._context.set_next_state(name, value)

    def without_padding(self, x: Term) -> Term:
        """Returns x with zeros past the end of each sequence."""
        return self._context.without_padding(x)


class Layer:
    """A part of a network, with its parameters. Call `initialize` before using it.

    The functions of this module make the built-in layers. For your own, pass a function `build(context, x)`
    that adds ops to the graph of the term x and returns the output term. The gradient is derived from those
    ops.

    `build` is called again for each kind of use, such as training or prediction, and must ask for the same
    parameters and child layers each time.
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

        self._kept: list[Any] = []
        self._layer = _core.Layer(name, weak_callback(checked, self._kept))

    @property
    def name(self) -> str:
        """The layer's name, which appears in the paths of its parameters within an enclosing layer."""
        return self._layer.name()

    @property
    def parameters(self) -> Arrays:
        """The parameters, by paths such as "gru.weight_ih_l0". Writing into the arrays changes the layer."""
        return as_arrays(self._layer.parameters())

    def initialize(self, x: Any, y: Any = None, seed: int = 0) -> "Layer":
        """Infers the sizes that were left out, gives the parameters starting values, and returns the layer.

        `x` is a sample batch of inputs. `y` is a sample of targets or class numbers, which is needed only to
        infer an output size.
        """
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
        """Runs the layer, and returns `(y, backprop)`. `backprop(dy)` returns the `Gradients`.

        Dropout applies only if `training`. `lengths` gives the steps of each sequence in a padded batch.
        `resets`, [batch, steps], marks the steps before which recurrent state is zeroed.
        """
        done = self._layer.forward(as_batch(x, lengths=lengths, resets=resets), training, threads or 0)

        def backprop(dy: Any) -> Gradients:
            dx, parameters = done.backprop(as_values(dy, np.float32))
            return Gradients(None if dx is None else dx.numpy(), as_arrays(parameters))

        return done.y.numpy(), backprop

    __call__ = forward

    def predict(
        self, x: Any, *, lengths: Any = None, resets: Any = None, threads: int | None = None
    ) -> NDArray[Any]:
        """Returns the output alone, with dropout off. `lengths` and `resets` are as in `forward`."""
        return self._layer.predict(as_batch(x, lengths=lengths, resets=resets), threads or 0).numpy()

    def to_model(
        self, *, lengths: bool = False, resets: bool = False, state: bool = False, threads: int | None = None
    ) -> Model:
        """A Model for inference, with a copy of the parameters, the input "x" and the output "y".

        `lengths` and `resets` add inputs of those names. `state` adds an input and an output for each
        recurrent state, which the model's streams then carry from frame to frame.
        """
        return Model(self._layer.to_model(lengths, resets, state, threads or 0))


def _outer(inner: _core.Layer, *children: Layer) -> Layer:
    """Wraps a C++ layer. It holds `children`, the layers inside it, to keep their callbacks alive."""
    layer = Layer.__new__(Layer)
    layer._layer, layer._kept = inner, [*children]
    return layer


def _inner(layer: Layer) -> _core.Layer:
    if not isinstance(layer, Layer):
        raise Error(f"a {type(layer).__name__} is given, expected a layer")
    return layer._layer


def embedding(width: int, classes: int | None = None) -> Layer:
    """A layer that maps each integer id, from 0 to `classes - 1`, to a learned vector of `width` values."""
    return _outer(_core.embedding(width, classes or 0))


def linear(output_size: int | None = None, *, bias: bool = True) -> Layer:
    """A fully connected layer over the last axis."""
    return _outer(_core.linear(output_size or 0, bias))


def conv1d(
    output_size: int | None, kernel_size: int, *, dilation: int = 1, causal: bool = False, bias: bool = True
) -> Layer:
    """A convolution along the steps, padded so that their number stays the same.

    The kernel is centred on each step. With `causal`, a step sees only itself and earlier steps.
    """
    return _outer(_core.conv1d(output_size or 0, kernel_size, dilation, causal, bias))


def layer_norm(epsilon: float = 1e-5) -> Layer:
    """Layer normalisation over the last axis, with a learned weight and bias."""
    return _outer(_core.layer_norm(epsilon))


def dropout(p: float = 0.5) -> Layer:
    """A layer that, in training, zeroes values with probability `p` and divides the rest by 1 - p."""
    return _outer(_core.dropout_layer(p))


def activation(op: str, **attributes: Any) -> Layer:
    """A layer that applies an op of one input, such as "Relu", "Tanh", "Sigmoid", "Gelu" or "Softmax"."""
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
    """A stack of recurrent layers, whose output is the last layer's h at every step.

    `mode` is "LSTM", "GRU", "RNN_TANH" or "RNN_RELU". The arguments up to `proj_size` are as in PyTorch.
    `layer_norm` normalises the gates' pre-activations, and `recurrent_dropout` applies dropout to h where it
    enters the recurrent matmul. With `c_sequence`, an LSTM's output features are h followed by c.
    """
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
    """A stack of LSTM layers. `options` are those of `recurrent`."""
    return recurrent("LSTM", hidden_size, num_layers, **options)


def gru(hidden_size: int | None = None, num_layers: int = 1, **options: Any) -> Layer:
    """A stack of GRU layers. `options` are those of `recurrent`."""
    return recurrent("GRU", hidden_size, num_layers, **options)


def rnn(hidden_size: int | None = None, num_layers: int = 1, **options: Any) -> Layer:
    """A stack of plain RNN layers, with tanh. `options` are those of `recurrent`."""
    return recurrent("RNN_TANH", hidden_size, num_layers, **options)


def scan(
    step: Callable[[Context, list[Term], Term], tuple[Sequence[Term], Term]],
    state_sizes: Sequence[int],
    *,
    reverse: bool = False,
) -> Layer:
    """A recurrent layer for a cell of your own, which honours lengths, resets and carried state.

    `step(context, state, frame)` returns `(state, y)`. `state` is a list of terms [batch, size], which start
    at zero, and `frame` is [batch, features]. The step may declare parameters, call other layers and draw
    noise.
    """

    def checked(inner: _core.Context, state: list[Term], frame: Term) -> list[Term]:
        context = Context(inner)
        try:
            result: Any = step(context, state, frame)
        finally:
            context._live = None
        is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], list | tuple)
        if not is_pair or not all(isinstance(each, Term) for each in (*result[0], result[1])):
            raise Error("scan: the step must return a list of terms for the state, and a term for the output")
        return [*result[0], result[1]]

    kept: list[Any] = []
    layer = _outer(_core.scan(list(state_sizes), weak_callback(checked, kept), reverse))
    layer._kept = kept
    return layer


def last_step() -> Layer:
    """A layer that takes each sequence's last step, ignoring padding, and gives [batch, features]."""
    return _outer(_core.last_step())


def mean_pool() -> Layer:
    """A layer that averages each sequence over its steps, ignoring padding, and gives [batch, features]."""
    return _outer(_core.mean_pool())


def chain(*layers: Layer) -> Layer:
    """A layer that applies `layers` in order, each to the output of the one before."""
    return _outer(_core.chain([*map(_inner, layers)]), *layers)


def concatenate(*layers: Layer) -> Layer:
    """A layer that applies each of `layers` to the same input, and joins the outputs along the last axis."""
    return _outer(_core.concatenate([*map(_inner, layers)]), *layers)


def residual(layer: Layer) -> Layer:
    """A layer that computes x + layer(x)."""
    return _outer(_core.residual(_inner(layer)), layer)


def with_range(
    layer: Layer, name: str | None = None, forward_color: int = -1, backprop_color: int = -1
) -> Layer:
    """Wraps `layer` in the profiling ranges "<name> forward" and, for its gradient, "<name> backprop".

    It changes the layer in place, and returns it. `name` is by default the layer's. A colour is an index into
    a palette of ten; a negative one means no colour.
    """
    _core.with_range(_inner(layer), name, forward_color, backprop_color)
    return layer
