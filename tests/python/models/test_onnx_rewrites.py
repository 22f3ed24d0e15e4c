"""Ops that become others when a file is read: ONNX Runtime's own, sequences and the random ops."""

import io

import numpy as np
import onnx
import pytest
import torch
from graphs import CONTRIB, Graph, assert_agree, floats, peer
from scipy import stats

import rondel


def test_onnx_runtimes_fused_ops():
    random, graph = np.random.default_rng(0), Graph()
    x, cube = graph.input(floats(random, 5, 8)), graph.input(floats(random, 3, 4, 8))
    w, bias, filters = floats(random, 8, 8), floats(random, 8), floats(random, 4, 4, 3)

    def fused(op, *inputs, **attributes):
        return getattr(graph, op)(*inputs, domain=CONTRIB, **attributes)

    graph.check(
        fused("FusedGemm", x, w, bias, activation="LeakyRelu", activation_alpha=0.2, transB=1, alpha=0.5),
        fused("FusedGemm", x, w, activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.4),
        fused("FusedConv", cube, filters, bias[:4], activation="Clip", activation_params=[-1.0, 2.0]),
        fused("FusedConv", cube, filters, bias[:4], cube, activation="Relu", pads=[1, 1]),
        fused("FusedMatMul", cube, cube, transB=1, alpha=0.25),
        fused("FusedMatMul", cube, cube, transA=1),
        fused("FusedMatMul", cube, floats(random, 8, 4, 2), transBatchA=1, transBatchB=1),
        fused("Gelu", x),
        fused("BiasGelu", x, bias),
        fused("FastGelu", x, bias),
        fused("QuickGelu", x),
        *fused("SkipLayerNormalization", cube, cube, bias, bias, bias, outputs=["y", "", "", "sum"])[::3],
    )


def test_sequences_are_built_read_and_joined():
    random, graph = np.random.default_rng(0), Graph()
    a, b, c = (graph.input(floats(random, 2, 3)) for _ in range(3))
    items = graph.SequenceInsert(graph.SequenceInsert(graph.SequenceConstruct(a, b), c), b, np.int64(-3))
    items = graph.SequenceErase(items, graph.input(np.int64(1), "at"))
    pieces = graph.SplitToSequence(a, [1, 2], axis=1)
    outputs = [
        *(graph.ConcatFromSequence(items, axis=axis, new_axis=new) for axis in (0, -1) for new in (0, 1)),
        graph.SequenceLength(items),
        graph.SequenceLength(pieces),
        graph.SequenceLength(graph.SplitToSequence(a, np.int64(2), axis=1)),
        graph.SequenceAt(items, "at"),
        graph.SequenceAt(pieces, np.int64(1)),
        graph.ConcatFromSequence(graph.SplitToSequence(a, axis=1, keepdims=0), axis=0),
    ]
    graph.check(*outputs, feeds=[{**graph.feeds, "at": np.array(at)} for at in (1, -1, 0)])


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = torch.nn.Linear(3, 3)

    def forward(self, x):
        h, outputs = x[0], []
        for frame in x.unbind(0):
            h = torch.tanh(self.cell(h) + frame)
            outputs.append(h)
        return torch.stack(outputs, 1), torch.cat(outputs), outputs[-1]


@pytest.mark.filterwarnings("ignore")
def test_a_scripted_loop_over_a_list():
    module, file = Decoder(), io.BytesIO()
    torch.onnx.export(
        torch.jit.script(module),
        (torch.zeros(4, 2, 3),),
        file,
        input_names=["x"],
        dynamic_axes={"x": [0]},
        dynamo=False,
    )
    model = rondel.load(file.getvalue())
    for steps in 4, 1, 9:
        x = torch.randn(steps, 2, 3)
        assert_agree(model.run({"x": x}).values(), [y.detach().numpy() for y in module(x)])


def test_sizes_that_depend_on_values():
    graph = Graph()
    x = graph.input(np.zeros((3, 4), "f4"), "x")
    outputs = graph.NonZero(x), graph.Compress(x, graph.Greater(graph.Gather(x, np.int64(0)), 0.0), axis=1)
    graph.check(
        *outputs,
        feeds=[
            {"x": np.maximum(np.arange(12, dtype="f4")[::-1] - k, 0).reshape(3, 4)} for k in (3, 12, 9, -1)
        ],
    )


