"""Tracing a module into an FX graph with symbolic sizes, and noting the tests of sizes that it makes."""

import contextlib
import functools
import operator
import sys
import warnings
from collections.abc import Collection
from typing import Any

import sympy
import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, free_unbacked_symbols

from rondel.torch._exporter.examples import Arguments, map_tensors
from rondel.torch._exporter.guards import Place
from rondel.torch._exporter.patches import Patches
from rondel.torch._exporter.stand_ins import patch_functions

# ATen ops that are not decomposed, because a Rondel graph has an op for each.
_KEPT_WHOLE = (
    "linear",
    "matmul",
    "hardswish",
    "softplus",
    "log_softmax",
    "softmax",
    "layer_norm",
    "unfold",
    *(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)),
)


def _recording(original: Any, tests: list[Any], from_anywhere: bool = False) -> Any:
    """Wraps `__bool__` or `__int__` of a symbolic value, to append to `tests` each condition that it assumes.

    Calls from PyTorch's own code are left out, unless `from_anywhere`.
    """

    def truth(self: Any) -> Any:
        result = original(self)
        # Frame 0 is this function, 1 is the wrapper that Patches installs, and 2 is the caller.
        caller = sys._getframe(2).f_globals
        package = caller.get("__name__", "").partition(".")[0]
        if from_anywhere or package not in ("torch", "rondel") or "RUNS_USERS_CODE" in caller:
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


def _record_tests(patches: Patches, tests: list[Any]) -> None:
    for kind in (torch.SymBool, torch.SymInt, torch.SymFloat):
        patches.attribute(kind, "__bool__", _recording(kind.__bool__, tests))
    # PyTorch calls this for the user, in arithmetic such as n // 4 + (n % 4 != 0).
    patches.attribute(torch.SymBool, "__int__", _recording(torch.SymBool.__int__, tests, from_anywhere=True))
    for holder in (torch, Tensor):
        patches.attribute(holder, "is_same_size", functools.partial(_is_same_size, tests))


def capture(
    module: nn.Module, values: Arguments, fixed: Collection[Place]
) -> tuple[torch.export.ExportedProgram, list[Any]]:
    """Traces `module(values)`. Returns the program, and the conditions on sizes that its code assumed.

    The sizes of all axes but the `fixed` ones are symbolic.
    """
    program, tests = _capture(module, values, fixed, may_be_empty=False)
    # The steps that pad_packed_sequence gives depend on the lengths' values. If such a size reaches an
    # output, the module does not pool over the steps, so try a trace that also takes lengths that are all 0.
    outputs = (node.meta.get("val") for node in program.graph.output_node().all_input_nodes)
    if any(isinstance(each, Tensor) and free_unbacked_symbols(each) for each in outputs):
        with contextlib.suppress(GuardOnDataDependentSymNode):
            return _capture(module, values, fixed, may_be_empty=True)
    return program, tests


def _capture(
    module: nn.Module, values: Arguments, fixed: Collection[Place], may_be_empty: bool
) -> tuple[torch.export.ExportedProgram, list[Any]]:
    tests: list[Any] = []
    sizes: Any = torch.export.ShapesCollection()

    # A copy, since one tensor that is given twice would become one input.
    def with_open_sizes(name: str, tensor: Tensor) -> Tensor:
        copy = tensor.detach().clone(memory_format=torch.contiguous_format)
        sizes[copy] = [Dim.STATIC if (name, axis) in fixed else Dim.AUTO for axis in range(copy.dim())]
        return copy

    decompositions = torch.export.default_decompositions()
    for op in list(decompositions):
        if getattr(op, "_opname", "") in _KEPT_WHOLE or op is torch.ops.rondel.rnn.default:
            del decompositions[op]
    values = map_tensors(with_open_sizes, values)
    # Without this setting, a size that happens to be 1 would be fixed at 1.
    with torch.fx.experimental._config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        with Patches() as patches, torch.fx.traceback.preserve_node_meta():
            patch_functions(patches, may_be_empty)
            _record_tests(patches, tests)
            traced = torch.export.export(module, (values,), dynamic_shapes=sizes, strict=False)
        with warnings.catch_warnings():
            # PyTorch warns of its own use of a class that it has deprecated.
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            program: torch.export.ExportedProgram = traced.run_decompositions(decompositions)
    return program, tests
