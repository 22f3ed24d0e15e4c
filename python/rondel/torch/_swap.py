"""Moving a model's recurrent layers to Rondel's kernels and back."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils import parametrize

from rondel._core import Error, precision_name
from rondel.torch import _frozen
from rondel.torch._drop_in import DropIn, is_swapped
from rondel.torch._explain import explain, modules_of
from rondel.torch._module import has_variants, parts_of
from rondel.torch._overrides import DROP_INS, FORWARDS, Everywhere, has_own_loop, stock_class, swap, unswap

_Model = TypeVar("_Model", bound=nn.Module)

_STOCK = {ours: stock for stock, ours in DROP_INS.items()}


def _accelerate(model: nn.Module) -> None:
    modules = dict(modules_of(model))
    for module in modules.values():
        _frozen.thaw(module)
        if stock_class(module) and not isinstance(module, DropIn) and not has_own_loop(module):
            swap(module)
    left = [
        f"{row.name or 'the model'} ({row.kind}): {row.reason}"
        for row in explain(model)
        if row.engine == "pytorch" and not any(weight.is_meta for weight in modules[row.name].parameters())
    ]
    if left:
        warnings.warn(f"These recurrent layers stay on PyTorch's code. {'; '.join(left)}", stacklevel=3)


def accelerate(model: _Model) -> _Model:
    """Makes every LSTM, GRU and RNN layer and cell in `model` run on Rondel, in place. Returns `model`.

    Classes, parameters, buffers and hooks stay the same objects, so an optimiser made earlier still works.
    A warning names any recurrent layer that stays on PyTorch's code.
    """
    _accelerate(model)
    return model


_patching = threading.Lock()
_replaced: dict[Any, Any] = {}


@contextmanager
def accelerated() -> Iterator[None]:
    """A block in which all stock recurrent layers and cells run on Rondel, in every thread.

    It serves libraries that build their model inside `fit`. No module is changed, so what they save holds
    nothing of Rondel's.
    """
    with _patching:
        if Everywhere.depth == 0:
            for stock, forward in FORWARDS.items():
                _replaced[stock], stock.forward = stock.forward, forward
        Everywhere.depth += 1
    try:
        yield
    finally:
        with _patching:
            Everywhere.depth -= 1
            while Everywhere.depth == 0 and _replaced:
                stock, stock.forward = _replaced.popitem()


def restore(model: _Model) -> _Model:
    """Undoes `accelerate` in place, and makes the drop-in classes stock ones. Returns `model`.

    Layers with layer norm or recurrent dropout, and your own subclasses of the drop-ins, stay as they are.
    """
    for _, module in modules_of(model):
        _frozen.thaw(module)
        unswap(module)
        stock = _STOCK.get(parametrize.type_before_parametrizations(module))
        if stock is None or has_variants(module):
            continue
        if parametrize.is_parametrized(module):
            # PyTorch keeps parametrisations in a generated subclass, and returns to that class's base when
            # they are removed. So generate the same subclass over the stock class.
            made = type(module)
            own = {
                name: value for name, value in vars(made).items() if not name.startswith(("_abc_", "__abs"))
            }
            stock = type(made.__name__, (stock,), own)
        module.__class__ = stock
    return model


def freeze(model: _Model, precision: str | None = None) -> _Model:
    """Prepares `model` for inference, in place, and returns it.

    It calls `accelerate` and `eval()`, and packs each recurrent layer's weights once into the layout that the
    kernels read. A frozen layer packs them again if they change, and gives them no gradients. `train()` or
    `accelerate` unfreezes it.

    `precision` is "ieee", "fp16", "bf16" or "int8", and applies to the recurrent layers. With None, a layer
    that is already frozen keeps its precision, and any other follows `rondel.default_precision()`.
    """
    name = None if precision is None else precision_name(str(precision))
    if name == "tf32":
        raise Error(
            "precision is tf32, which PyTorch's settings choose; expected one of: ieee, fp16, bf16, int8"
        )
    own = {module: _frozen.precision_of(module) for _, module in modules_of(model)}
    _accelerate(model)
    for module in model.eval().modules():
        if is_swapped(module) or isinstance(module, DropIn):
            _frozen.set_frozen(module, name or own.get(module))
            spec, weights = parts_of(module)
            if spec.mode:
                _frozen.packed_weights(module, spec, weights)
    return model
