"""Lets torch.compile trace into the layers that run on Rondel, and into no others.

Dynamo refuses every nn.LSTM, nn.GRU and nn.RNN without looking inside it. Its switch `allow_rnn` would also
let it trace the stock layers, whose compiled training is broken, so the switch is turned for one module at a
time.
"""

import functools
from typing import Any

import torch
from torch import nn
from torch._dynamo import config
from torch._dynamo.variables.builder import VariableBuilder

from rondel.torch._interception import Interception
from rondel.torch._overrides import DROP_INS, is_accelerated
from rondel.torch._versions import IS_RECENT


def admit_accelerated_layers() -> None:
    if not IS_RECENT:  # an older Dynamo cannot follow Rondel's code, so it is to break its graph there
        for ours in DROP_INS.values():
            ours.forward = torch.compiler.disable(ours.forward)
        Interception.__torch_function__ = torch.compiler.disable(Interception.__torch_function__)  # type: ignore[method-assign]
        return
    original = VariableBuilder.wrap_module

    @functools.wraps(original)
    def wrap_module(self: Any, value: nn.Module) -> Any:
        if not isinstance(value, nn.RNNBase) or not is_accelerated(value):
            return original(self, value)
        with config.patch(allow_rnn=True):
            return original(self, value)

    VariableBuilder.wrap_module = wrap_module  # type: ignore[method-assign]
