"""Losses, optimisers, and the loop that trains a layer, with the same bits across a resume."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import numpy as np

from rondel import _core
from rondel._batches import as_arrays, as_batch, as_values
from rondel._core import Error, Term, absolute_error, binary_cross_entropy, cross_entropy, squared_error
from rondel._exchange import as_tensor
from rondel._model import Arrays, Model, Path
from rondel.layers import Layer, _inner

__all__ = [
    "AdamW",
    "Dataset",
    "EpochLosses",
    "FitResult",
    "Optimizer",
    "Progress",
    "Sgd",
    "Trainer",
    "absolute_error",
    "binary_cross_entropy",
    "cosine_schedule",
    "cross_entropy",
    "evaluate",
    "fit",
    "pieces_of",
    "ragged",
    "rows_of",
    "squared_error",
]

Schedule = Callable[[int], float]


@dataclass(frozen=True)
class Sgd:
    learning_rate: float = 1e-3
    momentum: float = 0.0
    weight_decay: float = 0.0


@dataclass(frozen=True)
class AdamW:
    learning_rate: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.01


def cosine_schedule(steps: int, warmup: int = 0, last: float = 0.0) -> Schedule:
    """A factor on the learning rate that rises over `warmup` steps, and then falls to `last` at `steps`."""
    return _core.cosine_schedule(steps, warmup, last)


def _update(
    rule: AdamW | Sgd | None, clip_norm: float | None, schedule: Schedule | None
) -> _core.UpdateOptions:
    if not isinstance(rule, AdamW | Sgd | None):
        raise Error(f"the rule is a {type(rule).__name__}, expected AdamW or Sgd")
    made = (_core.Sgd if isinstance(rule, Sgd) else _core.AdamW)(*astuple(rule or AdamW()))
    return _core.UpdateOptions(made, clip_norm or 0.0, schedule)


class Optimizer:
    """For a loop of your own around `Layer.forward`. It changes the arrays of `parameters` in place."""

    def __init__(
        self,
        parameters: Mapping[str, Any],
        rule: AdamW | Sgd | None = None,
        *,
        clip_norm: float | None = None,
        schedule: Schedule | None = None,
        threads: int | None = None,
    ) -> None:
        tensors = {name: as_tensor(value) for name, value in parameters.items()}
        self._optimizer = _core.Optimizer(tensors, _update(rule, clip_norm, schedule), threads or 0)

    def update(self, gradients: Mapping[str, Any]) -> None:
        self._optimizer.update({name: as_values(value, np.float32) for name, value in gradients.items()})

    @property
    def tensors(self) -> Arrays:
        """The live arrays: the parameters, the moments and the count of steps."""
        return as_arrays(self._optimizer.tensors())


class Trainer:
    """One graph that takes a batch through the layer, the loss, the gradients and the update.

    `loss` gives a term with a loss for each position. With `carry_state`, each batch starts from the state
    that the last one ended in. `seed` is for dropout and shuffling.
    """

    def __init__(
        self,
        layer: Layer,
        loss: Callable[[Term, Term], Term] = squared_error,
        rule: AdamW | Sgd | None = None,
        *,
        clip_norm: float | None = None,
        schedule: Schedule | None = None,
        carry_state: bool = False,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.layer = layer
        self._trainer = _core.Trainer(
            _inner(layer), loss, _update(rule, clip_norm, schedule), carry_state, seed, threads or 0
        )
        self._lock = threading.RLock()

    @contextmanager
    def _alone(self) -> Iterator[_core.Trainer]:
        with self._lock:
            yield self._trainer

    def step(self, x: Any, y: Any, **rest: Any) -> float:
        """Returns the loss. `rest` may have `lengths`, `resets`, and a `mask` of weights for the loss."""
        with self._alone() as trainer:
            return trainer.step(as_batch(x, y, **rest))

    def evaluate(self, x: Any, y: Any, **rest: Any) -> float:
        """The loss, without dropout or an update."""
        with self._alone() as trainer:
            return trainer.evaluate(as_batch(x, y, **rest))

    def reset_state(self) -> None:
        """Zeroes what is carried from batch to batch."""
        with self._alone() as trainer:
            trainer.reset_state()

    @property
    def steps(self) -> int:
        with self._alone() as trainer:
            return trainer.steps()

    def get_state(self) -> Arrays:
        """A copy of all that the next step depends on."""
        with self._alone() as trainer:
            return as_arrays(trainer.state())

    def set_state(self, state: Mapping[str, Any]) -> None:
        with self._alone() as trainer:
            trainer.set_state({name: as_tensor(value) for name, value in state.items()})

    def to_model(self, x: Any, y: Any, **rest: Any) -> Model:
        """The step for batches like this, as a model that also takes "learning_rate". Streams carry state."""
        with self._alone() as trainer:
            return Model(trainer.to_model(as_batch(x, y, **rest)))


class Dataset:
    """`take(places)` returns those examples as a dict of x and y, and maybe lengths, mask and resets.

    If it `is_serial`, each example is a whole batch that follows on from the one before.
    """

    def __init__(
        self, size: int, take: Callable[[list[int]], Mapping[str, Any]], is_serial: bool = False
    ) -> None:
        self._data = _core.Dataset(size, lambda places: as_batch(**take(places)), is_serial)

    def __len__(self) -> int:
        return self._data.size


def _dataset(inner: _core.Dataset) -> Dataset:
    data = Dataset.__new__(Dataset)
    data._data = inner
    return data


def rows_of(x: Any, y: Any, **rest: Any) -> Dataset:
    """Each row is an example."""
    return _dataset(_core.rows_of(as_batch(x, y, **rest)))


def ragged(x: Sequence[Any], y: Sequence[Any]) -> Dataset:
    """Sequences of any lengths. Each target has a row for each step, or is for the whole sequence."""
    return _dataset(_core.ragged([*map(as_values, x)], [*map(as_values, y)]))


def pieces_of(x: Any, y: Any, batch_size: int, steps: int) -> Dataset:
    """One long sequence in `batch_size` lanes that advance by `steps`, for a trainer that carries state."""
    return _dataset(_core.pieces_of(as_values(x), as_values(y), batch_size, steps))


class Progress(NamedTuple):
    epoch: int  # how many are done
    batch: int  # and how many batches of the next
    batches: int
    loss: float  # the mean of that epoch so far


class EpochLosses(NamedTuple):
    training: float
    validation: float | None


class FitResult(NamedTuple):
    history: list[EpochLosses]
    best_epoch: int  # from 1
    was_stopped: bool


def fit(
    trainer: Trainer,
    data: Dataset,
    epochs: int = 1,
    batch_size: int = 32,
    *,
    shuffle: bool = True,
    validation: Dataset | None = None,
    patience: int | None = None,
    checkpoint: Path | None = None,
    checkpoint_seconds: float = 10.0,
    resume: bool = False,
    settings: Mapping[str, str] | None = None,
    on_progress: Callable[[Progress], bool | None] | None = None,
) -> FitResult:
    """Trains until `epochs` are done, `patience` of them bring no new best, or `on_progress` returns False.

    With `validation`, the parameters end as they were after the best epoch. The `checkpoint` is written
    after each epoch, at intervals, and on Ctrl-C. `resume` goes on from it, unless it has other `settings`.
    """

    # Also where Python gets to raise KeyboardInterrupt.
    def report(*fields: Any) -> bool:
        return on_progress is None or on_progress(Progress(*fields)) is not False

    held_out = None if validation is None else validation._data
    options = epochs, batch_size, shuffle, held_out, patience or 0, checkpoint, checkpoint_seconds, resume
    with trainer._alone() as inner:
        losses, best, was_stopped = _core.fit(inner, data._data, *options, dict(settings or {}), report)
    return FitResult([EpochLosses(a, None if math.isnan(b) else b) for a, b in losses], best, was_stopped)


def evaluate(trainer: Trainer, data: Dataset, batch_size: int = 32) -> float:
    """The mean loss over all of it."""
    with trainer._alone() as inner:
        return _core.evaluate(inner, data._data, batch_size)
