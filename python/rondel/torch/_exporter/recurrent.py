"""Stand-ins that make each recurrent layer one op in a trace.

torch.export unrolls the stock layers over the example's steps, and cannot follow a PackedSequence. So during
the trace those layers call `rondel::rnn`, and a PackedSequence holds the padded batch, with the lengths in
its `batch_sizes` field.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn.utils import rnn

from rondel._core import Error
from rondel.torch import _ops
from rondel.torch._call import Call, Spec
from rondel.torch._exporter.packed_data import marked, unmarked
from rondel.torch._exporter.patches import Patches
from rondel.torch._interception import MODES, spec_of_layer_op
from rondel.torch._module import cell_parts, join_state, parts_of, split_state
from rondel.torch._overrides import DROP_INS
from rondel.torch._variants import resets_for


def _lengths(given: Any) -> Tensor:
    if not isinstance(given, Tensor):
        raise Error("lengths that are not a tensor would be fixed at the example's; pass them as one")
    return given.to(torch.int64)


def _keeping_lengths(original: Any) -> Any:
    """Wraps tolist or numpy, which the tracer cannot follow, to return traced lengths unchanged."""

    def convert(self: Tensor, **options: Any) -> Any:
        is_traced = isinstance(self, torch._subclasses.FakeTensor)
        return (
            self
            if is_traced and self.dim() == 1 and not self.is_floating_point()
            else original(self, **options)
        )

    return convert


def _pack(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> rnn.PackedSequence:
    """Replaces pack_padded_sequence in a trace. The data stays padded, and becomes time-major."""
    lengths = _lengths(lengths)
    data = marked(input.transpose(0, 1) if batch_first else input)
    return tuple.__new__(rnn.PackedSequence, (data, lengths, None, None))


def _pad(
    sequence: rnn.PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
    *,
    may_be_empty: bool,
) -> tuple[Tensor, Tensor]:
    """Replaces pad_packed_sequence in a trace, for the padded PackedSequence that `_pack` makes."""
    data, lengths = unmarked(sequence.data), sequence.batch_sizes
    live = torch.arange(data.shape[0])[:, None] < lengths
    data = torch.where(live[(..., *[None] * (data.dim() - 2))], data, data.new_full((), padding_value))
    longest: Any = nn.functional.pad(lengths, (0, 1)).max()  # which is 0 for an empty batch
    if total_length is None:
        torch._assert_async(longest <= data.shape[0], "no length is past the steps")
        if not may_be_empty:
            torch._assert_async(longest > 0, "some length is above 0, as the module needs a step")
        longest = longest.item()
        torch._check(longest >= (0 if may_be_empty else 1))
        torch._check(longest <= data.shape[0])
        data = data.narrow(0, 0, longest)
    else:
        if not statically_known_true(total_length >= data.shape[0]):
            torch._assert_async(longest <= total_length, "no length is past total_length")
        pads = [0, 0] * (data.dim() - 1) + [0, total_length - data.shape[0]]
        data = nn.functional.pad(data, pads, value=padding_value)
    return data.transpose(0, 1) if batch_first else data, lengths


def _call_of(spec: Spec, weights: Sequence[Tensor], x: Tensor, hx: Any) -> Call:
    state = split_state(spec, hx)
    if state is None or not spec.mode:
        raise Error("the state or the weights of a recurrent layer are not those of a stock one")
    torch._check(x.shape[-1] == spec.input_size)
    return Call(spec, weights, x, *state)


def _run(call: Call) -> Any:
    """Calls `rondel::rnn`, after telling the tracer that the state, lengths and resets match x's sizes."""
    batch = call.x.shape[1]
    expected = (*call.spec.state_shapes(batch), (batch,), call.x.shape[:2])
    for tensor, shape in zip((call.h, call.c, call.lengths, call.resets), expected, strict=True):
        for given, wanted in zip(() if tensor is None else tensor.shape, shape, strict=False):
            torch._check(given == wanted)
    return _ops.run(call)


