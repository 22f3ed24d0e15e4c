"""What is loaded or built is the caller's, a copy holds only what it was given, and nothing is kept alive."""

import copy
import gc
import multiprocessing
import pickle
import shutil
import weakref

import numpy as np
import onnx
import pytest
import torch
from graphs import Graph, floats
from helpers import run_python

import rondel
import rondel.torch as rt
from rondel import layers, train
from rondel.graph import GraphBuilder

X = floats(np.random.default_rng(0), 4, 5, 3)
SECRET = np.float32(1234.5)


def gru_file(path, seed):
    layers.gru(64).initialize(X, seed=seed).to_model().save(path)


KINDS = {
    "npy": (lambda path, seed: rondel.save_npy(path, X + seed), rondel.load_npy, np.array),
    "safetensors": (
        lambda path, seed: rondel.save_safetensors(path, {"x": X + seed}),
        rondel.load_safetensors,
        lambda file: np.array(file["x"]),
    ),
    "layer": (
        lambda path, seed: rondel.save_safetensors(path, torch.nn.GRU(3, 4).state_dict()),
        rt.load_layer,
        lambda layer: layer(torch.from_numpy(X))[0].detach(),
    ),
    "model": (gru_file, rondel.load, lambda model: model.run({"x": X})["y"]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_may_be_overwritten_once_it_is_loaded(kind, tmp_path):
    save, load, values_of = KINDS[kind]
    for seed in range(2):
        save(tmp_path / str(seed), seed)
    expected, read, mapped = (
        values_of(load(tmp_path / "0")),
        load(tmp_path / "0"),
        load(tmp_path / "0", copy=False),
    )
    shutil.copyfile(tmp_path / "1", tmp_path / "0")
    np.testing.assert_array_equal(values_of(read), expected)
    assert not np.array_equal(values_of(mapped), expected)


def test_a_model_does_not_follow_its_storage_or_its_external_data(tmp_path):
    gru_file(tmp_path / "m.rondel", 0)
    storage = rondel.Storage.from_file(tmp_path / "m.rondel")
    model = rondel.load(storage)
    storage.fill_(0)
    np.testing.assert_equal(model.run({"x": X}), rondel.load(tmp_path / "m.rondel").run({"x": X}))

    graph = Graph()
    y = graph.Add(graph.Mul(graph.input(X), X), X + 1)
    onnx.save(
        graph.model(y), tmp_path / "m.onnx", save_as_external_data=True, location="data", size_threshold=0
    )
    model = rondel.load(tmp_path / "m.onnx")
    (tmp_path / "data").write_bytes(b"")
    np.testing.assert_array_equal(model.run(graph.feeds)[y], X * X + (X + 1))


def test_a_graph_owns_its_constants():
    graph, weight = GraphBuilder(), X.copy()
    x = graph.input("x", X.shape)
    y = x * graph.constant(weight)
    weight[:] = 0
    np.testing.assert_array_equal(graph.model({"x": x}, {"y": y}).run({"x": X})["y"], X * X)


def test_backprop_owns_the_batch_the_parameters_and_the_output():
    x, lengths = X.copy(), np.array([5, 2, 4, 1])
    net = layers.chain(layers.linear(6), layers.gru(8), layers.activation("Tanh")).initialize(x)
    y, backprop = net.forward(x, lengths=lengths)
    dy = y.copy()
    expected = backprop(dy)
    train.Optimizer(net.parameters, train.Sgd(0.1)).update(expected.parameters)
    x[:], y[:], lengths[:] = 1, 1, 3
    np.testing.assert_equal(backprop(dy), expected)


@pytest.mark.parametrize("part", ["view", "slice", "gather"])
def test_a_model_file_holds_a_column_without_the_rest_of_its_table(part, tmp_path):
    table = np.full((100, 3), SECRET)
    table[:, 1] = np.arange(100)
    graph = GraphBuilder()
    x = graph.input("x", [100, 1])
    column = {
        "view": lambda: graph.constant(table[:, 1:2]),
        "slice": lambda: graph.add("Slice", [table, [1], [2], [1]])[0],
        "gather": lambda: graph.add("Gather", [table, [1]], axis=1)[0],
    }[part]()
    graph.model({"x": x}, {"y": x * column}).save(tmp_path / "m.rondel")
    assert SECRET.tobytes() not in (tmp_path / "m.rondel").read_bytes()
    outputs = rondel.load(tmp_path / "m.rondel").run({"x": np.ones((100, 1), "f4")})
    np.testing.assert_array_equal(outputs["y"], table[:, 1:2])


@pytest.mark.parametrize(
    "view",
    [
        lambda table: rondel.from_dlpack(table)[0],
        lambda table: rondel.from_dlpack(table[:, 0]),
        lambda table: rondel.from_dlpack(table).storage[:40],
        lambda table: rondel.from_dlpack(table).storage.view("float32", [10, 10], [0, 1]),
        lambda table: rondel.from_dlpack(table).storage.view("float32", [3, 0]),
    ],
)
def test_a_pickle_holds_only_what_a_view_shows(view):
    table = np.full((10, 10), SECRET)
    table[0], table[:, 0] = 1, 2
    pickled = pickle.dumps(view(table))
    assert SECRET.tobytes() not in pickled
    assert pickle.loads(pickled).tolist() == view(table).tolist()


def test_copies_in_memory_keep_views_in_any_order():
    whole = rondel.Tensor.zeros(4)
    part, again = copy.deepcopy([whole[2:], whole])
    part.fill_(1)
    copy.copy(whole[:1]).fill_(2)
    assert (again.tolist(), whole.tolist()) == ([0, 0, 1, 1], [2, 0, 0, 0])


def test_a_write_to_a_sent_tensor_reaches_the_sender_or_is_refused():
    tensor, (ours, theirs) = rondel.Tensor.zeros(3), multiprocessing.Pipe()
    array = tensor.numpy()
    with pytest.warns(UserWarning, match="read-only"):
        ours.send(tensor[:2])
    received = theirs.recv()
    with pytest.raises(rondel.Error, match="read-only"):
        received.fill_(7)
    assert (len(received.storage), array.tolist()) == (8, [0, 0, 0])


class Run:
    """Each of its parts calls back into it."""

    def __init__(self):
        self.net = layers.chain(layers.residual(layers.Layer("own", self.build)), layers.gru(3)).initialize(X)
        self.trainer = train.Trainer(self.net, self.loss, schedule=self.rate)
        self.optimizer = train.Optimizer(self.net.parameters, schedule=self.rate)
        self.data = train.Dataset(4, self.take)

    def build(self, context, x):
        return x + x

    def loss(self, prediction, target):
        return train.squared_error(prediction, target)

    def rate(self, step):
        return 1.0

    def take(self, places):
        return {"x": X[places], "y": X[places]}


def test_callbacks_live_as_long_as_their_user_and_no_longer():
    run = Run()
    trainer, data, watched = run.trainer, run.data, weakref.ref(run)
    del run
    gc.collect()
    assert len(train.fit(trainer, data, 2).history) == 2
    del trainer, data
    gc.collect()
    assert watched() is None


def test_a_script_with_callbacks_still_flushes_its_files_at_exit(tmp_path):
    run_python(f"""
        from rondel import layers, train
        net = layers.Layer("double", lambda context, x: x + x)
        data = train.Dataset(1, lambda places: None)
        log = open({str(tmp_path / "log")!r}, "w")
        log.write("accuracy 0.9")
    """)
    assert (tmp_path / "log").read_text() == "accuracy 0.9"
