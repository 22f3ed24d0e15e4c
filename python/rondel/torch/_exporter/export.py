"""From a PyTorch module to a rondel.Model."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from rondel._core import Error
from rondel._model import Model
from rondel.torch._explain import modules_of
from rondel.torch._exporter.axes import pairs
from rondel.torch._exporter.capture import capture
from rondel.torch._exporter.checks import check_call, check_calls_in_a_row
from rondel.torch._exporter.control_flow import patch_control_flow
from rondel.torch._exporter.conversion import Conversion
from rondel.torch._exporter.examples import (
    Arguments,
    at_other_sizes,
    places_of,
    tensors_of,
    that_may_differ,
    without_ones,
)
from rondel.torch._exporter.forward import Forward
from rondel.torch._exporter.guards import Place
from rondel.torch._exporter.patches import Patches, one_at_a_time
from rondel.torch._frozen import precision_of
from rondel.torch._scan_export import keeping_steps

_HALF_PRECISIONS = {torch.float16: "fp16", torch.bfloat16: "bf16"}


def _places_named(fixed_axes: Mapping[str, int | Sequence[int]], arguments: Arguments) -> set[Place]:
    tensors, places = tensors_of(arguments), set()
    for name, axes in fixed_axes.items():
        if name not in tensors:
            raise Error(f"fixed_axes names {name!r}, and the inputs are {list(tensors)}")
        rank = tensors[name].dim()
        for axis in np.atleast_1d(axes).tolist():
            if not isinstance(axis, int) or not -rank <= axis < rank:
                raise Error(f"fixed_axes has axis {axis!r} for {name}, which has {rank} axes")
            places.add((name, axis % rank))
    return places


def _why_not_traced(error: Exception, forward: Forward) -> str:
    reason = str(error).strip().partition("\n")[0]
    if not isinstance(error, GuardOnDataDependentSymNode):
        return reason
    held = forward.settled.leaves()
    numbers = [
        f"self.{name}" for name, paths in forward.pieces.items() if not isinstance(held[paths[0]], Tensor)
    ]
    return (
        "it branches or loops on a tensor's values"
        + (f", or on {' or '.join(numbers)}, which changes from call to call" if numbers else "")
        + ". Write that with torch.where, torch.cond or torch.while_loop; for TorchScript, in its source"
    )


def _trace(
    forward: Forward, arguments: Arguments, fixed: set[Place], precisions: Mapping[str, str | None]
) -> Conversion:
    fixed = fixed | forward.choose_start(arguments)
    values, _ = forward.run(arguments)
    # A stream is told the whole first shape of a state that grows.
    grows = {name for name, _ in forward.growing}
    fixed |= {place for place in places_of(values) if place[0] in grows} - forward.growing
    while True:
        try:
            program, tests = capture(forward, values, fixed)
        except Exception as error:
            # An open size cannot be broadcast. The module may rely on broadcasting an axis of size 1, so fix
            # those axes and trace again.
            if (
                ones := {place for place, size in places_of(values).items() if size == 1}
                - fixed
                - forward.growing
            ):
                fixed |= ones
                continue
            raise Error(
                f"torch.export cannot follow the module: {_why_not_traced(error, forward)}"
            ) from error
        conversion = Conversion(program, tests, list(tensors_of(values)), precisions)
        # A stream could not tell a size of its state that does not follow from its inputs.
        untied = {place for place in conversion.guards.places.values() if place[0] in forward.pieces}
        more = (untied | conversion.guards.pinned()) - forward.growing
        if not more:
            return conversion
        fixed |= more


def _warn_of_fixed_axes(forward: Forward, conversion: Conversion, fixed: set[Place]) -> None:
    sizes = places_of(forward.example)
    places = [
        each for each in sizes if each not in fixed and isinstance(conversion.sizes[each[0]][each[1]], int)
    ]
    found = [
        f"{name} at {sizes[name, axis]} along axis {axis}"
        for name, axis in that_may_differ(forward.example, forward.run, places)
    ]
    found += [
        f"{name} to between {span[0]} and {span[-1]} along axis {axis}"
        for (name, axis), span in conversion.guards.confined().items()
    ]
    if found:
        warnings.warn(
            f"the module's code fixes sizes of {', '.join(found)}. Python's loops, len(), int() and "
            "tests of a size do that; rondel.torch.scan, math.ceil and // do not. If it is meant, say so in "
            "fixed_axes",
            stacklevel=3,
        )


def export(
    module: nn.Module,
    example_args: Any,
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    fixed_axes: Mapping[str, int | Sequence[int]] | None = None,
    tolerance: float | None = None,
) -> Model:
    """Converts the module's forward pass, in eval mode, to a `rondel.Model` that runs without PyTorch.

    The module may be TorchScript. Whatever a call leaves in it for the next becomes the state of the model's
    streams, and starts from the module's present values.

    The module is traced on the example arguments, and the model accepts other sizes wherever the code allows.
    Where the code branches on a size, the model follows the example's side, and refuses sizes that would take
    the other. `fixed_axes` lists, by input, the axes that are to keep the example's size.

    Inputs take the names of forward's parameters; the parts of a tuple `hx` are "hx_0", "hx_1" and so on.
    Outputs are "output", or "output_0" and so on, or the keys of a dict.

    The model is checked against the module on the example and at other sizes. An output may differ by
    `tolerance` times its largest value: by default 1e-4, or 0.05 if the module computes in low precision.
    """
    precisions = {path: precision_of(each) for path, each in modules_of(module)}
    args = [example_args] if isinstance(example_args, Tensor) else example_args
    # The search for an order of contraction in einsum would fix the sizes.
    unoptimized_einsum = torch.backends.opt_einsum.flags(enabled=False)
    with one_at_a_time, torch.no_grad(), keeping_steps(), unoptimized_einsum, Patches() as patches:
        patch_control_flow(patches)
        forward = Forward(module, args, example_kwargs or {})
        example = forward.example
        fixed, sizes = _places_named(fixed_axes or {}, example), places_of(example)
        traced = without_ones(example, forward.run, fixed)
        conversion = _trace(forward, traced, fixed, precisions)
        if parts := pairs(conversion.program.graph, conversion.guards):
            fixed |= parts
            conversion = _trace(forward, traced, fixed, precisions)
        given = places_of(forward.run(example)[0])
        if not conversion.guards.hold_at(
            {each: given[place] for each, place in conversion.guards.places.items()}
        ):
            # The code takes a special path for a size of 1, and the user's example is on that path.
            ones = {place for place, size in sizes.items() if size == 1}
            traced, conversion = example, _trace(forward, example, fixed | ones, precisions)

        call = forward.run(example)
        outputs = {name: term for name, term in zip(call[1], conversion.outputs(), strict=True) if term}
        model = conversion.graph.model(conversion.inputs, outputs)
        model.streaming, model._follows_torch = forward.streaming(), True
        weights = {each.dtype for each in module.parameters() if each.is_floating_point()}
        if len(weights) == 1:
            model.precision = _HALF_PRECISIONS.get(next(iter(weights)))

        if tolerance is None:
            is_half = not _HALF_PRECISIONS.keys().isdisjoint(
                [*weights, *(x.dtype for x in tensors_of(example).values())]
            )
            tolerance = 0.05 if is_half or {*precisions.values()} - {None, "ieee"} else 1e-4
        check_call(model, call, tolerance)
        for count, other in enumerate(at_other_sizes(traced, conversion.guards, forward.run)):
            check_call(model, other, tolerance, may_refuse=count > 0)
        check_calls_in_a_row(model, module, forward, tolerance)
        _warn_of_fixed_axes(forward, conversion, fixed)
    return model