def _changed(call: Call, change: Any, *fields: str) -> Call:
    """The call with `change` applied to each of these fields that is not None."""
    changed: Any = {name: change(value) for name in fields if (value := getattr(call, name)) is not None}
    return call._replace(**changed)


def _layer(
    parts: tuple[Spec, Sequence[Tensor]],
    batch_first: bool,
    input: Any,
    hx: Any = None,
    lengths: Any = None,
    resets: Any = None,
    *,
    return_c_sequence: bool = False,
) -> Any:
    is_packed = isinstance(input, rnn.PackedSequence)
    x, lengths = (unmarked(input.data), input.batch_sizes) if is_packed else (input, lengths)
    resets = unmarked(resets.data) if isinstance(resets, rnn.PackedSequence) else resets
    call = _call_of(*parts, x, hx)
    call = call._replace(
        spec=call.spec._replace(return_c_sequence=return_c_sequence),
        lengths=None if lengths is None else _lengths(lengths),
        resets=None if resets is None else resets_for(call.spec, resets, x),
    )
    is_single, is_swapped = x.dim() == 2, batch_first and x.dim() == 3 and not is_packed
    if is_single:
        call = _changed(call, lambda each: each.unsqueeze(1), "x", "h", "c", "resets")
    if is_swapped:
        call = _changed(call, lambda each: each.transpose(0, 1), "x", "resets")
    y, h, c, c_sequence = (each.squeeze(1) if is_single and each is not None else each for each in _run(call))
    sequences = [
        each.transpose(0, 1) if is_swapped else input._replace(data=marked(each)) if is_packed else each
        for each in (y, c_sequence)
        if each is not None
    ]
    return sequences[0], join_state(h, c), *sequences[1:]


def _cell(parts: tuple[Spec, Sequence[Tensor]], input: Tensor, hx: Any = None) -> Any:
    added = (None,) * (3 - input.dim())
    _, h, c, _ = _run(_changed(_call_of(*parts, input, hx), lambda each: each[added], "x", "h", "c"))
    return join_state(h[(0,) * len(added)], None if c is None else c[(0,) * len(added)])


def _forward(self: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(self, nn.RNNBase):
        return _layer(parts_of(self), self.batch_first, *args, **kwargs)
    return _cell(parts_of(self), *args, **kwargs)


def _refuse_packing(*_: Any, **__: Any) -> None:
    raise Error(
        "packed sequences are not carried through TorchScript or torch._VF; export the module's source"
    )


def _layer_op(mode: str, x: Tensor, hx: Any, weights: Any, *options: Any) -> Any:
    if not isinstance(options[0], bool):
        _refuse_packing()
    *settings, batch_first = options
    y, state = _layer((spec_of_layer_op(mode, weights, *settings), weights), batch_first, x, hx)
    return y, *(state if mode == "LSTM" else (state,))


def _cell_op(
    mode: str, x: Tensor, hx: Any, ih: Tensor, hh: Tensor, b_ih: Any = None, b_hh: Any = None
) -> Any:
    return _cell(cell_parts(mode, ih.shape[-1], hh.shape[-1], ih, hh, b_ih, b_hh), x, hx)


# For the ops that TorchScript, and some modules, call directly, by their names.
OPS: dict[str, Callable[..., Any]] = {
    "_pack_padded_sequence": _refuse_packing,
    **{name: functools.partial(_layer_op, mode) for name, mode in MODES.items()},
    **{f"{name}_cell": functools.partial(_cell_op, mode) for name, mode in MODES.items()},
}


def patch_layers(patches: Patches, may_be_empty: bool) -> None:
    """With `may_be_empty`, the trace allows for a packed batch whose lengths are all 0."""
    for each in (*DROP_INS, *DROP_INS.values()):
        patches.attribute(each, "forward", _forward)
    for owner, name in ((torch._subclasses.FakeTensor, "tolist"), (Tensor, "numpy")):
        patches.attribute(owner, name, _keeping_lengths(getattr(owner, name)))
    patches.function(rnn.pack_padded_sequence, _pack)
    patches.function(rnn.pad_packed_sequence, functools.partial(_pad, may_be_empty=may_be_empty))
