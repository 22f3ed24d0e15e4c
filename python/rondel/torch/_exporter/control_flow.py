"""torch.while_loop and torch.cond under `export`.

PyTorch traces their bodies with its compiler, which cannot see through the stand-ins for recurrent layers. So
each body is traced in line instead, once, after an op `enter`. An op `loop` or `branch` ends it, and the
nodes between the two become the nested graph of a Loop or an If.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree

from rondel._core import Error
from rondel.torch._aten import op_name
from rondel.torch._exporter.examples import as_tensor
from rondel.torch._exporter.patches import Patches
from rondel.torch._routing import is_compiling

_BODY_COUNTS = {"loop": 1, "branch": 2}
_serial_numbers = itertools.count()  # which keep the tracer from merging two entries

_library = torch.library.Library("rondel", "FRAGMENT")
_library.define("enter(int serial_number, Tensor[] state) -> Tensor[]")
_library.define("loop(Tensor condition, Tensor[] state, Tensor[] results) -> Tensor[]")
_library.define("branch(Tensor condition, Tensor[] if_true, Tensor[] if_false) -> Tensor[]")


def _entered_sizes(_serial_number: int, state: Sequence[Tensor]) -> list[Tensor]:
    return [each.new_empty(each.shape) for each in state]


def _loop_sizes(_condition: Tensor, state: Sequence[Tensor], _results: Sequence[Tensor]) -> list[Tensor]:
    return _entered_sizes(0, state)


def _branch_sizes(_condition: Tensor, if_true: Sequence[Tensor], if_false: Sequence[Tensor]) -> list[Tensor]:
    def either(a: Any, b: Any) -> Any:
        return a if statically_known_true(a == b) else torch.library.get_ctx().new_dynamic_size()

    return [a.new_empty(list(map(either, a.shape, b.shape))) for a, b in zip(if_true, if_false, strict=True)]


_SIZE_RULES: dict[str, Any] = {"enter": _entered_sizes, "loop": _loop_sizes, "branch": _branch_sizes}
for _name, _sizes in _SIZE_RULES.items():
    torch.library.register_fake(f"rondel::{_name}", _sizes, lib=_library)
    fx.node.has_side_effect(getattr(torch.ops.rondel, _name).default)


def _tensors(tree: Any) -> list[Tensor]:
    """The leaves of a state or a result. A Python number among them must be able to change, as a tensor."""
    return list(map(as_tensor, _pytree.tree_leaves(tree)))


def _truth(value: Any) -> Tensor:
    return as_tensor(value).reshape(()).bool()


def _check_alike(what: str, first: Sequence[Tensor], second: Sequence[Tensor]) -> None:
    kinds = [", ".join(f"{x.dtype} with {x.dim()} axes" for x in side) for side in (first, second)]
    if kinds[0] != kinds[1]:
        raise Error(f"{what} differ: {kinds[0]}; and {kinds[1]}")


def _while_loop(cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Any) -> Any:
    structure = _pytree.tree_structure(tuple(carried_inputs))

    def on(function: Callable[..., Any], leaves: Sequence[Tensor]) -> Any:
        return function(*_pytree.tree_unflatten(leaves, structure))

    def step(state: Sequence[Tensor]) -> list[Tensor]:
        following = _tensors(on(body_fn, state))
        _check_alike("the states before and after a step of while_loop", state, following)
        for before, after in zip(state, following, strict=True):
            for size, next_size in zip(before.shape, after.shape, strict=True):
                torch._check(size == next_size, lambda: "a step of while_loop changes the shape of its state")
        return following

    state = _tensors(carried_inputs)
    if not is_compiling():
        while on(cond_fn, state):
            state = step(state)
        return _pytree.tree_unflatten(state, structure)
    condition = _truth(on(cond_fn, state))
    following = step(torch.ops.rondel.enter(next(_serial_numbers), state))
    results = [_truth(on(cond_fn, following)), *following]
    return _pytree.tree_unflatten(torch.ops.rondel.loop(condition, state, results), structure)


def _cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Any = ()) -> Any:
    if not is_compiling() or isinstance(pred, int | float):
        return (true_fn if pred else false_fn)(*operands)
    condition, sides = _truth(pred), []
    for function in (true_fn, false_fn):
        torch.ops.rondel.enter(next(_serial_numbers), [condition])
        result = function(*operands)
        sides.append(_tensors(result))
    _check_alike("the results of the two sides of cond", *sides)
    return _pytree.tree_unflatten(torch.ops.rondel.branch(condition, *sides), _pytree.tree_structure(result))


def patch_control_flow(patches: Patches) -> None:
    """Outside a trace the replacements are plain Python, so the checks compile nothing."""
    patches.function(torch.while_loop, _while_loop)
    patches.function(torch.cond, _cond)


def is_marker(node: fx.Node) -> bool:
    return getattr(node.target, "namespace", "") == "rondel" and op_name(node) in ("enter", *_BODY_COUNTS)


def nested(nodes: Iterable[fx.Node]) -> tuple[list[fx.Node], dict[fx.Node, list[list[fx.Node]]]]:
    """The nodes outside all bodies, and the bodies of each loop and branch. Each starts with `enter`."""
    stack: list[list[fx.Node]] = [[]]
    bodies = {}
    for node in nodes:
        if is_marker(node) and op_name(node) == "enter":
            stack.append([])
        elif is_marker(node):
            bodies[node] = [stack.pop() for _ in range(_BODY_COUNTS[op_name(node)])][::-1]
        stack[-1].append(node)
    return stack[0], bodies
