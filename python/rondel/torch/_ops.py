"""A Call as the op `rondel::rnn`, which torch.compile and torch.export capture with symbolic sizes.

Saved programs name `rondel::rnn` and, once decomposed, `rondel::rnn_forward`: their schemas may only grow
by arguments with defaults. An op cannot return None, so an absent result is an empty tensor.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rondel.torch import _autograd, _kernels, _loop
from rondel.torch._call import Call, Gradients, Outputs, Spec
from rondel.torch._routing import is_transformed
from rondel.torch._versions import IS_RECENT

_CALL = (
    "str mode, int input_size, int hidden_size, int num_layers, bool bias, float dropout, "
    "bool bidirectional, int proj_size, bool layer_norm, float recurrent_dropout, bool return_c_sequence, "
    "Tensor[] weights, Tensor x, Tensor? h, Tensor? c, "
    "Tensor? lengths, Tensor? batch_sizes, Tensor? sorted_indices, Tensor? seed, Tensor? resets"
)
_WEIGHTS = len(Spec._fields)  # the index of `weights`, the first tensor argument

# A CUDA graph would replay one call's dropout masks, and reading the seed or the lengths waits for the GPU.
_TAGS = [torch.Tag.cudagraph_unsafe] if IS_RECENT else []
_OPTIONS: dict[str, Any] = {"mutates_args": ()} | ({"tags": _TAGS} if _TAGS else {})

_library = torch.library.Library("rondel", "DEF")
_library.define(
    f"rnn({_CALL}) -> (Tensor, Tensor, Tensor, Tensor)", tags=[torch.Tag.pt2_compliant_tag, *_TAGS]
)


def _to_call(arguments: Sequence[Any]) -> Call:
    return Call(Spec(*arguments[:_WEIGHTS]), *arguments[_WEIGHTS:])


def _to_arguments(call: Call) -> tuple[Any, ...]:
    return *call.spec, list(call.weights), *call[2:]


def _present(call: Call, outputs: Outputs, tape: Tensor | None) -> tuple[Tensor, ...]:
    """The outputs and the tape as an op's results, with an empty tensor in place of each None."""
    return tuple(call.x.new_empty(0) if tensor is None else tensor for tensor in (*outputs, tape))


@torch.library.custom_op(
    "rondel::rnn_forward",
    schema=f"(bool record, {_CALL}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    **_OPTIONS,
)
def _forward(record: bool, *arguments: Any) -> tuple[Tensor, ...]:
    call = _to_call(arguments)
    return _present(call, *_kernels.forward(call, record))


@_forward.register_fake
def _forward_sizes(record: bool, *arguments: Any) -> tuple[Tensor, ...]:
    call = _to_call(arguments)
    batch: Any
    if call.batch_sizes is None:
        batch = call.x.shape[-2]
    elif call.sorted_indices is not None:
        batch = call.sorted_indices.shape[0]
    else:
        batch = torch.library.get_ctx().new_dynamic_size() if call.h is None else call.h.shape[1]
    tape = call.x.new_empty(_kernels.tape_shape(call)) if record else None
    return _present(call, _kernels.allocate(call, batch), tape)


@torch.library.custom_op(
    "rondel::rnn_backward",
    schema=f"(Tensor tape, Tensor?[] upstream, bool[] wanted, {_CALL}) -> Tensor[]",
    **_OPTIONS,
)
def _backward(tape: Tensor, upstream: Gradients, wanted: Sequence[bool], *arguments: Any) -> list[Tensor]:
    return [g for g in _kernels.backward(_to_call(arguments), tape, upstream, wanted) if g is not None]


@_backward.register_fake
def _backward_sizes(
    tape: Tensor, upstream: Gradients, wanted: Sequence[bool], *arguments: Any
) -> list[Tensor]:
    return [g for g in _kernels.allocate_gradients(_to_call(arguments), wanted) if g is not None]


def backward(call: Call, tape: Tensor, upstream: Gradients, wanted: Sequence[bool]) -> Gradients:
    found = iter(_backward(tape, list(upstream), list(wanted), *_to_arguments(call)))
    return [next(found) if want else None for want in wanted]


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.mark_non_differentiable(output[4])
    _autograd.save(ctx, _to_call(inputs[1:]), output[4])


def _differentiate(
    ctx: Any, dy: Tensor | None, dh: Tensor | None, dc: Tensor | None, dc_sequence: Tensor | None, _: Any
) -> tuple[Any, ...]:
    wants_weights, *wants_rest = ctx.needs_input_grad[1 + _WEIGHTS :]
    upstream = (
        dy,
        dh,
        dc if ctx.spec.has_c() else None,
        dc_sequence if ctx.spec.return_c_sequence else None,
    )
    found = _autograd.gradients(ctx, upstream, [*wants_rest[:3], *wants_weights], backward)
    return *[None] * (1 + _WEIGHTS), list(found[3:]), *found[:3], *[None] * len(wants_rest[3:])


_forward.register_autograd(_differentiate, setup_context=_save)


def _rnn(*arguments: Any) -> tuple[Tensor, ...]:
    """Implements `rondel::rnn`.

    It decides at run time whether to record a tape, so one exported program serves both training and
    inference.
    """
    call = _to_call(arguments)
    # cuDNN's tape has a size that no tracer can know.
    if is_transformed() or (call.x.is_cuda and not call.has_variants()):
        return _present(call, _loop.run(call), None)[:4]
    return tuple(_forward(call.needs_gradients(), *arguments)[:4])


_library.impl("rnn", _rnn, "CompositeImplicitAutograd")


def run(call: Call) -> Outputs:
    y, h, c, c_sequence = torch.ops.rondel.rnn(*_to_arguments(call))
    return y, h, c if call.spec.has_c() else None, c_sequence if call.spec.return_c_sequence else None
