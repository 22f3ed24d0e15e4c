"""What needs a real GPU. Without one these skip; `./dev gpu-check` runs them."""

import copy
import multiprocessing

import numpy as np
import pytest
import torch
from helpers import LAYERS, assert_close, assert_same_bits, flat, loss_of, ran_on_rondel, run_python
from torch.nn.utils.rnn import pack_padded_sequence
from variant_loop import Drawn

import rondel
import rondel.torch as rt
from rondel.random import Generator
from rondel.torch import _routing

REASON = rondel.cuda.unavailable_reason() or (None if torch.cuda.is_available() else "PyTorch has no CUDA")
pytestmark = pytest.mark.skipif(REASON is not None, reason=str(REASON))
COUNTS = [1, 6, 1000, 270_337, 1_081_344, 1_081_346, 5_000_001, 6_000_000]


def like_torch():
    generator = Generator(cuda_blocks=rondel.cuda.device_info().cuda_blocks)
    return generator.set_state(torch.cuda.get_rng_state())


def assert_in_step(generator):
    assert generator.get_state() == bytes(torch.cuda.get_rng_state().tolist())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("count", COUNTS)
def test_cuda_blocks_on_the_cpu_gives_pytorchs_bits(count, dtype):
    g, x = like_torch(), torch.ones(count, dtype=dtype, device="cuda")
    assert np.array_equal(g.uniform(count, dtype=dtype), torch.rand_like(x).cpu())
    assert_in_step(g)
    assert np.array_equal(g.uniform(count, -3, 0.7, dtype=dtype), x.clone().uniform_(-3, 0.7).cpu())
    assert np.array_equal(g.bernoulli(count, 0.3, dtype=dtype), x.clone().bernoulli_(0.3).cpu())
    assert_in_step(g)
    assert np.array_equal(g.dropout(x.cpu(), 0.3)[1], torch.native_dropout(x, 0.3, True)[1].cpu())
    assert_in_step(g)
    p = torch.linspace(0, 1, count, dtype=dtype)
    assert np.array_equal(g.bernoulli(p=p), torch.bernoulli(p.cuda()).cpu())
    assert_in_step(g)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("count", COUNTS[2::2])
def test_cuda_blocks_gives_pytorchs_other_draws_to_rounding(count, dtype):
    g, x = like_torch(), torch.empty(count, dtype=dtype, device="cuda")
    tolerance = 2e-5 if dtype is torch.float32 else 1e-12
    for name, parameters in {"normal": (1, 2), "log_normal": (0, 0.5), "exponential": (2,)}.items():
        theirs = getattr(x, name + "_")(*parameters).cpu()
        np.testing.assert_allclose(
            getattr(g, name)(count, *parameters, dtype=dtype), theirs, tolerance, tolerance
        )
        assert_in_step(g)
    np.testing.assert_allclose(
        np.arctan(g.cauchy(count, dtype=dtype)), x.cauchy_().atan().cpu(), 0, tolerance
    )
    assert np.mean(g.geometric(count, 0.3, dtype=dtype) != x.geometric_(0.3).cpu().numpy()) < 1e-4
    x.copy_(torch.linspace(-1, 1, count))
    np.testing.assert_allclose(g.rrelu(x.cpu())[0], torch.rrelu(x, training=True).cpu(), 0, 1e-6)
    assert_in_step(g)


def test_the_table_of_cards_has_this_ones_figure():
    name, blocks = rondel.cuda.device_info()
    try:
        listed = rondel.random.cuda_blocks_of(name)
    except rondel.Error:
        pytest.skip(f"{name} is not in the table")
    assert listed == blocks


def test_draws_on_the_gpu_have_the_bits_of_the_cpu():
    normal = torch.from_dlpack(Generator(1).normal(10**6, device="cuda"))
    assert normal.is_cuda
    assert np.array_equal(normal.cpu(), Generator(1).normal(10**6))
    keep = Generator(2).dropout(normal)[1]
    assert np.array_equal(keep.to("cpu"), Generator(2).dropout(normal.cpu())[1])


@pytest.mark.parametrize("seed", range(42))
def test_variants_match_a_hand_written_loop_with_the_cpus_masks(seed):
    drawn = Drawn(seed)
    drawn.create_graph = seed >= 35
    ours = drawn.by_layer("cuda")
    assert ran_on_rondel(drawn.output)
    assert_close(ours, drawn.by_hand())


