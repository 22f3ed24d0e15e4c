"""One call of `scan` on flat lists of tensors: its checks, its masks, and the plain loop."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from rondel._core import Error

StepFunction = Callable[[Any, Any], tuple[Any, Any]]


class _Tree:
    """A tensor, or a tuple, list or dict of them, as a list of the tensors. None may stand for a tensor."""

    def __init__(self, value: Any, name: str) -> None:
        self.name = name
        # The usual two forms skip pytree, which takes longer than a small step, and leaves cycles of
        # references.
        self.spec: Any
        if isinstance(value, Tensor):
            leaves, self.spec = [value], Tensor
        elif type(value) is tuple and all(isinstance(each, Tensor) for each in value):
            leaves, self.spec = list(value), tuple
        else:
            leaves, self.spec = _pytree.tree_flatten(value)
        self.tensors: list[Tensor] = [leaf for leaf in leaves if leaf is not None]
        self.is_present = [leaf is not None for leaf in leaves]
        for k, leaf in enumerate(self.tensors):
            if not isinstance(leaf, Tensor):
                raise Error(f"scan: {self.path(k)} is a {type(leaf).__name__}, expected a tensor")

    def with_tensors(self, tensors: Sequence[Any]) -> Any:
        given = iter(tensors)
        leaves = [next(given) if is_present else None for is_present in self.is_present]
        if self.spec is Tensor:
            return leaves[0]
        return tuple(leaves) if self.spec is tuple else self.spec.unflatten(leaves)

    def path(self, index: int) -> str:
        places = _pytree.tree_flatten_with_path(self.with_tensors(range(len(self.tensors))))[0]
        return self.name + next(_pytree.keystr(path) for path, leaf in places if leaf == index)

    def tensors_like(self, value: Any) -> list[Tensor]:
        """The tensors that a step returned, in this tree's order. They must have its shapes and dtypes."""
        other = _Tree(value, self.name)
        if (other.spec, other.is_present) != (self.spec, self.is_present):
            # A list may stand for a tuple, and the keys of a dict may come in another order.
            by_path = {other.path(k): tensor for k, tensor in enumerate(other.tensors)}
            paths = list(map(self.path, range(len(self.tensors))))
            if set(paths) != set(by_path):
                raise Error(
                    f"scan: there is {', '.join(paths) or 'no ' + self.name}, "
                    f"and the step returns {', '.join(by_path) or None}"
                )
            other.tensors = [by_path[path] for path in paths]
        for k, (before, after) in enumerate(zip(self.tensors, other.tensors, strict=True)):
            if before.shape != after.shape or (
                before.dtype != after.dtype and not torch.is_autocast_enabled(after.device.type)
            ):
                raise Error(
                    f"scan: {self.path(k)} is {before.dtype} {list(before.shape)}, "
                    f"and the step makes it {after.dtype} {list(after.shape)}"
                )
        return other.tensors


def _by_row(mask: Tensor, chosen: Tensor, other: Any) -> Tensor:
    return torch.where(mask[(..., *[None] * (chosen.dim() - mask.dim()))], chosen, other)


