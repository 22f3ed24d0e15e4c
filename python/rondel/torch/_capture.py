"""Tracing a module into an FX graph, with each recurrent layer as one op and with symbolic sizes.

torch.export unrolls the stock layers over the example's steps, and cannot follow a PackedSequence. So during
the trace those layers are patched to call `rondel::rnn`, and a PackedSequence holds the padded batch, with
the lengths in its `batch_sizes` field.
"""

import functools
import operator
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import sympy
import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn.utils import rnn
from torch.utils import _pytree

from rondel._core import Error
from rondel.torch import _ops
from rondel.torch._call import Call
from rondel.torch._module import join_state, parts_of, split_state
from rondel.torch._overrides import DROP_INS
from rondel.torch._variants import resets_for

# ATen ops that are not decomposed, because a Rondel graph has an op for each.
_KEPT_WHOLE = ("linear", "matmul", "hardswish", "softplus", "log_softmax", "softmax", "layer_norm")

# PyTorch's tracer keeps state for the whole process.
_one_at_a_time = threading.RLock()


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
    return tuple.__new__(
        rnn.PackedSequence, (input.transpose(0, 1) if batch_first else input, lengths, None, None)
    )


def _pad(
    sequence: rnn.PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Replaces pad_packed_sequence in a trace, for the padded PackedSequence that `_pack` makes."""
    data, lengths = sequence[:2]
    if total_length is None:
        longest: Any = lengths.max().item()
        torch._check(longest >= 1)
        torch._check(longest <= data.shape[0])
        data = data.narrow(0, 0, longest)
    else:
        if not statically_known_true(total_length >= data.shape[0]):
            torch._assert_async(lengths.max() <= total_length, "no length is past total_length")
        data = nn.functional.pad(data, [0, 0] * (data.dim() - 1) + [0, total_length - data.shape[0]])
    live = torch.arange(data.shape[0])[:, None] < lengths
    data = torch.where(live[(..., *[None] * (data.dim() - 2))], data, data.new_full((), padding_value))
    return data.transpose(0, 1) if batch_first else data, lengths


def _max_pool(
    x: Tensor, kernel: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Tensor:
    """Replaces max_pool1d in a trace, as PyTorch's own would fix the length at the example's."""
    if isinstance(kernel, torch.SymInt) and str(kernel) == str(x.shape[-1]) and (padding, dilation) == (0, 1):
        return x.amax(-1, keepdim=True)

    def second(first: int, value: Any) -> tuple[int, ...]:
        return (first, value) if isinstance(value, int) else (first, *value)

    sliding = second(1, kernel), second(1, stride or kernel), second(0, padding), second(1, dilation)
    return torch.max_pool2d(x.unsqueeze(-2), *sliding, ceil_mode).squeeze(-2)


def _call_of(module: nn.Module, x: Tensor, hx: Any) -> Call:
    spec, weights = parts_of(module)
    state = split_state(spec, hx)
    if state is None or not spec.mode:
        raise Error(f"{type(module).__name__}: its state or its weights are not those of a stock layer")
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


def _layer_forward(
    self: Any,
    input: Any,
    hx: Any = None,
    lengths: Any = None,
    resets: Any = None,
    *,
    return_c_sequence: bool = False,
) -> Any:
    is_packed = isinstance(input, rnn.PackedSequence)
    x, lengths = input[:2] if is_packed else (input, lengths)
    call = _call_of(self, x, hx)
    call = call._replace(
        spec=call.spec._replace(return_c_sequence=return_c_sequence),
        lengths=None if lengths is None else _lengths(lengths),
        resets=None
        if resets is None
        else resets_for(call.spec, resets[0] if isinstance(resets, tuple) else resets, x),
    )
    is_single, is_swapped = x.dim() == 2, self.batch_first and x.dim() == 3 and not is_packed
    if is_single:
        call = _changed(call, lambda each: each.unsqueeze(1), "x", "h", "c", "resets")
    if is_swapped:
        call = _changed(call, lambda each: each.transpose(0, 1), "x", "resets")
    y, h, c, c_sequence = (each.squeeze(1) if is_single and each is not None else each for each in _run(call))
    sequences = [
        each.transpose(0, 1) if is_swapped else input._replace(data=each) if is_packed else each
        for each in (y, c_sequence)
        if each is not None
    ]
    return sequences[0], join_state(h, c), *sequences[1:]


def _cell_forward(self: Any, input: Tensor, hx: Any = None) -> Any:
    added = (None,) * (3 - input.dim())
    _, h, c, _ = _run(_changed(_call_of(self, input, hx), lambda each: each[added], "x", "h", "c"))
    return join_state(h[(0,) * len(added)], None if c is None else c[(0,) * len(added)])


def _recording(original: Any, tests: list[Any], from_anywhere: bool = False) -> Any:
    """Wraps `__bool__` or `__int__` of a symbolic value, to append to `tests` each condition that it assumes.

    Calls from PyTorch's own code are left out, unless `from_anywhere`.
    """

    def truth(self: Any) -> Any:
        result = original(self)
        # Frame 0 is this function, 1 is the wrapper that `_intercepting` installs, and 2 is the caller.
        package = sys._getframe(2).f_globals.get("__name__", "").partition(".")[0]
        if from_anywhere or package not in ("torch", "rondel"):
            test = self.node.expr if isinstance(self, torch.SymBool) else sympy.Ne(self.node.expr, 0)
            tests.append(test if result else sympy.Not(test))
        return result

    return truth


def _is_same_size(tests: list[Any], x: Tensor, other: Tensor) -> bool:
    """`is_same_size`, which compares in C++, where `_recording` cannot see it."""
    if x.dim() != other.dim():
        return False
    for is_equal in map(operator.eq, x.shape, other.shape):
        if isinstance(is_equal, torch.SymBool):
            tests.append(is_equal.node.expr if is_equal else sympy.Not(is_equal.node.expr))
        if not is_equal:
            return False
    return True


@contextmanager
def _intercepting(tests: list[Any]) -> Iterator[None]:
    """Patches PyTorch with this file's replacements. Other threads still get the original functions."""
    tracing = [threading.get_ident()]

    def replace(owner: Any, name: str, ours: Any) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return (ours if threading.get_ident() in tracing else original)(*args, **kwargs)

        undo.enter_context(mock.patch.object(owner, name, replacement))

    with ExitStack() as undo:
        undo.callback(tracing.clear)  # in case something has kept a replacement
        for each in (*DROP_INS, *DROP_INS.values()):
            replace(each, "forward", _layer_forward if issubclass(each, nn.RNNBase) else _cell_forward)
        replace(torch, "max_pool1d", _max_pool)
        for owner, name in ((torch._subclasses.FakeTensor, "tolist"), (Tensor, "numpy")):
            replace(owner, name, _keeping_lengths(getattr(owner, name)))
        for kind in (torch.SymBool, torch.SymInt, torch.SymFloat):
            replace(kind, "__bool__", _recording(kind.__bool__, tests))
        # PyTorch calls this for the user, in arithmetic such as n // 4 + (n % 4 != 0).
        replace(torch.SymBool, "__int__", _recording(torch.SymBool.__int__, tests, from_anywhere=True))
        for holder in (torch, Tensor):
            replace(holder, "is_same_size", functools.partial(_is_same_size, tests))
        for name, ours in {"pack_padded_sequence": _pack, "pad_packed_sequence": _pad}.items():
            original = getattr(rnn, name)
            for source in list(sys.modules.values()):  # also wherever it has been imported by name
                if getattr(source, "__dict__", {}).get(name) is original:
                    replace(source, name, ours)
        yield


def capture(
    module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], fixes_ones: bool
) -> tuple[torch.export.ExportedProgram, list[Any]]:
    """Traces the module. Returns the program, and the conditions on sizes that the module's code assumed.

    With `fixes_ones`, sizes that are 1 in the example are fixed rather than symbolic.
    """
    tests: list[Any] = []
    sizes: Any = torch.export.ShapesCollection()

    # A copy, since one tensor that is given twice would become one input.
    def with_open_sizes(tensor: Tensor) -> Tensor:
        copy = tensor.detach().clone(memory_format=torch.contiguous_format)
        sizes[copy] = [None if fixes_ones and size == 1 else torch.export.Dim.AUTO for size in copy.shape]
        return copy

    decompositions = torch.export.default_decompositions()
    for op in list(decompositions):
        if getattr(op, "_opname", "") in _KEPT_WHOLE or op is torch.ops.rondel.rnn.default:
            del decompositions[op]
    args, kwargs = _pytree.tree_map_only(Tensor, with_open_sizes, (args, kwargs))
    # Without this setting, a size that happens to be 1 would be fixed at 1.
    with _one_at_a_time, torch.fx.experimental._config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        with _intercepting(tests):
            traced = torch.export.export(module, args, kwargs, dynamic_shapes=sizes, strict=False)
        program: torch.export.ExportedProgram = traced.run_decompositions(decompositions)
    return program, tests
