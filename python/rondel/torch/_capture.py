"""A module's FX graph, with each recurrent layer as one op and its sizes symbolic.

torch.export unrolls the stock layers over the example's steps, and cannot follow a PackedSequence. So while
it traces, those layers call `rondel::rnn`, and a packed batch stays padded, with its lengths where
`batch_sizes` would be.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn
from torch.utils import _pytree

from rondel._core import Error
from rondel.torch import _ops
from rondel.torch._call import Call
from rondel.torch._module import Accelerated, join_state, split_state
from rondel.torch._swap import DROP_INS
from rondel.torch._variants import resets_for

# These have ops of their own in a graph.
_KEPT_WHOLE = ("linear", "matmul", "hardswish", "softplus", "log_softmax", "softmax", "layer_norm")


def _lengths(given: Any) -> Tensor:
    if not isinstance(given, Tensor):
        raise Error("lengths that are not a tensor would be fixed at the example's; pass them as one")
    return given.to(torch.int64)


def _keeping_lengths(original: Any) -> Any:
    """For lengths.tolist() and lengths.numpy(), which the tracer cannot follow."""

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
    data, lengths = sequence[:2]
    if total_length is None:
        longest: Any = lengths.max().item()
        torch._check(longest >= 1)
        torch._check(longest <= data.shape[0])
        data = data.narrow(0, 0, longest)
    else:
        data = nn.functional.pad(data, [0, 0] * (data.dim() - 1) + [0, total_length - data.shape[0]])
    live = torch.arange(data.shape[0])[:, None] < lengths
    data = torch.where(live[(..., *[None] * (data.dim() - 2))], data, data.new_full((), padding_value))
    return data.transpose(0, 1) if batch_first else data, lengths


def _max_pool(
    x: Tensor, kernel: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Tensor:
    """PyTorch's own max_pool1d fixes the length."""
    if isinstance(kernel, torch.SymInt) and str(kernel) == str(x.shape[-1]) and (padding, dilation) == (0, 1):
        return x.amax(-1, keepdim=True)

    def second(first: int, value: Any) -> tuple[int, ...]:
        return (first, value) if isinstance(value, int) else (first, *value)

    sliding = second(1, kernel), second(1, stride or kernel), second(0, padding), second(1, dilation)
    return torch.max_pool2d(x.unsqueeze(-2), *sliding, ceil_mode).squeeze(-2)


def _call_of(module: nn.Module, x: Tensor, hx: Any) -> Call:
    drop_in: Any = module
    if not isinstance(module, Accelerated):
        drop_in = object.__new__(next(ours for stock, ours in DROP_INS.items() if isinstance(module, stock)))
        drop_in.__dict__ = {
            **vars(module),
            **{name: getattr(module, name) for name in getattr(module, "parametrizations", ())},
        }
    spec = drop_in._rondel_spec()
    state = split_state(spec, hx)
    if state is None or not spec.mode:
        raise Error(f"{type(module).__name__}: its state or its weights are not those of a stock layer")
    torch._check(x.shape[-1] == spec.input_size)
    return Call(spec, drop_in._rondel_weights(), x, *state)


def _run(call: Call) -> Any:
    """Also tells the tracer which sizes are the same."""
    batch = call.x.shape[1]
    expected = (*call.spec.state_shapes(batch), (batch,), call.x.shape[:2])
    for tensor, shape in zip((call.h, call.c, call.lengths, call.resets), expected, strict=True):
        for given, wanted in zip(() if tensor is None else tensor.shape, shape, strict=False):
            torch._check(given == wanted)
    return _ops.run(call)


def _changed(call: Call, change: Any, *fields: str) -> Call:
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


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Unlike eval() and train(), this thaws no frozen layer."""
    with ExitStack() as undo, torch.no_grad():
        for each in module.modules():
            undo.callback(setattr, each, "training", each.training)
            each.training = False
        yield


@contextmanager
def _intercepting() -> Iterator[None]:
    functions = {"pack_padded_sequence": _pack, "pad_packed_sequence": _pad}
    originals = {name: getattr(rnn, name) for name in functions}
    with ExitStack() as undo:
        for each in (*DROP_INS, *DROP_INS.values()):
            undo.enter_context(
                mock.patch.object(
                    each, "forward", _layer_forward if issubclass(each, nn.RNNBase) else _cell_forward
                )
            )
        undo.enter_context(mock.patch.object(torch, "max_pool1d", _max_pool))
        for owner, name in ((torch._subclasses.FakeTensor, "tolist"), (Tensor, "numpy")):
            undo.enter_context(mock.patch.object(owner, name, _keeping_lengths(getattr(owner, name))))
        # Also wherever they have been imported by name.
        for source in list(sys.modules.values()):
            for name, original in originals.items():
                if getattr(source, "__dict__", {}).get(name) is original:
                    undo.enter_context(mock.patch.object(source, name, functions[name]))
        yield


def capture(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.export.ExportedProgram:
    sizes: Any = torch.export.ShapesCollection()

    # A copy, since one tensor that is given twice would become one input.
    def with_open_sizes(tensor: Tensor) -> Tensor:
        copy = tensor.detach().clone(memory_format=torch.contiguous_format)
        sizes[copy] = [torch.export.Dim.AUTO] * copy.dim()
        return copy

    decompositions = torch.export.default_decompositions()
    for op in list(decompositions):
        if getattr(op, "_opname", "") in _KEPT_WHOLE or op is torch.ops.rondel.rnn.default:
            del decompositions[op]
    args, kwargs = _pytree.tree_map_only(Tensor, with_open_sizes, (args, kwargs))
    # Without this setting, a size that happens to be 1 would be fixed at 1.
    with torch.fx.experimental._config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        with _intercepting():
            traced = torch.export.export(module, args, kwargs, dynamic_shapes=sizes, strict=False)
        program: torch.export.ExportedProgram = traced.run_decompositions(decompositions)
    return program
