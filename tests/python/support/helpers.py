import contextlib
import copy
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence

import rondel.torch as rt
from rondel.torch._versions import IS_RECENT

ROOT = Path(__file__).parents[3]
LAYERS = ["LSTM", "GRU", "RNN"]
CELLS = ["LSTMCell", "GRUCell", "RNNCell"]
needs_recent_torch = pytest.mark.skipif(not IS_RECENT, reason="this PyTorch is too old")
needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript"
)


def pair(kind, *args, **kwargs):
    """A stock module and a swapped copy of it."""
    stock = getattr(torch.nn, kind)(*args, **kwargs)
    return stock, rt.accelerate(copy.deepcopy(stock))


def flat(result):
    """The value tensors in what a layer or cell returned."""
    if isinstance(result, PackedSequence):
        return [result.data]
    return [result] if isinstance(result, torch.Tensor) else [t for part in result for t in flat(part)]


def loss_of(result):
    """Weighs every element of every output differently, in any dtype."""
    total = 0
    for i, tensor in enumerate(flat(result)):
        weights = torch.arange(i, i + tensor.numel(), dtype=torch.float64).sin().float()
        total = total + (tensor * weights.to(tensor.dtype).view(tensor.shape)).sum()
    return total


def with_gradients(module, *args, leaves=(), **kwargs):
    result = module(*args, **kwargs)
    return [*flat(result), *torch.autograd.grad(loss_of(result), [*leaves, *module.parameters()])]


def distance(ours, exact):
    assert ours.shape == exact.shape
    gap = (ours.detach().double() - exact.detach().double()).norm()
    return 0.0 if gap == 0 else float(gap / exact.detach().double().norm())


def assert_close(ours, theirs, tolerance=1e-5):
    for i, (a, b) in enumerate(zip(flat(ours), flat(theirs), strict=True)):
        assert distance(a, b) <= tolerance, f"tensor {i}"


def assert_same_bits(ours, theirs):
    for i, (a, b) in enumerate(zip(flat(ours), flat(theirs), strict=True)):
        assert torch.equal(a, b), f"tensor {i}"


def ran_on_rondel(tensor):
    nodes = [tensor.grad_fn]
    for node in nodes:
        if "rondel" in node.name().lower():
            return True
        nodes += [
            earlier for earlier, _ in node.next_functions if earlier is not None and earlier not in nodes
        ]
    return False


@contextlib.contextmanager
def on_kernels():
    """Fails if PyTorch's own recurrent code runs inside. A loop of ops shows as its gates."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        yield
    ran = {event.name.removeprefix("aten::") for event in profile.events()}
    assert not ran & {"mkldnn_rnn_layer", "sigmoid", "sigmoid_", "tanh", "tanh_", "relu"}


def run_python(source, env=None):
    """The output of a program that must succeed, in an interpreter of its own."""
    command = [sys.executable, "-c", textwrap.dedent(source)]
    result = subprocess.run(command, capture_output=True, text=True, env=env, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


COMMAND = Path(sysconfig.get_path("scripts")) / "rondel"


def command(*words, **options):
    """The standard output of the rondel command that the wheel installed."""
    return subprocess.check_output([COMMAND, *map(str, words)], **options)


def command_error(*words, **options):
    done = subprocess.run([COMMAND, *map(str, words)], capture_output=True, check=False, **options)
    assert done.returncode == 1
    return done.stderr.decode()
