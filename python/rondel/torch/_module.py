"""What the six drop-in modules share: freezing, and the choice of route to the kernels."""

from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rondel import _core
from rondel.torch import _eager, _kernels, _ops
from rondel.torch._call import Call, Outputs, Spec
from rondel.torch._routing import is_captured

_Module = TypeVar("_Module", bound="Accelerated")


class PackedWeights:
    """A frozen layer's weights in the kernels' order. They are packed again if PyTorch changes them."""

    def __init__(self) -> None:
        # The tensors are held so that no others can come to lie at their addresses.
        self._held: tuple[object, list[Tensor], _core.FrozenRnn] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty. Parametrised modules are deep-copied without their __getstate__."""
        return PackedWeights, ()

    def of(self, spec: Spec, weights: Iterable[Tensor], precision: str) -> _core.FrozenRnn:
        weights = list(weights)
        stamp = spec, precision, [(w.data_ptr(), 0 if w.is_inference() else w._version) for w in weights]
        held = self._held
        if held is None or held[0] != stamp:
            held = self._held = stamp, [w.detach() for w in weights], _kernels.pack(spec, weights, precision)
        return held[2]


class Accelerated(nn.Module):
    # Private names have a prefix, as users' subclasses share this namespace. `accelerate` only changes a
    # module's class, so these have defaults here.
    _rondel_frozen = False
    _rondel_precision: str | None = None
    _rondel_packed: PackedWeights | None = None

    def _rondel_spec(self) -> Spec:
        raise NotImplementedError

    def _rondel_weights(self) -> list[Tensor]:
        raise NotImplementedError

    def _rondel_has_variants(self) -> bool:
        return False

    def _rondel_pack(self, spec: Spec, weights: Iterable[Tensor]) -> _core.FrozenRnn:
        if self._rondel_packed is None:
            self._rondel_packed = PackedWeights()
        return self._rondel_packed.of(spec, weights, self._rondel_precision or _core.default_precision())

    def _rondel_thaw(self) -> None:
        vars(self).pop("_rondel_frozen", None)
        vars(self).pop("_rondel_precision", None)
        vars(self).pop("_rondel_packed", None)

    def train(self: _Module, mode: bool = True) -> _Module:
        if mode:
            self._rondel_thaw()
        return super().train(mode)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        state.pop("_rondel_packed", None)
        return state

    def _rondel_run(self, call: Call) -> Outputs:
        captured = is_captured()
        if self._rondel_frozen:
            if not captured and call.x.is_cpu and not call._replace(weights=()).needs_gradients():
                return _kernels.forward(call, False, self._rondel_pack(call.spec, call.weights))[0]
            call = call._replace(weights=[weight.detach() for weight in call.weights])
        return _ops.run(call) if captured else _eager.run(call)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        vars(self).pop("_rondel_packed", None)  # tensors made in inference mode do not count their changes
        super()._load_from_state_dict(*args, **kwargs)

    def _call_impl(self, *args: Any, **kwargs: Any) -> Any:
        # torch.fx keeps only torch.nn's own modules whole. Do the same here, before any hook runs.
        first = args[0] if args else kwargs.get("input")
        if isinstance(first, torch.fx.Proxy):
            tracer: Any = first.tracer
            return tracer.create_proxy("call_module", tracer.path_of_module(self), args, kwargs)
        return super()._call_impl(*args, **kwargs)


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