def test_variants_compile_whole():
    drawn = next(drawn for drawn in map(Drawn, range(18, 200, 21)) if drawn.form == "padded")
    compiled = drawn.by_layer(
        "cuda", wrap=lambda module: torch.compile(module, backend="aot_eager", fullgraph=True)
    )
    assert_same_bits(compiled, drawn.by_layer("cuda"))


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize(("hidden", "packed"), [(32, False), (32, True), (300, False)])
def test_standard_cells_stay_with_pytorch_and_ours_match_them(kind, hidden, packed, monkeypatch):
    module = getattr(rt, kind)(5, hidden, 2, bidirectional=True).cuda()
    x = torch.randn(7, 4, 5, device="cuda")
    x = pack_padded_sequence(x, [3, 7, 1, 7], enforce_sorted=False) if packed else x
    assert not ran_on_rondel(with_gradients_on_cpu(module, x)[0])
    exact = with_gradients_on_cpu(copy.deepcopy(module).double(), x.double())
    monkeypatch.setattr(_routing, "standard_cells_on_gpu", True)
    ours = with_gradients_on_cpu(module, x)
    assert ran_on_rondel(ours[0])
    assert_close(ours, exact, 1e-4)


def with_gradients_on_cpu(module, x):
    outputs = [output.cpu() for output in flat(module(x))]
    return [*outputs, *torch.autograd.grad(loss_of(outputs), list(module.parameters()))]


def test_the_drop_in_runs_on_the_current_stream():
    module, x = rt.LSTM(8, 64, layer_norm=True).cuda(), torch.randn(20, 4, 8, device="cuda")
    expected = module(x)[0]
    late = torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        y = module(late.copy_(x))[0].clone()
    torch.cuda.synchronize()
    assert torch.equal(y, expected)


def test_a_cuda_graph_draws_new_masks_at_each_replay():
    module, x = (
        rt.GRU(3, 32, recurrent_dropout=0.5).cuda().requires_grad_(False),
        torch.randn(4, 2, 3, device="cuda"),
    )
    torch.nn.functional.linear(
        x, module.weight_ih_l0, module.bias_ih_l0
    )  # cuBLAS cannot start during a capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = module(x)[0]
    graph.replay()
    first = y.clone()
    graph.replay()
    assert not torch.equal(first, y)


def test_mixed_devices_are_an_error():
    with pytest.raises(rondel.Error, match=r"on cpu, expected torch\.float32 on cuda:0"):
        rt.GRU(3, 8, layer_norm=True)(torch.randn(2, 2, 3, device="cuda"))


def test_dlpack_shares_memory_both_ways_and_copies_take_a_stream():
    theirs = torch.arange(12.0, device="cuda").view(3, 4).t()
    ours = rondel.from_dlpack(theirs)
    assert (ours.device, torch.from_dlpack(ours).data_ptr()) == ("cuda:0", theirs.data_ptr())
    assert np.array_equal(ours.to("cpu"), theirs.cpu())

    stream, pinned = torch.cuda.Stream(), rondel.Storage(48).fill_(0).pin_memory()
    assert torch.from_dlpack(pinned.view("uint8")).is_pinned()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(500_000_000)
    pinned.copy_(ours.storage, non_blocking=True, stream=stream.cuda_stream)
    assert not pinned.view("float32").numpy().any()
    stream.synchronize()
    assert pinned.view("float32").numpy().tolist() == list(range(12))


def borrow(connection):
    connection.send(len(rondel.Storage(1, "cuda")))
    storage = connection.recv()
    connection.send(storage[0])
    connection.recv()
    connection.send(storage[-1])
    storage[1] = 9
    connection.send(None)
    connection.recv()


def test_ipc_waits_for_the_senders_work_and_counts_references():
    context, size = multiprocessing.get_context("spawn"), 1 << 30
    ours, theirs = context.Pipe()
    child = context.Process(target=borrow, args=(theirs,), daemon=True)
    child.start()
    theirs.close()

    def free():
        rondel.release_memory()
        return torch.cuda.mem_get_info()[0]

    storage = rondel.Storage(size, "cuda").fill_(0)
    witness = torch.from_dlpack(storage.view("uint8"))
    witness.fill_(1)
    ours.recv()  # the child has its context, and so will not be late anyway
    torch.cuda._sleep(2_000_000_000)
    witness.fill_(7)
    ours.send(storage)
    assert ours.recv() == 7
    del storage, witness
    before = free()
    ours.send(None)
    assert ours.recv() == 7
    ours.recv()
    child.kill()
    child.join()
    assert free() - before >= size


def test_the_current_device_stays_and_gets_no_context():
    source = """
        import torch, rondel
        last = torch.cuda.device_count() - 1
        rondel.Storage(8, f"cuda:{last}").fill_(1).to("cpu").pin_memory()
        used = [i for i in range(last + 1) if torch._C._cuda_hasPrimaryContext(i)]
        print(used == [last], torch.cuda.current_device())
    """
    assert run_python(source).split() == ["True", "0"]
