"""Reads a recurrent module's settings and weights. The module may be stock, a subclass or a drop-in."""

import operator
from typing import Any

from torch import Tensor, nn

from rondel._core import MODES_WITH_C
from rondel.torch._call import Spec

_RNN_CELL_MODES = {"tanh": "RNN_TANH", "relu": "RNN_RELU"}


class HasVariants:
    """Marks the drop-in layers. In any other class, `recurrent_dropout` would be that class's own."""

    # With layer norm, the names of all the weights in the engine's order.
    _rondel_normed_names: list[str] | None = None


def variants_of(module: nn.Module) -> tuple[list[str] | None, float]:
    """The names of the weights if the module has layer norm, and its recurrent dropout."""
    if not isinstance(module, HasVariants):
        return None, 0.0
    # Read from __dict__, since a user's subclass may have a submodule of this name.
    return module._rondel_normed_names, float(module.__dict__.get("recurrent_dropout", 0.0))


def has_variants(module: nn.Module) -> bool:
    return variants_of(module) != (None, 0.0)


def layer_spec(layer: nn.RNNBase) -> Spec:
    normed_names, recurrent_dropout = variants_of(layer)
    return Spec(
        layer.mode,
        layer.input_size,
        layer.hidden_size,
        layer.num_layers,
        bool(layer.bias),
        float(layer.dropout) if layer.training and layer.num_layers > 1 else 0.0,
        bool(layer.bidirectional),
        layer.proj_size,
        normed_names is not None,
        recurrent_dropout if layer.training else 0.0,
    )


def layer_weights(layer: nn.RNNBase) -> list[Any]:
    """The weights in the engine's order. One that weight drop has yet to set may be None."""
    names = layer._flat_weights_names
    weights = [getattr(layer, name, None) for name in names]
    # The stock layer runs on the list `_flat_weights`. Weight drop edits that list, while weight norm and
    # functional_call replace the attributes. If the two disagree, `_update_flat_weights` decides which is
    # current. Parametrised attributes are recomputed at each access, so they are always current.
    if not all(map(operator.is_, weights, layer._flat_weights)) and "parametrizations" not in layer._modules:
        layer._update_flat_weights()
        weights = list(layer._flat_weights)
    if (normed_names := variants_of(layer)[0]) is None:
        return weights
    flat = dict(zip(names, weights, strict=True))
    return [flat[name] if name in flat else getattr(layer, name) for name in normed_names]


def cell_mode(cell: nn.RNNCellBase) -> str:
    if isinstance(cell, nn.RNNCell):
        return _RNN_CELL_MODES.get(cell.nonlinearity, "")
    return "LSTM" if isinstance(cell, nn.LSTMCell) else "GRU"


def cell_parts(
    mode: str, input_size: int, hidden_size: int, ih: Any, hh: Any, bias_ih: Any, bias_hh: Any
) -> tuple[Spec, list[Any]]:
    """The Spec and weights of a cell, whose biases may be None.

    The mode is empty if the cell was altered so that the kernels cannot run it.
    """
    has_bias = bias_ih is not None
    is_usual = has_bias == (bias_hh is not None) and input_size > 0 and hidden_size > 0
    spec = Spec(mode if is_usual else "", input_size, hidden_size, 1, has_bias, 0.0, False, 0)
    return spec, [ih, hh, bias_ih, bias_hh] if has_bias else [ih, hh]


def parts_of(module: Any) -> tuple[Spec, list[Any]]:
    """The Spec and the weights of a layer or cell."""
    if isinstance(module, nn.RNNBase):
        return layer_spec(module), layer_weights(module)
    return cell_parts(
        cell_mode(module),
        module.input_size,
        module.hidden_size,
        getattr(module, "weight_ih", None),
        getattr(module, "weight_hh", None),
        module.bias_ih,
        module.bias_hh,
    )


def split_state(spec: Spec, hx: Any) -> tuple[Tensor | None, Tensor | None] | None:
    """Splits `hx` into (h, c). Returns None if it is not a valid state for this kind of cell."""
    if hx is None:
        return None, None
    if spec.mode not in MODES_WITH_C:
        return (hx, None) if isinstance(hx, Tensor) else None
    is_pair = isinstance(hx, (tuple, list)) and len(hx) == 2
    return (hx[0], hx[1]) if is_pair and isinstance(hx[0], Tensor) and isinstance(hx[1], Tensor) else None


def join_state(h: Tensor, c: Tensor | None) -> Any:
    return h if c is None else (h, c)
