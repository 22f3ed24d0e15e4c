"""A module's forward pass as a pure function, which takes any state that it keeps and returns the next."""

import contextlib
import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rondel._core import Error
from rondel._streams import Streaming
from rondel.torch._exporter.examples import (
    Arguments,
    Run,
    as_tensor,
    attempt,
    copied,
    named_leaves,
    tensors_of,
    with_noise,
)
from rondel.torch._exporter.guards import Place
from rondel.torch._exporter.packed_data import refuse_as_output
from rondel.torch._exporter.stand_ins import StandIns
from rondel.torch._exporter.state import find_state, refuse
from rondel.torch._exporter.twin import Twin, name_of
from rondel.torch._routing import is_compiling
from rondel.torch._snapshot import Snapshot

State = dict[str, Tensor]
Outputs = dict[str, Any]

# The state that tells the first call from later ones, for a module whose first call is a special case.
_STARTED = "rondel.started"


def next_of(name: str) -> str:
    """The name of the output that has a state's next value."""
    return f"{name}.next"


def as_array(tensor: Tensor) -> Tensor:
    """The tensor as a model holds it: a complex number as two reals, and half precision as float32."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def _are_close(a: Mapping[str, Any], b: Mapping[str, Any]) -> bool:
    try:
        torch.testing.assert_close(a, b, equal_nan=True, check_dtype=False)
    except (AssertionError, TypeError):
        return False
    return True


class Forward(nn.Module):
    """Maps a dict of the module's arguments and state to one of its outputs and next state.

    Each call leaves the module as it was. `pieces` has the paths of each piece of state, by its name.
    """

    def __init__(self, original: nn.Module, example_args: Any, example_kwargs: Mapping[str, Any]) -> None:
        super().__init__()
        # The twin that has been called, so that whatever a first call sets up is there.
        settled = Twin(original)
        self.signature = inspect.signature(settled.module.forward)
        try:
            self.example = dict(self.signature.bind(*example_args, **example_kwargs).arguments)
        except TypeError as error:
            raise Error(f"the example does not fit forward: {error}") from error
        noisy = copied(with_noise(self.example, 0))
        self.takes_noise = attempt(lambda given: self.call(Twin(original), given), noisy) is not None
        found = find_state(settled, lambda given: self.call(settled, given), self.varied_example)
        taken = {*self.example, *tensors_of(self.example)}
        self.pieces = {"self." * (name_of(each[0]) in taken) + name_of(each[0]): each for each in found}
        self.settled, self.fresh, self.module = settled, Twin(original), settled.module
        self.initial: State = {}
        self.growing: set[Place] = set()
        self.has_special_start = False
        self._refuse_other_changes()

    def varied_example(self, seed: int) -> Arguments:
        """A copy of the example, with other values for each seed if the module takes them."""
        return copied(with_noise(self.example, seed) if self.takes_noise else self.example)

    def call(self, twin: Twin, arguments: Arguments) -> Outputs:
        """Calls a twin, whose state then moves on."""
        bound = inspect.BoundArguments(self.signature, dict(arguments))
        outputs = twin.module(*bound.args, **bound.kwargs)
        is_named = isinstance(outputs, Mapping) or hasattr(outputs, "_fields")
        return named_leaves(outputs, () if is_named else ("output",))

    def _held(self, twin: Twin) -> State:
        """The pieces of state that a twin has. One that has not been called may lack some."""
        leaves = twin.leaves()
        values = {name: leaves.get(paths[0]) for name, paths in self.pieces.items()}
        return {name: as_tensor(value) for name, value in values.items() if value is not None}

    def _step(self, twin: Twin, arguments: Arguments, state: State) -> tuple[Outputs, State]:
        leaves = twin.leaves()
        for name, value in copied(state).items():
            for path in self.pieces[name]:
                if path in leaves:
                    twin.assign(path, value)
        return self.call(twin, copied(arguments)), self._held(twin)

    def _first_steps(self, arguments: Arguments, count: int) -> list[tuple[Outputs, State]]:
        with self.fresh.preserved():
            steps: list[tuple[Outputs, State]] = [({}, self._held(self.fresh))]
            for _ in range(count):
                steps.append(self._step(self.fresh, arguments, steps[-1][1]))
        return steps[1:]

    def _later_step(self, arguments: Arguments, state: State) -> Outputs:
        with self.settled.preserved():
            outputs, state = self._step(self.settled, arguments, state)
        return outputs | {next_of(name): value for name, value in state.items()}

    def _refuse_other_changes(self) -> None:
        """Refuses random results, and Python state that is not the module's own, which may act much later."""
        state, python_state = self._held(self.settled), Snapshot(self.settled.module, "self", skips_logs=True)
        first, second = (self._later_step(self.example, state) for _ in range(2))
        for name in first:
            if not _are_close({name: first[name]}, {name: second[name]}):
                refuse(
                    name, "not through state; pass random values as arguments, or take a distribution's mode"
                )
        if changed := python_state.change():
            refuse(
                changed,
                "only the module's own tensors and numbers can be state. Keep it as one of those, or if "
                "it is only a log, turn that off for the export",
            )

    def choose_start(self, arguments: Arguments) -> set[Place]:
        """Works out the state's first values, and returns those of its axes that the module fixes.

        State that the module has not made yet starts at zero, if that gives the same first call. Otherwise
        the first call stays a special case, and a flag in the state selects it.
        """
        self.initial, self.growing, self.has_special_start, self.module = (
            {},
            set(),
            False,
            self.settled.module,
        )
        given, fixed = self._held(self.fresh), set()
        (_, once), (_, twice) = self._first_steps(arguments, 2)
        for name, value in once.items():
            if value.dim() != twice[name].dim():
                refuse(f"self.{name}", "so does its number of axes")
            start = given.get(name, value.new_zeros(()))
            start = start if start.dim() == value.dim() or start.numel() == 1 else start.new_zeros(())
            shape = []
            for axis, (size, later) in enumerate(zip(value.shape, twice[name].shape, strict=True)):
                before = start.shape[axis] if start.dim() == value.dim() else None
                if size != later or before not in (None, 1, size):
                    self.growing.add((name, axis))
                    shape.append(before or 0)
                else:
                    fixed |= {(name, axis)} if before == size else set()
                    shape.append(size)
            self.initial[name] = start.to(value.dtype).expand(shape)
        if not self._starts_as_usual(with_noise(arguments, 0) if self.takes_noise else arguments, given):
            self.has_special_start, self.module = True, self.fresh.module
            self.initial[_STARTED] = torch.tensor(False)
        return fixed

    def _starts_as_usual(self, arguments: Arguments, given: State) -> bool:
        def step(state: State) -> Outputs | None:
            return attempt(lambda each: self._later_step(arguments, each), state)

        ((outputs, state),) = self._first_steps(arguments, 1)
        usual = step(self.initial)
        if usual is None or not _are_close(usual, outputs | {next_of(k): v for k, v in state.items()}):
            return False
        # Agreement shows nothing if this example ignores the state, as one that starts an episode does.
        return not any(
            value.numel() and _are_close(usual, step(self.initial | {name: torch.ones_like(value)}) or {})
            for name, value in self.initial.items()
            if name not in given
        )

    def forward(self, values: Arguments) -> Outputs:
        arguments = {name: value for name, value in values.items() if name in self.example}
        state = {name: values[name] for name in self.pieces}
        with StandIns() if is_compiling() else contextlib.nullcontext():
            results = (
                self._either_step(arguments, state, values[_STARTED])
                if self.has_special_start
                else self._later_step(arguments, state)
            )
        refuse_as_output(results)
        for name, value in state.items():
            for axis, (size, after) in enumerate(zip(value.shape, results[next_of(name)].shape, strict=True)):
                if is_compiling() and (name, axis) not in self.growing:
                    torch._check(size == after)
        return results

    def _either_step(self, arguments: Arguments, state: State, started: Tensor) -> Outputs:
        with self.fresh.preserved():
            steps = [self._step(self.fresh, arguments, each) for each in (self._held(self.fresh), state)]
        first, later = (outputs | {next_of(k): v for k, v in held.items()} for outputs, held in steps)
        for name in first | later:
            shapes = [getattr(each.get(name), "shape", None) for each in (first, later)]
            if shapes[0] != shapes[1] and not is_compiling():
                raise Error(f"{name} has another shape at the first call; call the module once before export")
        results = {
            name: x if x is None else torch.where(started, x, first[name]) for name, x in later.items()
        }
        return results | {next_of(_STARTED): torch.ones_like(started)}

    def run(self, arguments: Arguments) -> Run:
        """Adds a state that suits the arguments, and returns those values and the results for them."""
        state = self._first_steps(arguments, 2)[-1][1] if self.pieces else {}
        values = arguments | state | ({_STARTED: torch.tensor(True)} if self.has_special_start else {})
        return values, self(values)

    def streaming(self) -> Streaming:
        """How a stream carries the state. A layer that keeps none starts again, as in the module."""
        initial = {name: as_array(_compact(value)) for name, value in self.initial.items()}
        return Streaming(
            state={name: next_of(name) for name in initial},
            shapes={name: as_array(self.initial[name]).shape for name, _ in self.growing},
            independent=bool(initial),
            initial={name: value.contiguous() for name, value in initial.items() if value.any()},
        )


def _compact(tensor: Tensor) -> Tensor:
    """Undoes `expand`, so that a stream can broadcast the tensor to another batch."""
    return tensor[tuple(slice(1 if stride == 0 else None) for stride in tensor.stride())]
