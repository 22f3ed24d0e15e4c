import gc
import os

import torch
from helpers import assert_close
from torch import distributed, multiprocessing

import rondel.torch as rt


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.cell = rt.LSTM(6, 33, 2, bidirectional=True), rt.GRUCell(66, 5)

    def forward(self, x, lengths):
        state = None
        for frame in self.layer(x, lengths=lengths)[0]:
            state = self.cell(frame, state)
        return state


def model_and_batch():
    torch.manual_seed(0)
    return Model(), torch.randn(12, 8, 6), torch.randint(1, 13, (8,))


def gradients(module, x, lengths):
    module(x, lengths=lengths).square().mean().backward()
    return [parameter.grad for parameter in module.parameters()]


def train_half(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    model, x, lengths = model_and_batch()
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    for _ in range(2):  # the second pass runs with rebuilt buckets
        wrapped.zero_grad()
        found = gradients(wrapped, x.chunk(2, 1)[rank], lengths.chunk(2)[rank])
    torch.save(found, folder / f"{rank}.pt")
    # If the wrapper outlives the group, it joins gloo's threads while it holds the GIL, which they
    # may be waiting for.
    del wrapped
    gc.collect()
    distributed.destroy_process_group()


def test_two_processes_on_gloo_match_one(tmp_path):
    multiprocessing.spawn(train_half, (tmp_path,), nprocs=2)
    expected = gradients(*model_and_batch())
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)
