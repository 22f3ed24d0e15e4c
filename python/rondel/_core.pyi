from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

# The owner, the address of contiguous values, the shape, and whether it is float64.
_View: TypeAlias = tuple[object, int, Sequence[int], bool] | None
# x or y, then h and c.
_Sequences: TypeAlias = Sequence[_View]
_Indices: TypeAlias = Sequence[int] | None
# x, h and c; lengths, batch_sizes and sorted_indices; the dropout seed.
_Inputs: TypeAlias = tuple[_Sequences, _Indices, _Indices, _Indices, int]

class Error(RuntimeError): ...

def version() -> str: ...
def isa() -> str: ...
def available_isas() -> list[str]: ...
def release_memory() -> int: ...
def recycled_matrix(rows: int, columns: int, is_double: bool, /) -> NDArray[Any]: ...

class RnnConfig:
    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        bias: bool,
        dropout: float,
        bidirectional: bool,
        proj_size: int,
        /,
    ) -> None: ...
    def tape_width(self) -> int: ...

class Rnn:
    def __init__(self, config: RnnConfig, weights: Sequence[_View], /) -> None: ...
    def forward(self, inputs: _Inputs, outputs: _Sequences, tape: _View, threads: int) -> None: ...
    def backward(
        self,
        inputs: _Inputs,
        tape: _View,
        upstream: _Sequences,
        d_inputs: _Sequences,
        d_weights: Sequence[_View],
        threads: int,
        /,
    ) -> None: ...
    def dropout_masks(self, inputs: _Inputs, /) -> list[NDArray[Any]]: ...

class FrozenRnn:
    def __init__(self, rnn: Rnn, /) -> None: ...
    def forward(self, inputs: _Inputs, outputs: _Sequences, tape: _View, threads: int) -> None: ...
