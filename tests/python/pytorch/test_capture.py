"""torch.compile, torch.export, ONNX export and the older tracers."""

import copy
import io

import onnxruntime
import pytest
import torch
from helpers import (
    CELLS,
    LAYERS,
    assert_close,
    assert_same_bits,
    flat,
    loss_of,
    needs_torchscript,
    pair,
    with_gradients,
)
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.rnn import pack_padded_sequence

import rondel
import rondel.torch as rt
from rondel.torch import _ops
from rondel.torch._call import Call
from rondel.torch._module import layer_spec, layer_weights, parts_of

pytestmark = pytest.mark.filterwarnings("ignore")


class Model(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.rnn = getattr(rt, kind)(3, 5, 2, **options)

    def forward(self, x, lengths=None):
        return tuple(flat(self.rnn(x) if lengths is None else self.rnn(x, lengths=lengths)))


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch._dynamo.reset()


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("with_lengths", [False, True])
@torch._dynamo.config.patch(error_on_recompile=True)
def test_compiles_once_for_any_time_and_batch(kind, with_lengths):
    model, counter = Model(kind, batch_first=True, bidirectional=True), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counter)
    for batch, steps in [(4, 7), (9, 2), (2, 30)]:
        x = torch.randn(batch, steps, 3, requires_grad=True)
        args = (x, torch.randint(steps + 1, (batch,))) if with_lengths else (x,)
        assert_same_bits(
            with_gradients(compiled, *args, leaves=[x]), with_gradients(model, *args, leaves=[x])
        )
    assert "rondel.rnn" in counter.graphs[-1].code


def test_compiles_with_inductor_and_dropout():
    model, x = Model("LSTM", dropout=0.5, proj_size=2), torch.randn(7, 4, 3)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, options={"fallback_random": True})
    results = []
    for module in (compiled, model):
        torch.manual_seed(1)
        results.append(with_gradients(module, x))
    assert_same_bits(*results)
    assert not torch.equal(compiled(x)[0], compiled(x)[0])


@pytest.mark.parametrize("kind", LAYERS + CELLS)
@pytest.mark.parametrize("prepare", [rt.accelerate, rt.freeze])
def test_compiles_a_bare_module(kind, prepare):
    ours, x = prepare(getattr(nn, kind)(3, 5)), torch.randn(4, 3)
    assert_same_bits(torch.compile(ours, fullgraph=True, backend="aot_eager")(x), ours(x))


@pytest.mark.parametrize("in_order", [False, True])
def test_compiles_with_packed_input(in_order):
    ours = rt.LSTM(3, 5)
    packed = pack_padded_sequence(torch.randn(4, 3, 3), [4, 3, 1], enforce_sorted=in_order)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_same_bits(with_gradients(compiled, packed), with_gradients(ours, packed))


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("strict", [False, True])
def test_exports_with_time_and_batch_symbolic(kind, strict):
    model, batch = Model(kind), torch.export.Dim("batch")
    sizes = {"x": {0: torch.export.Dim("time"), 1: batch}, "lengths": {0: batch}}
    with torch.no_grad():
        program = torch.export.export(
            model, (torch.randn(7, 4, 3), torch.tensor([1, 7, 0, 3])), dynamic_shapes=sizes, strict=strict
        )
    assert torch.ops.rondel.rnn.default in [node.target for node in program.graph.nodes]
    file = io.BytesIO()
    torch.export.save(program, file)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    args = torch.randn(20, 2, 3), torch.tensor([11, 20])
    assert_same_bits(with_gradients(loaded, *args), with_gradients(model, *args))
    assert_same_bits(program.run_decompositions().module()(*args), model(*args))


@pytest.mark.parametrize("kind", LAYERS)
def test_the_op_passes_opcheck(kind):
    ours = getattr(rt, kind)(3, 5, 2, dropout=0.5)
    x, h = torch.randn(4, 2, 3, requires_grad=True), torch.randn(2, 2, 5, requires_grad=True)
    arguments = _ops._to_arguments(Call(*parts_of(ours), x, h, seed=torch.tensor(1)))
    assert set(torch.library.opcheck(torch.ops.rondel.rnn_forward.default, (True, *arguments)).values()) == {
        "SUCCESS"
    }


