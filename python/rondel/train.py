"""Losses, optimisers, datasets and the training loop. A resumed run is bit-identical to an unbroken one."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import numpy as np

from rondel import _core
from rondel._batches import as_arrays, as_batch, as_values
from rondel._callbacks import weak_callback
from rondel._core import Error, Term, absolute_error, binary_cross_entropy, cross_entropy, squared_error
from rondel._exchange import as_tensor
from rondel._model import Model, Path
from rondel._ports import Arrays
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
    """The settings of stochastic gradient descent, with the formula and defaults of `torch.optim.SGD`."""

    learning_rate: float = 1e-3
    momentum: float = 0.0
    weight_decay: float = 0.0


@dataclass(frozen=True)
class AdamW:
    """The settings of AdamW, with the formula and defaults of `torch.optim.AdamW`."""

    learning_rate: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.01


def cosine_schedule(steps: int, warmup: int = 0, last: float = 0.0) -> Schedule:
    """A learning-rate schedule: a function from the step's number to a factor on the learning rate.

    The factor rises linearly to 1 over `warmup` steps, and then falls along a cosine to `last` at `steps`.
    """
    return _core.cosine_schedule(steps, warmup, last)


def _update(
    rule: AdamW | Sgd | None, clip_norm: float | None, schedule: Schedule | None, kept: list[Any]
) -> _core.UpdateOptions:
    if not isinstance(rule, AdamW | Sgd | None):
        raise Error(f"the rule is a {type(rule).__name__}, expected AdamW or Sgd")
    made = (_core.Sgd if isinstance(rule, Sgd) else _core.AdamW)(*astuple(rule or AdamW()))
    return _core.UpdateOptions(
        made, clip_norm or 0.0, None if schedule is None else weak_callback(schedule, kept)
    )


class Optimizer:
    """Updates the arrays of `parameters` in place, for a training loop of your own around `Layer.forward`.

    `rule` is by default `AdamW()`. `clip_norm` limits the norm of all the gradients together. `schedule` maps
    the number of steps taken to a factor on the learning rate.
    """

    def __init__(
        self,
        parameters: Mapping[str, Any],
        rule: AdamW | Sgd | None = None,
        *,
        clip_norm: float | None = None,
        schedule: Schedule | None = None,
        threads: int | None = None,
    ) -> None:
        tensors = {name: as_tensor(value, is_kept=True) for name, value in parameters.items()}
        self._kept: list[Any] = []
        self._optimizer = _core.Optimizer(
            tensors, _update(rule, clip_norm, schedule, self._kept), threads or 0
        )

    def update(self, gradients: Mapping[str, Any]) -> None:
        """Takes one step, given each parameter's gradient by name.

        If a gradient is not finite, it raises an error and changes nothing.
        """
        self._optimizer.update({name: as_values(value, np.float32) for name, value in gradients.items()})

    @property
    def tensors(self) -> Arrays:
        """The optimiser's own arrays, not copies: the parameters, the moments and the count of steps."""
        return as_arrays(self._optimizer.tensors())


class Trainer:
    """Trains an initialised layer. Each step runs the layer, the loss, the gradients and the update.

    `loss(prediction, target)` takes two terms, and returns a term with the loss at each position, which the
    trainer averages. `rule`, `clip_norm` and `schedule` are as in `Optimizer`. `seed` is for dropout and
    shuffling.

    With `carry_state`, each batch starts from the recurrent state that the previous one ended in, as in
    truncated backpropagation through time.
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
        self._kept: list[Any] = [layer]
        update = _update(rule, clip_norm, schedule, self._kept)
        self._trainer = _core.Trainer(
            _inner(layer), weak_callback(loss, self._kept), update, carry_state, seed, threads or 0
        )
        self._lock = threading.RLock()

    @contextmanager
    def _alone(self) -> Iterator[_core.Trainer]:
        """Yields the C++ trainer under a lock, as only one thread may use it at a time."""
        with self._lock:
            yield self._trainer

    def step(self, x: Any, y: Any, **rest: Any) -> float:
        """Trains on one batch of inputs `x` and targets `y`, and returns its loss.

        `rest` may have `lengths`, `resets`, and a `mask` that weights each position's loss. If the loss or a
        gradient is not finite, it raises an error and changes nothing.
        """
        with self._alone() as trainer:
            return trainer.step(as_batch(x, y, **rest))

    def evaluate(self, x: Any, y: Any, **rest: Any) -> float:
        """The loss on one batch, without dropout or an update. The arguments are those of `step`."""
        with self._alone() as trainer:
            return trainer.evaluate(as_batch(x, y, **rest))

    def reset_state(self) -> None:
        """Zeroes the recurrent state that `carry_state` passes from batch to batch."""
        with self._alone() as trainer:
            trainer.reset_state()

    @property
    def steps(self) -> int:
        """The number of training steps taken so far."""
        with self._alone() as trainer:
            return trainer.steps()

    def get_state(self) -> Arrays:
        """A copy of all that the next step depends on: parameters, moments, generator and carried state."""
        with self._alone() as trainer:
            return as_arrays(trainer.state())

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restores a state that `get_state` returned."""
        with self._alone() as trainer:
            trainer.set_state({name: as_tensor(value) for name, value in state.items()})

    def to_model(self, x: Any, y: Any, **rest: Any) -> Model:
        """The whole training step as a Model, for batches like this one.

        The model also takes the input "learning_rate". Its streams carry what `get_state` returns.
        """
        with self._alone() as trainer:
            return Model(trainer.to_model(as_batch(x, y, **rest)))


