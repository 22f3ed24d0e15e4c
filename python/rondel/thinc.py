"""Rondel's recurrent layers for Thinc, as "rondel.LSTM.v1", "rondel.GRU.v1" and "rondel.RNN.v1".

They take and give Padded batches on the CPU, and their parameters have PyTorch's names and shapes.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from thinc.api import Model, registry
from thinc.types import Padded

import rondel
from rondel import _core
from rondel.graph import GraphBuilder

__all__ = ["GRU", "LSTM", "RNN"]

_Layer = Model[Padded, Padded]
_Settings = tuple[tuple[str, Any], ...]


def _weight_shapes(settings: dict[str, Any], inputs: int, hidden: int) -> dict[str, list[int]]:
    config = _core.RnnConfig(
        settings["mode"],
        inputs,
        hidden,
        settings["num_layers"],
        True,
        settings["dropout"],
        settings["bidirectional"],
        0,
        settings["layer_norm"],
        settings["recurrent_dropout"],
    )
    return config.weight_shapes()


def _settings(model: _Layer) -> dict[str, Any]:
    return {**model.attrs["settings"], "dropout": float(model.attrs["dropout_rate"])}


def _hidden_size(model: _Layer) -> int:
    directions = 2 if model.attrs["settings"]["bidirectional"] else 1
    if model.get_dim("nO") % directions:
        raise rondel.Error(f"{model.name}: nO is {model.get_dim('nO')}, and two directions need it even")
    return model.get_dim("nO") // directions


@functools.lru_cache(maxsize=64)
def _passes(frozen: _Settings, inputs: int, hidden: int, is_train: bool) -> tuple[rondel.Model, rondel.Model]:
    """Builds the forward model and the backward model. In training, the second takes the first's outputs."""
    settings, graph = dict(frozen), GraphBuilder()
    x = graph.input("x", ["steps", "batch", inputs])
    weights = {
        name: graph.input(name, shape) for name, shape in _weight_shapes(settings, inputs, hidden).items()
    }
    given = {
        "x": x,
        "lengths": graph.input("lengths", ["batch"], "int64"),
        "random": graph.input("random", [2], "uint64"),
        **weights,
    }
    arguments = [
        x,
        None,
        None,
        given["lengths"],
        None,
        given["random"] if is_train else None,
        *weights.values(),
    ]
    y, *_, tape = graph.add("rondel.Recurrent", arguments, 6, hidden_size=hidden, **settings)
    dy, sources = graph.input("dy", y.shape), {"x": x, **weights}
    gradients = dict(zip(sources, graph.gradients([y], [dy], [*sources.values()]), strict=True))
    return graph.model(given, {"y": y, "tape": tape} if is_train else {"y": y}), graph.model(
        {**given, "dy": dy, **({"y": y, "tape": tape} if is_train else {})}, gradients
    )


def _forward(model: _Layer, x: Padded, is_train: bool) -> tuple[Padded, Callable[[Padded], Padded]]:
    forward, backward = _passes(
        tuple(_settings(model).items()), model.get_dim("nI"), _hidden_size(model), is_train
    )
    # NumPy's own generator gives the seed, so that Thinc's fix_random_seed fixes the masks.
    random = np.array([np.random.randint(1 << 62) if is_train else 0, 0], np.uint64)
    lengths = (np.asarray(x.size_at_t)[:, None] > np.arange(x.data.shape[1])).sum(0)
    inputs = {
        "x": x.data,
        "lengths": lengths,
        "random": random,
        **{name: model.get_param(name) for name in model.param_names},
    }
    # Copied because, before backprop is called, Thinc may update the parameters and the caller overwrite x.
    inputs = {name: np.array(values) for name, values in inputs.items()}
    outputs = forward.run(inputs)

    def like_x(data: Any) -> Padded:
        return Padded(data, x.size_at_t, x.lengths, x.indices)

    def backprop(dy: Padded) -> Padded:
        gradients: dict[str, Any] = backward.run({**inputs, **(outputs if is_train else {}), "dy": dy.data})
        for name in model.param_names:
            model.inc_grad(name, gradients[name])
        return like_x(gradients["x"])

    return like_x(outputs["y"].copy() if is_train else outputs["y"]), backprop


def _initialize(model: _Layer, X: Padded | None = None, Y: Padded | None = None) -> None:
    for name, sample in (("nI", X), ("nO", Y)):
        if sample is not None and model.has_dim(name) is None:
            model.set_dim(name, sample.data.shape[-1])
    bound = _hidden_size(model) ** -0.5
    for name, shape in _weight_shapes(_settings(model), model.get_dim("nI"), _hidden_size(model)).items():
        is_drawn = name.startswith(("weight", "bias"))
        values: Any = (
            np.random.uniform(-bound, bound, shape) if is_drawn else np.full(shape, name.startswith("gain"))
        )
        model.set_param(name, values.astype(np.float32))


def _register(name: str, mode: str) -> Callable[..., _Layer]:
    def layer(
        nO: int | None = None,
        nI: int | None = None,
        *,
        bi: bool = False,
        depth: int = 1,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        layer_norm: bool = False,
    ) -> Model[Padded, Padded]:
        """A recurrent layer for Thinc, from Padded batches of `nI` features to Padded batches of `nO`.

        `bi` makes it bidirectional, and as in Thinc's LSTM `nO` then counts both directions. `depth` is the
        number of stacked layers, and `dropout` acts between them. Sizes of None are inferred at
        initialisation.
        """
        settings = {
            "mode": mode,
            "num_layers": depth,
            "bidirectional": bi,
            "layer_norm": layer_norm,
            "recurrent_dropout": recurrent_dropout,
        }
        names = _weight_shapes({**settings, "dropout": dropout}, 1, 1)
        attrs = {"settings": settings, "dropout_rate": dropout}
        return Model(
            name.lower(),
            _forward,
            init=_initialize,
            dims={"nO": nO, "nI": nI},
            params=dict.fromkeys(names),
            attrs=attrs,
        )

    registry.layers(f"rondel.{name}.v1")(layer)
    return layer


LSTM = _register("LSTM", "LSTM")
GRU = _register("GRU", "GRU")
RNN = _register("RNN", "RNN_TANH")