def test_the_op_checks_what_it_is_given():
    ours, x = rt.GRU(3, 5), torch.randn(4, 2, 3)
    with pytest.raises(rondel.Error, match=r"GRU: h has shape \[1, 9, 5\], expected \[1, 2, 5\]"):
        _ops.run(Call(*parts_of(ours), x, torch.zeros(1, 9, 5)))
    with pytest.raises(rondel.Error, match=r"a tensor is torch\.float16 on cpu"):
        _ops.run(Call(*parts_of(ours), x.half()))
    with pytest.raises(rondel.Error, match='mode is "gru", expected RNN_RELU, RNN_TANH, LSTM or GRU'):
        _ops.run(Call(layer_spec(ours)._replace(mode="gru"), layer_weights(ours), x))


def test_an_exported_program_can_be_differentiated_in_other_ways():
    (stock, ours), x = pair("GRU", 3, 5), torch.randn(4, 2, 3)
    with torch.no_grad():
        program = torch.export.export(ours, (x,))
        decomposed = program.run_decompositions().module()
    assert_close(torch.func.jvp(program.module(), (x,), (x,)), torch.func.jvp(stock, (x,), (x,)))
    assert_close(with_gradients(decomposed, x), with_gradients(stock, x))


def test_the_backward_pass_of_an_eager_call_can_be_captured():
    x = torch.randn(4, 2, 3, requires_grad=True)
    y, _ = rt.GRU(3, 5)(x)

    def pull_back(dy):
        return torch.autograd.grad(y, x, dy, retain_graph=True)

    dy = torch.randn_like(y)
    assert_same_bits(make_fx(pull_back)(torch.ones_like(y))(dy), pull_back(dy))


def run_onnx(path, *args):
    session = onnxruntime.InferenceSession(path)
    feeds = {port.name: arg.numpy() for port, arg in zip(session.get_inputs(), args, strict=True)}
    return [torch.from_numpy(output) for output in session.run(None, feeds)]


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("with_lengths", [False, True])
def test_exports_to_onnx(kind, dynamo, with_lengths, tmp_path):
    model, path = rt.freeze(Model(kind, bidirectional=True)), tmp_path / "model.onnx"

    def args(*lengths):
        return (torch.randn(6, 3, 3), torch.tensor(lengths))[: 1 + with_lengths]

    torch.onnx.export(model, args(6, 2, 3), path, dynamo=dynamo, verbose=False)
    other = args(1, 0, 4)
    assert_close(run_onnx(path, *other), model(*other))


@needs_torchscript
def test_jit_trace_records_the_stock_ops():
    (_, ours), x = pair("GRU", 3, 5), torch.randn(9, 2, 3)
    traced = torch.jit.trace(ours, torch.randn(4, 2, 3))
    assert "aten::gru" in str(traced.graph)
    assert_close(traced(x), ours(x))


def test_fx_keeps_the_layers_whole():
    class Chain(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.cell = rt.LSTM(3, 5), rt.GRUCell(5, 2)

        def forward(self, x):
            return self.cell(self.layer(x)[0][-1])

    model, x = Chain(), torch.randn(4, 2, 3)
    model.cell.register_forward_hook(lambda module, inputs, output: 2 * output)
    traced = torch.fx.symbolic_trace(copy.deepcopy(model))
    assert [node.target for node in traced.graph.nodes if node.op == "call_module"] == ["layer", "cell"]
    assert loss_of(traced(x)) == loss_of(model(x))


@pytest.mark.parametrize("name", ["rnn", "rnn_forward", "rnn_backward"])
def test_the_ops_are_kept_out_of_cuda_graphs(name):
    assert torch.Tag.cudagraph_unsafe in getattr(torch.ops.rondel, name).default.tags