class Dataset:
    """A source of `size` examples, for `fit`. `rows_of`, `ragged` and `pieces_of` make the usual ones.

    `take(indices)` returns those examples as one batch: a dict with "x" and "y", and optionally "lengths",
    "mask" and "resets".

    With `is_serial`, each example is a whole batch that continues the one before, so the examples are taken
    one at a time and never shuffled.
    """

    def __init__(
        self, size: int, take: Callable[[list[int]], Mapping[str, Any]], is_serial: bool = False
    ) -> None:
        self._kept: list[Any] = []
        self._data = _core.Dataset(
            size, weak_callback(lambda places: as_batch(**take(places)), self._kept), is_serial
        )

    def __len__(self) -> int:
        return self._data.size


def _dataset(inner: _core.Dataset) -> Dataset:
    data = Dataset.__new__(Dataset)
    data._data = inner
    return data


def rows_of(x: Any, y: Any, **rest: Any) -> Dataset:
    """A Dataset in which example i is `x[i]` and `y[i]`. `rest` may have `lengths`, `mask` and `resets`."""
    return _dataset(_core.rows_of(as_batch(x, y, **rest)))


def ragged(x: Sequence[Any], y: Sequence[Any]) -> Dataset:
    """A Dataset of sequences of different lengths, which it pads into batches.

    Each `x[i]` is [steps, ...]. Its target `y[i]` has a row for each step, or is one target for the whole
    sequence.
    """
    return _dataset(_core.ragged([*map(as_values, x)], [*map(as_values, y)]))


def pieces_of(x: Any, y: Any, batch_size: int, steps: int) -> Dataset:
    """A Dataset for truncated backpropagation over one long sequence, for a trainer with `carry_state`.

    `x` and `y` are cut into `batch_size` equal parts, and each batch holds the next `steps` steps of every
    part. A remainder that does not fill a batch is left out.
    """
    return _dataset(_core.pieces_of(as_values(x), as_values(y), batch_size, steps))


class Progress(NamedTuple):
    """How far `fit` has got, as passed to its `on_progress` callback."""

    epoch: int  # the number of finished epochs
    batch: int  # the number of finished batches in the current epoch
    batches: int  # in a whole epoch
    loss: float  # the mean over the current epoch so far


class EpochLosses(NamedTuple):
    """The mean losses of one epoch. `validation` is None if there is no validation data."""

    training: float
    validation: float | None


class FitResult(NamedTuple):
    """What `fit` returns: each epoch's losses, the best epoch, and whether `on_progress` stopped the run."""

    history: list[EpochLosses]
    best_epoch: int  # counted from 1; without validation data, the last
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
    """Trains on `data` for up to `epochs` epochs.

    It stops early if `patience` epochs in a row bring no new best loss on `validation`, or if `on_progress`
    returns False. That callback runs at the start, and after each step and epoch. With `validation`, the
    parameters end as they were after the best epoch, unless the callback stopped the run.

    The file `checkpoint` is written after each epoch, every `checkpoint_seconds`, and on Ctrl-C. `resume`
    continues from it, if it exists. Without `resume`, an existing checkpoint is renamed to end in ".old".

    `settings` records whatever else defines the run. Resuming with other settings or other data is an error.
    """

    # Passed even without `on_progress`, as only a call into Python lets Ctrl-C raise KeyboardInterrupt.
    def report(*fields: Any) -> bool:
        return on_progress is None or on_progress(Progress(*fields)) is not False

    held_out = None if validation is None else validation._data
    options = epochs, batch_size, shuffle, held_out, patience or 0, checkpoint, checkpoint_seconds, resume
    with trainer._alone() as inner:
        losses, best, was_stopped = _core.fit(inner, data._data, *options, dict(settings or {}), report)
    return FitResult([EpochLosses(a, None if math.isnan(b) else b) for a, b in losses], best, was_stopped)


def evaluate(trainer: Trainer, data: Dataset, batch_size: int = 32) -> float:
    """The mean loss of the trainer's layer over all of `data`, without dropout or updates."""
    with trainer._alone() as inner:
        return _core.evaluate(inner, data._data, batch_size)
