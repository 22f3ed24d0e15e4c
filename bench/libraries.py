"""Trains a recurrent model in each of four libraries, stock and on Rondel, and compares times and losses.

`./dev libraries` installs them, and runs this. It fails if the losses disagree.
"""

import argparse
import contextlib
import logging
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from processes import KEEP_PAGES, in_own_process

import rondel.torch as rt

Training = Callable[[], float]  # which returns its last loss
LOSS_TOLERANCE = 0.01  # rounding differences grow in training
QUIET = {
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "logger": False,
    "enable_checkpointing": False,
}


def series(count: int, length: int) -> Any:
    """Noisy daily waves, as a long table."""
    import pandas as pd

    hours, random = np.arange(length), np.random.default_rng(0)
    waves = np.sin(hours * np.pi / 12 + random.random((count, 1)) * 6) + random.normal(
        3, 0.2, (count, length)
    )
    ids = np.arange(count).repeat(length).astype(str)
    return pd.DataFrame({"unique_id": ids, "ds": np.tile(hours, count), "y": waves.ravel().astype("f4")})


def recurrent_ppo(policy: Any = "MlpLstmPolicy") -> Training:
    from sb3_contrib import RecurrentPPO

    def train() -> float:
        agent = RecurrentPPO(policy, "CartPole-v1", seed=0).learn(512)
        return float(agent.logger.name_to_value["train/value_loss"])

    return train


def fused_recurrent_ppo() -> Training:
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    from recurrent_ppo import FusedLstmPolicy

    return recurrent_ppo(FusedLstmPolicy)


def darts() -> Training:
    from darts import TimeSeries
    from darts.models import BlockRNNModel

    data = TimeSeries.from_values(series(1, 4000)["y"].to_numpy())

    def train() -> float:
        model = BlockRNNModel(
            96,
            24,
            model="GRU",
            hidden_dim=64,
            n_rnn_layers=2,
            n_epochs=1,
            random_state=0,
            pl_trainer_kwargs=dict(QUIET),
        )
        return float(model.fit(data, verbose=False).trainer.callback_metrics["train_loss"])

    return train


def neuralforecast() -> Training:
    from neuralforecast import NeuralForecast
    from neuralforecast.models import GRU

    data = series(32, 500)

    def train() -> float:
        model = GRU(24, 96, encoder_hidden_size=64, max_steps=40, random_seed=1, **QUIET)
        forecaster = NeuralForecast([model], freq=1)
        forecaster.fit(data)
        return float(forecaster.models[0].train_trajectories[-1][1])

    return train


def pytorch_forecasting() -> Training:
    import lightning
    from pytorch_forecasting import DeepAR, TimeSeriesDataSet

    windows = {"max_encoder_length": 96, "max_prediction_length": 24}
    data = TimeSeriesDataSet(
        series(8, 400), "ds", "y", ["unique_id"], time_varying_unknown_reals=["y"], **windows
    )

    def train() -> float:
        torch.manual_seed(0)
        model = DeepAR.from_dataset(data, hidden_size=64, dropout=0.0)
        trainer = lightning.Trainer(max_epochs=1, **QUIET)
        trainer.fit(model, data.to_dataloader(batch_size=64))
        return float(trainer.callback_metrics["train_loss_epoch"])

    return train


# Each case's stock training, and the one that runs in `rt.accelerated()`.
CASES: dict[str, tuple[Callable[[], Training], Callable[[], Training]]] = {
    "sb3-contrib": (recurrent_ppo, recurrent_ppo),
    "sb3-contrib, resets": (recurrent_ppo, fused_recurrent_ppo),
    "darts": (darts, darts),
    "neuralforecast": (neuralforecast, neuralforecast),
    "pytorch-forecasting": (pytorch_forecasting, pytorch_forecasting),
}


def measure(name: str, rounds: int) -> list[tuple[float, float]]:
    """The best time and the loss, stock and then on Rondel. The two take turns."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    trainings = [make() for make in CASES[name]]
    blocks: list[Any] = [contextlib.nullcontext, rt.accelerated]
    results: list[list[tuple[float, float]]] = [[], []]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for _ in range(rounds):
            for train, block, found in zip(trainings, blocks, results, strict=True):
                start = time.perf_counter()
                with block():
                    loss = train()
                found.append((time.perf_counter() - start, loss))
    return [min(found) for found in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CASES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    os.environ.update(KEEP_PAGES)
    print("| Library | Stock s | Rondel s | Gain | Stock loss | Rondel loss |\n|---|--:|--:|--:|--:|--:|")
    for name in [options.only] if options.only else CASES:
        (stock, expected), (ours, found) = in_own_process(options.threads, measure, name, options.rounds)
        print(
            f"| {name} | {stock:.2f} | {ours:.2f} | {stock / ours:.1f}x | {expected:.5g} | {found:.5g} |",
            flush=True,
        )
        if not abs(found - expected) <= LOSS_TOLERANCE * abs(expected):
            sys.exit(f"{name}: the losses differ")


if __name__ == "__main__":
    main()
