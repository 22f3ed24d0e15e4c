"""A policy for sb3-contrib's RecurrentPPO that resets its LSTM's state inside Rondel's kernels.

Where an episode starts inside a sequence, the stock policy calls its LSTM once for each step. This one makes
one call with `resets=`. Run it to train on CartPole.
"""

from typing import Any

from sb3_contrib import RecurrentPPO
from sb3_contrib.ppo_recurrent import MlpLstmPolicy
from torch import Tensor

import rondel.torch as rt


class FusedLstmPolicy(MlpLstmPolicy):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        rt.accelerate(self)

    @staticmethod
    def _process_sequence(features: Tensor, state: Any, starts: Tensor, lstm: Any) -> tuple[Tensor, Any]:
        """`features` and `starts` have a row for each step, one whole sequence after another."""
        sequences = state[0].shape[1]
        x = features.unflatten(0, (sequences, -1)).transpose(0, 1)
        y, state = lstm(x, state, resets=starts.reshape(sequences, -1).T)
        return y.transpose(0, 1).flatten(0, 1), state


if __name__ == "__main__":
    RecurrentPPO(FusedLstmPolicy, "CartPole-v1", verbose=1).learn(5000)
