"""What the six drop-in modules share: freezing, and the choice of route to the kernels."""

from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rondel import _core
from rondel.torch import _autograd, _kernels, _ops
from rondel.torch._call import Call, Outputs, Spec
from rondel.torch._routing import is_captured

_Module = TypeVar("_Module", bound="Accelerated")


class PackedWeights:
    """A frozen layer's weights in the kernels' order. They are packed again if PyTorch changes them."""

    def __init__(self) -> None:
        # The tensors are held so that no others can come to lie at their addresses.
        self._held: tuple[object, list[Tensor], _core.FrozenRnn] | None = None

    def of(self, spec: Spec, weights: Iterable[Tensor]) -> _core.FrozenRnn:
        weights = list(weights)
        stamp = spec, [(w.data_ptr(), 0 if w.is_inference() else w._version) for w in weights]
        held = self._held
        if held is None or held[0] != stamp:
            held = self._held = stamp, [w.detach() for w in weights], _kernels.pack(spec, weights)
        return held[2]


class Accelerated(nn.Module):
    # `accelerate` only changes a module's class, so these have defaults here.
    _frozen = False
    _packed: PackedWeights | None = None

    def _spec(self) -> Spec:
        raise NotImplementedError

    def _weights(self) -> list[Tensor]:
        raise NotImplementedError

    def _pack(self, spec: Spec, weights: Iterable[Tensor]) -> _core.FrozenRnn:
        if self._packed is None:
            self._packed = PackedWeights()
        return self._packed.of(spec, weights)

    def _thaw(self) -> None:
        vars(self).pop("_frozen", None)
        vars(self).pop("_packed", None)

    def train(self: _Module, mode: bool = True) -> _Module:
        if mode:
            self._thaw()
        return super().train(mode)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        state.pop("_packed", None)
        return state

    def _run(self, call: Call) -> Outputs:
        captured = is_captured()
        if self._frozen:
            if not captured and not call._replace(weights=()).needs_gradients():
                return _kernels.forward(call, False, self._pack(call.spec, call.weights))[0]
            call = call._replace(weights=[weight.detach() for weight in call.weights])
        return _ops.run(call) if captured else _autograd.run(call)

    def _as_fx_leaf(self, input: torch.fx.Proxy, *rest: Any) -> Any:
        """torch.fx keeps only torch.nn's own modules whole, and would fail inside this one."""
        tracer: Any = input.tracer
        return tracer.create_proxy("call_module", tracer.path_of_module(self), (input, *rest), {})


def split_state(spec: Spec, hx: Any) -> tuple[Tensor | None, Tensor | None] | None:
    """h and c, or None if `hx` is not a state of this cell."""
    if hx is None:
        return None, None
    if spec.mode != "LSTM":
        return (hx, None) if isinstance(hx, Tensor) else None
    is_pair = isinstance(hx, (tuple, list)) and len(hx) == 2
    return (hx[0], hx[1]) if is_pair and isinstance(hx[0], Tensor) and isinstance(hx[1], Tensor) else None


def join_state(h: Tensor, c: Tensor | None) -> Any:
    return h if c is None else (h, c)