class ScanCall:
    """`state` and `sequences` are lists of tensors. The sequences end in the masks for lengths and resets."""

    def __init__(
        self, function: StepFunction, state: Any, inputs: Any, lengths: Any, resets: Any, reverse: bool
    ) -> None:
        self.function, self.reverse = function, bool(reverse)
        self._state, self._inputs = _Tree(state, "state"), _Tree(inputs, "inputs")
        self._outputs: _Tree | None = None
        self.state, self.sequences = self._state.tensors, list(self._inputs.tensors)
        if not self.sequences:
            raise Error("scan: inputs has no tensor, which would give the number of steps")
        for k, x in enumerate(self.sequences):
            if x.dim() == 0 or x.shape[0] != self.sequences[0].shape[0]:
                raise Error(
                    f"scan: {self._inputs.path(k)} has shape {list(x.shape)}, "
                    "expected the same steps along the first axis of all inputs"
                )
        self.steps = self.sequences[0].shape[0]
        self.has_lengths, self.has_resets = lengths is not None, resets is not None
        live = None if lengths is None else self._live_steps(lengths)
        if live is not None:
            # Padding becomes a copy of a real frame, since a step may give NaN on zeros, and so in its
            # gradient.
            is_batched = [x.shape[1:2] == live.shape[1:] for x in self.sequences]
            self.sequences = [
                _by_row(live, x, _by_row(live[:1], x[:1], x.new_ones(()))) if has_rows else x
                for x, has_rows in zip(self.sequences, is_batched, strict=True)
            ]
            self.sequences.append(live)
        if resets is not None:
            self.sequences.append(self._kept_steps(resets, live))

    def _check_batch(self, tree: _Tree, batch: int) -> None:
        for k, tensor in enumerate(tree.tensors):
            if tensor.dim() == 0 or tensor.shape[0] != batch:
                raise Error(
                    f"scan: {tree.path(k)} has shape {list(tensor.shape)}; "
                    f"with lengths or resets its first axis must be the batch of {batch}"
                )

    def _live_steps(self, lengths: Any) -> Tensor:
        lengths = torch.as_tensor(lengths, device=self.sequences[0].device)
        if (
            lengths.dim() != 1
            or (lengths.is_floating_point() and lengths.numel() > 0)
            or lengths.dtype is torch.bool
        ):
            raise Error(f"scan: lengths is {lengths.dtype} {list(lengths.shape)}, expected integers [batch]")
        self._check_batch(self._state, lengths.shape[0])
        is_valid = ((lengths >= 0) & (lengths <= self.steps)).all()
        if torch.compiler.is_compiling():
            torch._assert_async(is_valid, "no length is negative or past the steps")
        elif not is_valid:
            raise Error(
                f"scan: lengths is {lengths.tolist()}, expected 0 to {self.steps}, the steps of the inputs"
            )
        return torch.arange(self.steps, device=lengths.device)[:, None].lt(lengths)

    def _kept_steps(self, resets: Any, live: Tensor | None) -> Tensor:
        resets = torch.as_tensor(resets, device=self.sequences[0].device)
        if (
            resets.dim() != 2
            or resets.shape[0] != self.steps
            or (live is not None and resets.shape != live.shape)
        ):
            raise Error(f"scan: resets has shape {list(resets.shape)}, expected [{self.steps}, batch]")
        self._check_batch(self._state, resets.shape[1])
        kept = resets == 0 if live is None else (resets == 0) | ~live
        # A reset marks the boundary before a step, which the reverse direction meets after that step.
        return torch.cat([kept[1:], torch.ones_like(kept[:1])]) if self.reverse else kept

    def step(self, state: Sequence[Tensor], frames: Sequence[Tensor]) -> list[Tensor]:
        """Runs one step, and returns the next state and then the outputs."""
        if self.has_resets:
            state = [_by_row(frames[-1], each, each.new_zeros(())) for each in state]
        result = self.function(self._state.with_tensors(state), self._inputs.with_tensors(frames))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise Error(f"scan: the step returns a {type(result).__name__}, expected a pair (state, y)")
        self._outputs = self._outputs or _Tree(result[1], "y")
        after, outputs = self._state.tensors_like(result[0]), self._outputs.tensors_like(result[1])
        if self.has_lengths:
            live = frames[len(self._inputs.tensors)]
            self._check_batch(self._outputs, live.shape[0])
            after = [_by_row(live, new, old) for new, old in zip(after, state, strict=True)]
            outputs = [_by_row(live, y, y.new_zeros(())) for y in outputs]
        return [*after, *outputs]

    def frames(self, count: int) -> list[Tensor]:
        """The frames of the step that has `count` others before it."""
        return [x[-1 - count if self.reverse else count] for x in self.sequences]

    def loop(self, done: Sequence[Sequence[Tensor]] = ()) -> list[Tensor]:
        """Runs the plain loop after the steps that are `done`. Returns the last state and the outputs."""
        states, results = len(self.state), list(done)
        if self.steps == 0:
            with torch.no_grad(), torch.random.fork_rng([]):
                outputs = self.step(
                    [each.clone() for each in self.state], [x.new_zeros(x.shape[1:]) for x in self.sequences]
                )[states:]
            return [*self.state, *(y.new_empty((0, *y.shape)) for y in outputs)]
        order = -1 if self.reverse else 1
        for frames in list(zip(*(x.unbind() for x in self.sequences), strict=True))[::order][len(done) :]:
            results.append(self.step(results[-1][:states] if results else self.state, frames))
        stacks = [
            torch.stack(each[::order]) for each in zip(*(result[states:] for result in results), strict=True)
        ]
        return [*results[-1][:states], *stacks]

    def result(self, tensors: Sequence[Tensor]) -> tuple[Any, Any]:
        """The last state and the outputs, in the structures that the step has for them."""
        assert self._outputs is not None
        states = len(self.state)
        return self._state.with_tensors(tensors[:states]), self._outputs.with_tensors(tensors[states:])
