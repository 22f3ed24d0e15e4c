"""Swapping the drop-in modules in and out. Only a module's class changes, so all else stays as it is."""

from typing import TypeVar

from torch import nn
from torch.nn.utils import parametrize

from rondel._core import Error, precision_name
from rondel.torch._cells import GRUCell, LSTMCell, RNNCell
from rondel.torch._layers import GRU, LSTM, RNN
from rondel.torch._module import Accelerated
from rondel.torch._routing import reason_to_decline

_Model = TypeVar("_Model", bound=nn.Module)

DROP_INS: dict[type, type] = {
    nn.LSTM: LSTM,
    nn.GRU: GRU,
    nn.RNN: RNN,
    nn.LSTMCell: LSTMCell,
    nn.GRUCell: GRUCell,
    nn.RNNCell: RNNCell,
}
_STOCK = {ours: stock for stock, ours in DROP_INS.items()}


def modules_of(model: nn.Module) -> list[tuple[str, nn.Module]]:
    if not isinstance(model, nn.Module):
        raise Error(f"model is a {type(model).__name__}, expected a torch.nn.Module")
    return list(model.named_modules())


def _change_classes(model: nn.Module, classes: dict[type, type]) -> None:
    for _, module in modules_of(model):
        if isinstance(module, Accelerated):
            module._rondel_thaw()
        replacement = classes.get(parametrize.type_before_parametrizations(module))
        if replacement is None or (isinstance(module, Accelerated) and module._rondel_has_variants()):
            continue
        if parametrize.is_parametrized(module):
            # PyTorch keeps parametrisations in a subclass that it makes, and later drops for its base.
            made = type(module)
            replacement = type(made.__name__, (replacement,), dict(vars(made)))
        module.__class__ = replacement


def accelerate(model: _Model) -> _Model:
    """Has every LSTM, GRU and RNN layer and cell in `model` run on Rondel, in place, and returns `model`.

    Parameters, buffers and hooks stay the same objects, so an optimiser made earlier still works. Subclasses
    of the stock layers are left alone; `explain` lists them.
    """
    _change_classes(model, DROP_INS)
    return model


def restore(model: _Model) -> _Model:
    """Swaps the stock classes back, in place, for torch.jit.script or quantize_dynamic. Returns `model`.

    Layers with layer norm or recurrent dropout, and your own subclasses, stay as they are.
    """
    _change_classes(model, _STOCK)
    return model


def freeze(model: _Model, precision: str | None = None) -> _Model:
    """For inference: accelerates `model`, puts it in eval mode and packs each layer's weights once.

    `precision` is for the recurrent layers. None keeps that of a frozen layer, and else inherits.

    Frozen layers give their weights no gradients, and do not see edits that PyTorch does not count, such as
    those through `.data`; call `freeze` again after them. `train()` or
    `accelerate` thaws them. Returns `model`.
    """
    name = None if precision is None else precision_name(str(precision))
    if name == "tf32":
        raise Error(
            "precision is tf32, which PyTorch's settings choose; expected one of: ieee, fp16, bf16, int8"
        )
    own = {
        module: module._rondel_precision for _, module in modules_of(model) if isinstance(module, Accelerated)
    }
    for module in accelerate(model).eval().modules():
        if isinstance(module, Accelerated):
            module._rondel_frozen, module._rondel_precision = True, name or own.get(module)
            spec, weights = module._rondel_spec(), module._rondel_weights()
            if spec.mode and not reason_to_decline(weights) and weights[0].is_cpu:
                module._rondel_pack(spec, weights)
    return model
