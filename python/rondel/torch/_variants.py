"""What the drop-in layers add to the stock ones: layer norm, recurrent dropout and resets."""

import numbers
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from rondel._core import Error
from rondel.torch import _kernels
from rondel.torch._call import Spec
from rondel.torch._drop_in import DropIn
from rondel.torch._module import HasVariants, layer_spec, variants_of
from rondel.torch._routing import is_compiling


class Variants(DropIn, HasVariants, nn.RNNBase):
    """The base class of the drop-in layers, which adds the `layer_norm` and `recurrent_dropout` arguments."""

    def __init__(
        self, *args: Any, layer_norm: bool = False, recurrent_dropout: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        if not isinstance(layer_norm, bool):
            raise Error(f"{self.mode}: layer_norm is {layer_norm!r}, expected True or False")
        if not isinstance(recurrent_dropout, numbers.Real) or not 0 <= recurrent_dropout <= 1:
            raise Error(f"{self.mode}: recurrent_dropout is {recurrent_dropout!r}, expected 0 to 1")
        self.layer_norm = layer_norm
        self.recurrent_dropout = float(recurrent_dropout)
        if layer_norm:
            shapes = _kernels.config(layer_spec(self)._replace(layer_norm=True)).weight_shapes()
            self._rondel_normed_names = list(shapes)
            for name in self._rondel_norm_names():
                self.register_parameter(name, nn.Parameter(self.weight_ih_l0.new_empty(shapes[name])))
            self._rondel_reset_norms()

    def _rondel_norm_names(self) -> list[str]:
        return [name for name in self._rondel_normed_names or () if name not in self._flat_weights_names]

    def _rondel_reset_norms(self) -> None:
        for name in self._rondel_norm_names():
            nn.init.constant_(getattr(self, name), 1.0 if name.startswith("gain") else 0.0)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._rondel_reset_norms()

    def extra_repr(self) -> str:
        text = super().extra_repr() + (", layer_norm=True" if self._rondel_normed_names else "")
        p = variants_of(self)[1]
        return text + (f", recurrent_dropout={p}" if p else "")


def packed_alike(spec: Spec, resets: PackedSequence, x: PackedSequence) -> Tensor:
    """The data of a packed `resets`, after checking that it is packed in the same way as x."""
    for ours, theirs in zip(resets[1:3], x[1:3], strict=True):
        if ours is None or theirs is None or is_compiling():
            continue
        if not torch.equal(ours.cpu(), theirs.cpu()):
            raise Error(f"{spec.mode}: resets is packed with other lengths than the input")
    return resets.data


def resets_for(spec: Spec, resets: Any, x: Tensor) -> Tensor:
    """`resets` as a new bool tensor on x's device, shaped as x without its features. Nonzero is true."""
    try:
        mask = torch.as_tensor(resets, device=x.device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"{spec.mode}: resets is not a mask: {error}") from error
    if mask.dim() == x.dim() and mask.shape[-1] == 1:
        mask = mask.squeeze(-1)
    if mask.shape != x.shape[:-1]:
        raise Error(
            f"{spec.mode}: resets has shape {list(mask.shape)}, "
            f"expected {list(x.shape[:-1])}, that of the input without its features"
        )
    return mask != 0
