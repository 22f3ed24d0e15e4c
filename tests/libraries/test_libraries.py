"""Other packages' tools on a swapped model, and the recipe for RecurrentPPO. `./dev libraries` runs these."""

import copy
import sys

import ptflops
import pytest
import thop
import torch
from helpers import ROOT, assert_close, on_kernels
from opacus.validators import ModuleValidator
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from torch import nn

import rondel.torch as rt

sys.path.append(str(ROOT / "examples"))
from recurrent_ppo import FusedLstmPolicy


class Net(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.rnn = kind(6, 8, batch_first=True)

    def forward(self, x):
        return self.rnn(x)[0]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize(
    "tool",
    [
        lambda model: thop.profile(model, (torch.ones(3, 5, 6),), verbose=False),
        lambda model: ptflops.get_model_complexity_info(model, (5, 6), False, False),
        lambda model: [type(error) for error in ModuleValidator.validate(model)],
        lambda model: type(ModuleValidator.fix(model).rnn),
    ],
)
def test_a_tool_sees_the_stock_layer(kind, tool):
    stock = Net(kind)
    assert tool(rt.accelerate(copy.deepcopy(stock))) == tool(stock)


def test_the_fused_policy_has_the_stock_values_and_gradients():
    torch.manual_seed(0)
    observations, actions, starts = (
        torch.randn(24, 4),
        torch.randint(2, (24,)),
        (torch.rand(24) < 0.3).float(),
    )
    states = RNNStates(*torch.randn(2, 2, 1, 3, 256).unbind())
    states = RNNStates(tuple(states.pi), tuple(states.vf))

    def evaluate(policy):
        policy = RecurrentPPO(policy, "CartPole-v1", seed=0).policy
        results = policy.evaluate_actions(observations, actions, states, starts)
        return [
            *results,
            *torch.autograd.grad(sum(map(torch.sum, results)), list(policy.lstm_actor.parameters())),
        ]

    with torch.profiler.profile() as profile:
        found = evaluate(FusedLstmPolicy)
    assert [event.name for event in profile.events()].count("RondelRnn") == 2  # the actor and the critic
    assert_close(found, evaluate("MlpLstmPolicy"), 1e-4)


def test_the_fused_policy_trains_saves_and_loads(tmp_path):
    agent = RecurrentPPO(FusedLstmPolicy, "CartPole-v1", n_steps=32, batch_size=32, n_epochs=1).learn(64)
    agent.save(tmp_path / "agent")
    loaded = RecurrentPPO.load(tmp_path / "agent")
    with on_kernels():
        loaded.policy.lstm_actor(torch.ones(2, 1, 4))
    assert_close(list(loaded.policy.parameters()), list(agent.policy.parameters()), 0)