def noise_model():
    graph = Graph()
    x = graph.input(np.full(20_000, 0.3, "f4"), "x")
    graph.RandomNormalLike(x, mean=2.0, scale=3.0, outputs=["normal"])
    graph.RandomNormal(shape=[20_000], outputs=["other"])
    graph.RandomUniform(shape=[20_000], low=-1.0, high=3.0, outputs=["uniform"])
    graph.Bernoulli(x, outputs=["coins"])
    graph.Multinomial(np.log(np.float32([[1, 2, 7]])), sample_size=20_000, outputs=["classes"])
    return graph.model("normal", "other", "uniform", "coins", "classes"), graph.feeds


def test_random_ops_have_their_distributions():
    file, feeds = noise_model()
    y = rondel.load(file.SerializeToString()).run(feeds)
    assert stats.kstest(y["normal"], stats.norm(2, 3).cdf).pvalue > 1e-3
    assert stats.kstest(y["uniform"], stats.uniform(-1, 4).cdf).pvalue > 1e-3
    assert abs(np.corrcoef(y["normal"], y["other"])[0, 1]) < 0.03
    assert stats.binomtest(int(y["coins"].sum()), 20_000, 0.3).pvalue > 1e-3
    assert stats.chisquare(np.bincount(y["classes"][0]), [2000, 4000, 14_000]).pvalue > 1e-3


def test_noise_follows_the_seed_and_the_number_of_the_call(tmp_path):
    file, feeds = noise_model()
    model = rondel.load(file.SerializeToString())
    model.save(tmp_path / "noise.rondel")
    calls = [model.run({**feeds, "rondel.seed": [5, call]})["normal"] for call in range(3)]
    assert not np.array_equal(calls[0], calls[1])
    assert not np.array_equal(calls[0], model.run(feeds)["normal"])

    saved = rondel.load(tmp_path / "noise.rondel")
    streams = [saved.stream(fixed={"rondel.seed": np.uint64([5, 0])}) for _ in range(2)]
    rondel.set_seed(5)
    session = rondel.InferenceSession(file.SerializeToString())
    rondel.set_seed(0)
    assert [port.name for port in session.get_inputs()] == ["x"]
    for expected in calls:
        np.testing.assert_array_equal(session.run(["normal"], feeds)[0], expected)
        for result in rondel.step_many(streams, [feeds] * 2):
            np.testing.assert_array_equal(result["normal"], expected)
    streams[0].reset()
    np.testing.assert_array_equal(streams[0].step(feeds)["normal"], calls[0])
    streams[1].set_state(streams[0].get_state())
    np.testing.assert_array_equal(streams[1].step(feeds)["normal"], calls[1])


def test_each_iteration_of_a_loop_has_new_noise():
    graph, body = Graph(), Graph("b")
    body.input(np.int64(0))
    results = body.Identity(body.input(True)), body.RandomUniform(shape=[4])
    (y,) = graph.load(graph.Loop(np.int64(50), True, body=body.proto(*results))).run({}).values()
    assert len(np.unique(y)) == 200


@pytest.mark.parametrize(("op", "opset"), [("PRelu", 6), ("Relu", 99)])
def test_an_opset_with_another_meaning_is_refused_by_name(op, opset):
    graph = Graph()
    y = getattr(graph, op)(*[graph.input(np.ones(3, "f4"))] * (2 if op == "PRelu" else 1))
    with pytest.raises(rondel.Error, match=f"{op}.*opset.* {opset}"):
        graph.load(y, opset=opset)


def test_formalities_that_onnx_runtime_overlooks():
    graph = Graph()
    x = graph.input(floats(np.random.default_rng(0), 2, 1, 3))
    file = graph.model(graph.Softmax(x, axis=0, __tool="any"), graph.Squeeze(x, [1, -2]), opset=11)
    file.opset_import.append(onnx.helper.make_opsetid("", 13))
    assert_agree(
        rondel.load(file.SerializeToString()).run(graph.feeds).values(), peer(file).run(None, graph.feeds)
    )


def test_the_phase_of_a_real_bin_is_pytorchs():
    graph, x = Graph(), floats(np.random.default_rng(0), 1, 200)
    spectrum = graph.Transpose(
        graph.STFT(graph.input(x[..., None]), np.int64(5), np.ones(20, "f4")), perm=[0, 2, 1, 3]
    )
    real, imaginary = (graph.Gather(spectrum, np.int64(k), axis=3) for k in (0, 1))
    angle = graph.Atan(graph.Div(imaginary, real))
    turned = graph.Where(graph.Greater(imaginary, 0.0), graph.Add(angle, np.pi), graph.Sub(angle, np.pi))
    ours = graph.load(graph.Where(graph.Less(real, 0.0), turned, angle)).run(graph.feeds).values()
    exact = torch.stft(torch.from_numpy(x), 20, 5, window=torch.ones(20), center=False, return_complex=True)
    assert_agree(ours, [exact.angle().numpy()], 1e-4)
