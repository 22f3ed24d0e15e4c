"""One call of a recurrent stack, as plain data. Everything here is time-major."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# y, h, c and c_sequence, or their gradients. c is None except in an LSTM, and c_sequence unless asked for.
Outputs = tuple[Tensor, Tensor, Tensor | None, Tensor | None]
Gradients = Sequence[Tensor | None]


class Spec(NamedTuple):
    mode: str
    input_size: int
    hidden_size: int
    num_layers: int
    bias: bool
    dropout: float  # 0 unless it applies to this call
    bidirectional: bool
    proj_size: int
    layer_norm: bool = False
    recurrent_dropout: float = 0.0  # likewise
    return_c_sequence: bool = False

    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    def state_shapes(self, batch: int) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
        """Those of h and of c."""
        units = self.num_layers * self.directions()
        return (units, batch, self.proj_size or self.hidden_size), (units, batch, self.hidden_size)

    def output_size(self) -> int:
        return self.directions() * (self.proj_size or self.hidden_size)

    def has_variants(self) -> bool:
        return self.layer_norm or self.recurrent_dropout > 0 or self.return_c_sequence


class Masks(NamedTuple):
    """The factors that dropout applies."""

    between_layers: Sequence[Tensor]  # each shaped as y
    recurrent: Tensor | None  # shaped as h


class Call(NamedTuple):
    """x is [steps, batch, features]; [rows, features] with `batch_sizes`; or one step, [batch, features].

    For one step, the states too have no leading axis. `resets` is bool, shaped as x without its features.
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

    def is_one_step(self) -> bool:
        return self.batch_sizes is None and self.x.dim() == 2

    def has_variants(self) -> bool:
        """Whether it asks for something that the stock layer cannot do."""
        return self.resets is not None or self.spec.has_variants()

    def differentiable(self) -> list[Tensor | None]:
        """The tensors that gradients are for, in the order that gradients are listed in."""
        return [self.x, self.h, self.c, *self.weights]

    def needs_gradients(self) -> bool:
        return torch.is_grad_enabled() and any(
            t is not None and t.requires_grad for t in self.differentiable()
        )
