"""One call of a recurrent stack, as plain data. Everything here is time-major."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rondel._core import MODES_WITH_C

# y, h, c and c_sequence, or their gradients. Only an LSTM has c, and c_sequence is None unless requested.
Outputs = tuple[Tensor, Tensor, Tensor | None, Tensor | None]
Gradients = Sequence[Tensor | None]


class Spec(NamedTuple):
    """The settings of a recurrent stack for one call. All but the last field are those of RnnConfig."""

    mode: str
    input_size: int
    hidden_size: int
    num_layers: int
    bias: bool
    dropout: float  # 0 unless it applies to this call
    bidirectional: bool
    proj_size: int
    layer_norm: bool = False
    recurrent_dropout: float = 0.0  # 0 unless it applies to this call
    return_c_sequence: bool = False

    def has_c(self) -> bool:
        """Whether the cell carries a second state, c, beside h."""
        return self.mode in MODES_WITH_C

    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    def state_shapes(self, batch: int) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
        """The shapes of h and of c."""
        units = self.num_layers * self.directions()
        return (units, batch, self.proj_size or self.hidden_size), (units, batch, self.hidden_size)

    def output_size(self) -> int:
        return self.directions() * (self.proj_size or self.hidden_size)

    def has_dropout(self) -> bool:
        return self.dropout > 0 or self.recurrent_dropout > 0

    def has_variants(self) -> bool:
        return self.layer_norm or self.recurrent_dropout > 0 or self.return_c_sequence


class Masks(NamedTuple):
    """The dropout masks of one call, as the factors to multiply by."""

    between_layers: Sequence[Tensor]  # each shaped as y
    recurrent: Tensor | None  # shaped as h


class Call(NamedTuple):
    """The settings and tensors of one call.

    x is [steps, batch, features]; or packed, [rows, features], with `batch_sizes`; or one step,
    [batch, features]. For one step, h and c have no leading axis either. `resets` is bool, shaped as x
    without its feature axis.
    """

    spec: Spec
    weights: Sequence[Tensor]
    x: Tensor
    h: Tensor | None = None
    c: Tensor | None = None
    lengths: Tensor | None = None
    batch_sizes: Tensor | None = None
    sorted_indices: Tensor | None = None
    seed: Tensor | None = None
    resets: Tensor | None = None

    def tensors(self) -> tuple[Any, ...]:
        """Its fields from x on, and then its weights, as autograd takes and saves them."""
        return *self[2:], *self.weights

    def is_one_step(self) -> bool:
        return self.batch_sizes is None and self.x.dim() == 2

    def has_variants(self) -> bool:
        """Whether the call uses a feature that PyTorch's own layer lacks, other than `lengths`."""
        return self.resets is not None or self.spec.has_variants()

    def differentiable(self) -> list[Tensor | None]:
        """The tensors that can have gradients. Every list of their gradients is in this order."""
        return [self.x, self.h, self.c, *self.weights]

    def needs_gradients(self) -> bool:
        return torch.is_grad_enabled() and any(
            t is not None and t.requires_grad for t in self.differentiable()
        )


TENSOR_FIELDS = len(Call._fields) - 2  # how many of `Call.tensors()` come before the weights


def call_of(spec: Spec, tensors: Sequence[Any]) -> Call:
    """The inverse of `Call.tensors`."""
    return Call(spec, tensors[TENSOR_FIELDS:], *tensors[:TENSOR_FIELDS])
