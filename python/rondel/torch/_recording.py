"""Records the ATen ops of one call of a function, while the call really runs."""

import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

# Ops whose Python numbers are recorded as operands, so that a new value needs no new plan.
_ARITHMETIC = frozenset("add sub rsub mul div pow clamp clamp_min clamp_max eq ne lt le gt ge".split())
_FILLS = frozenset("scalar_tensor full full_like new_full fill masked_fill".split())
_PLAIN_POWERS = (1, 2, 3, 0.5)  # which are faster as constants
_SPLITS = frozenset(
    "chunk unsafe_chunk split unsafe_split split_with_sizes unsafe_split_with_sizes unbind".split()
)

_is_alias = torch._C._is_alias_of  # type: ignore[attr-defined]

recording = threading.local()  # `is_on` is set on a thread that is in a Recording


class Slot(NamedTuple):
    """Stands for an argument of a recorded op, by its index in `Recording.tensors` or `Recording.numbers`."""

    is_number: bool
    place: int


class Op(NamedTuple):
    """One recorded call. Its tensor results have the next places in `Recording.tensors`."""

    function: Any
    arguments: tuple[Any, ...]  # with Slots for tensors, and tuples for lists
    options: tuple[tuple[str, Any], ...]
    results: tuple[int, ...]
    dtype: torch.dtype | None  # of the first result
    has_gradient: bool


class _Traits(NamedTuple):
    name: str  # without the underscore of an op that works in place
    mutates: bool
    is_random: bool
    is_profilers: bool  # it opens or closes a range of record_function
    takes_operands: bool  # its Python numbers may be recorded as operands


class _TraitsByOp(dict[Any, _Traits]):
    def __missing__(self, op: Any) -> _Traits:
        # The CPU's fused attention is tagged as random, but takes no dropout.
        is_random = torch.Tag.nondeterministic_seeded in op.tags and "attention_for_cpu" not in op._opname
        name = op._opname.removesuffix("_")
        takes_operands = name in _ARITHMETIC or name in _FILLS
        self[op] = _Traits(name, op._schema.is_mutable, is_random, op.namespace == "profiler", takes_operands)
        return self[op]


traits = _TraitsByOp()


def users_line() -> str:
    """The innermost line on the stack that is in neither PyTorch nor Rondel."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("torch", "rondel"):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


class Recording(TorchDispatchMode):
    """The ops that a function applies to `arguments`, and the other tensors that it reads, its `captures`.

    `problem` says why the ops do not describe the call, if they do not. With `keeps_lines`, `lines` has the
    user's line for each op.
    """

    def __init__(
        self, arguments: Sequence[Tensor], numbers_vary: bool = False, keeps_lines: bool = False
    ) -> None:
        super().__init__()
        self.tensors = list(arguments)
        self.argument_count = len(arguments)
        self.places = {id(tensor): place for place, tensor in enumerate(arguments)}
        self.captures: list[int] = []
        self.numbers: list[float] = []
        self.ops: list[Op] = []
        self.lines: list[str] | None = [] if keeps_lines else None
        self.problem: tuple[str, str] | None = None  # and its line
        self.random_state: Tensor | None = None  # of PyTorch's generator before the first random op
        self._numbers_vary = numbers_vary
        self._has_gradients = torch.is_grad_enabled()
        self._stale: set[int] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # callers have turned it off, and doing so for each op takes longer than the op

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Returns function(*args, **kwargs), and records it."""
        before, recording.is_on = getattr(recording, "is_on", False), True
        try:
            # TorchScript's optimiser would hide a function's gradient from the recording.
            with self, torch.jit.optimized_execution(False):
                return function(*args, **kwargs)
        finally:
            recording.is_on = before

    def refuse(self, reason: str) -> None:
        self.problem = self.problem or (reason, users_line())

    def slot(self, tensor: Tensor) -> Slot:
        place = self.places.get(id(tensor))
        if place is None:
            place = self._add(tensor)
            self.captures.append(place)
        elif place in self._stale:
            self.refuse("it reads a tensor after changing a view of it in place")
        return Slot(False, place)

    def autograd_marks(self) -> tuple[tuple[bool, bool], ...]:
        """For each tensor, whether it needs a gradient, and whether a hook inside the step waits for that."""
        return tuple(
            [
                (
                    each.requires_grad,
                    bool(each._backward_hooks or each.retains_grad) and place not in self.captures,
                )
                for place, each in enumerate(self.tensors)
            ]
        )

    def _add(self, tensor: Tensor) -> int:
        place = self.places[id(tensor)] = len(self.tensors)
        self.tensors.append(tensor)
        return place

    def _frozen(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self.slot(value)
        return tuple(map(self._frozen, value)) if isinstance(value, list | tuple) else value

    def _operand(self, name: str, first: Any, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self.slot(value)
        is_real = type(value) is float or (
            type(value) is int
            and name in _ARITHMETIC
            and isinstance(first, Tensor)
            and first.is_floating_point()
        )
        if not is_real or (name == "pow" and value in _PLAIN_POWERS):
            return self._frozen(value)
        self.numbers.append(value)
        return Slot(True, len(self.numbers) - 1)

    def _before_change(self, op: Any, args: Sequence[Any]) -> None:
        """Records an in-place op as one that makes a new tensor. Other views of the old one become stale."""
        written = [each.alias_info is not None and each.alias_info.is_write for each in op._schema.arguments]
        if not written[0] or any(written[1:]) or not isinstance(args[0], Tensor):
            return self.refuse(f"{op} writes into its arguments")
        own = self.places[id(args[0])]
        if torch.Tag.inplace_view in op.tags:
            shared, self.tensors[own] = [own], args[0].detach()
        else:
            shared = [place for place, tensor in enumerate(self.tensors) if _is_alias(tensor, args[0])]
        if any(place < self.argument_count or place in self.captures for place in shared):
            return self.refuse(f"{op} changes a tensor from outside the step")
        pieces = (each.results for each in self.ops if traits[each.function].name in _SPLITS)
        apart = [
            self.tensors[place]
            for places in pieces
            if any(self.tensors[k] is args[0] for k in places)
            for place in places
        ]
        self._stale.update(
            place for place in shared if not any(self.tensors[place] is each for each in apart)
        )
        return None

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, mutates, is_random, is_profilers, takes_operands = traits[func]
        if is_profilers:
            return func(*args, **(kwargs or {}))
        if self._numbers_vary and takes_operands:
            arguments = tuple([self._operand(name, args[0], each) for each in args])
        else:
            arguments = tuple(map(self._frozen, args))
        options = tuple([(key, self._frozen(value)) for key, value in kwargs.items()]) if kwargs else ()
        if mutates:
            self._before_change(func, args)
        if is_random and self.random_state is None:
            self.random_state = torch.default_generator.get_state()
        has_gradient = not self._has_gradients or torch.is_grad_enabled()
        # Forward-mode differentiation is off inside a custom function, and not under no_grad.
        if not has_gradient and not torch._C._is_fwd_grad_enabled():
            self.refuse("it calls a custom autograd.Function")

        result = func(*args, **kwargs) if kwargs else func(*args)
        if isinstance(result, Tensor):
            results: tuple[int, ...] = (self._add(result),)
        else:
            parts = result if isinstance(result, list | tuple) else ()
            results = tuple(self._add(each) if isinstance(each, Tensor) else -1 for each in parts)
        dtype = self.tensors[results[0]].dtype if results else None
        self.ops.append(Op(func, arguments, options, results, dtype, has_gradient))
        if self.lines is not None:
            self.lines.append(users_line())
        return result
