"""A save replaces only what it was meant to, and changes nobody's access."""

import os
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from graphs import Graph, floats
from helpers import command_error, run_python

import rondel
from rondel import layers, train

X, Y = (floats(np.random.default_rng(size), 8, 5, size) for size in (3, 4))
ACCESS_LIST = "system.posix_acl_access"
# The owner may read and write, and user 4321 may read.
ONE_READER = struct.pack("<I", 2) + b"".join(
    struct.pack("<HHi", *entry) for entry in [(1, 6, -1), (2, 4, 4321), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


def access_to(path):
    status = path.stat()
    return (
        status.st_uid,
        status.st_gid,
        status.st_mode,
        {name: os.getxattr(path, name) for name in os.listxattr(path)},
    )


@needs_root
@pytest.mark.parametrize("listed", ["file", "folder"])
def test_a_save_keeps_the_owner_the_group_and_the_access_list(listed, tmp_path):
    rondel.save_npy(path := tmp_path / "x.npy", X)
    os.chown(path, 4000, 4001)
    path.chmod(0o640)
    if listed == "file":
        os.setxattr(path, ACCESS_LIST, ONE_READER)
    else:
        os.setxattr(tmp_path, "system.posix_acl_default", ONE_READER)
    before = access_to(path)
    rondel.save_npy(path, Y)
    assert (access_to(path), np.load(path).shape) == (before, Y.shape)


@needs_root
def test_an_owner_that_cannot_be_kept_is_an_error(tmp_path):
    rondel.save_npy(tmp_path / "x.npy", X)
    tmp_path.chmod(0o777)
    (tmp_path / "x.npy").chmod(0o666)
    output = run_python(f"""
        import os, rondel
        os.chdir({str(tmp_path)!r})
        os.setuid(4000)
        try:
            rondel.save_npy("x.npy", [1.0])
        except rondel.Error as error:
            print(error)
    """)
    assert "cannot keep the owner and group of x.npy" in output
    assert (os.listdir(tmp_path), np.load(tmp_path / "x.npy").shape) == (["x.npy"], X.shape)


def test_saves_of_one_file_at_once_leave_one_of_them(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: rondel.save_npy(tmp_path / "x.npy", np.full(1000, i)), range(100)))
    assert (os.listdir(tmp_path), len(set(np.load(tmp_path / "x.npy")))) == (["x.npy"], 1)


def product():
    graph = Graph()
    y = graph.MatMul(graph.input(np.ones((1, 128), "f4")), floats(np.random.default_rng(0), 128, 128))
    return graph.model(y).SerializeToString()


@pytest.mark.parametrize("source", ["path", "bytes", "renamed", "never saved"])
def test_rounded_weights_do_not_replace_their_only_originals(source, tmp_path):
    model = rondel.load(product())
    model.save(path := tmp_path / "m.rondel")
    before = path.read_bytes()
    if source != "never saved":
        model = rondel.load(before if source == "bytes" else path)
    if source == "renamed":
        path = path.rename(tmp_path / "other.rondel")
    model.precision = "int8"
    with pytest.raises(rondel.Error, match="rounding them cannot be undone"):
        model.save(path)
    assert "cannot be undone" in command_error("convert", path, path, "--precision=fp16")
    assert path.read_bytes() == before


def test_a_converted_file_may_be_converted_again_but_not_its_onnx_original(tmp_path):
    (original := tmp_path / "original").write_bytes(product())
    for precision in None, "int8", "fp16":
        rondel.load(original, precision=precision).save(tmp_path / "m.rondel")
    rondel.load(tmp_path / "m.rondel").save(tmp_path / "m.rondel")
    with pytest.raises(rondel.Error, match="it is an ONNX file"):
        rondel.load(original).save(original)


def fit(checkpoint, data=None, epochs=4, stop_at=None, seed=0, **options):
    net = layers.gru(4).initialize(X, seed=seed)
    options["on_progress"] = lambda progress: (progress.epoch, progress.batch) != stop_at
    data = train.rows_of(X, Y) if data is None else data
    train.fit(train.Trainer(net, threads=1), data, epochs, 2, checkpoint=checkpoint, **options)
    return net.predict(X)


def test_new_runs_keep_every_unfinished_checkpoint(tmp_path):
    unfinished = []
    for seed in range(2):
        fit(path := tmp_path / "run", stop_at=(2, 1), seed=seed)
        path.chmod(0o600)
        unfinished.append(path.read_bytes())
    for _ in range(4):
        fit(path)
    assert sorted(os.listdir(tmp_path)) == ["run", "run.2.old", "run.3.old", "run.old"]
    assert [(tmp_path / name).read_bytes() for name in ("run.old", "run.2.old")] == unfinished
    assert path.stat().st_mode & 0o777 == 0o600


def own_dataset(y):
    return train.Dataset(8, lambda places: {"x": X[places], "y": y[places]})


@pytest.mark.parametrize("stop_at", [(0, 2), (2, 1), None])
@pytest.mark.parametrize(
    "dataset", [lambda y: train.rows_of(X, y), lambda y: train.ragged(X, y), own_dataset]
)
def test_a_run_resumes_only_on_its_own_data(dataset, stop_at, tmp_path):
    fit(tmp_path / "run", dataset(Y), stop_at=stop_at)
    with pytest.raises(rondel.Error, match="of a run on other data"):
        fit(tmp_path / "run", dataset(-Y), resume=True)
    np.testing.assert_array_equal(fit(tmp_path / "run", dataset(Y), resume=True), fit(None, dataset(Y)))


def test_other_validation_data_is_refused_and_random_augmentation_is_not(tmp_path):
    fit(tmp_path / "run", validation=train.rows_of(X, Y), stop_at=(2, 0))
    with pytest.raises(rondel.Error, match="of a run on other data"):
        fit(tmp_path / "run", validation=train.rows_of(X, -Y), resume=True)
    random = np.random.default_rng()
    noisy = train.Dataset(8, lambda places: {"x": X[places] + random.normal(), "y": Y[places]})
    fit(tmp_path / "noisy", noisy, stop_at=(2, 0))
    assert np.isfinite(fit(tmp_path / "noisy", noisy, resume=True)).all()


@pytest.mark.parametrize("flag", ["--out", "--metrics", "--plot", "--trace"])
def test_an_output_that_cannot_be_written_is_found_before_training(flag, tmp_path):
    (tmp_path / "link").symlink_to("unmounted/file")
    files = {"--out": tmp_path / "m.rondel", flag: tmp_path / "link"}
    words = [word for pair in files.items() for word in pair]
    assert "cannot save" in command_error("train", "text", "-", *words, input=b"to be\n" * 500)
    assert os.listdir(tmp_path) == ["link"]


def test_nothing_replaces_the_external_weights_of_an_onnx_file(tmp_path):
    graph, weights = Graph(), tmp_path / "weights"
    y = graph.MatMul(graph.input(np.ones((1, 64), "f4"), "x"), np.ones((64, 64), "f4"))
    onnx.save(graph.model(y), tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    np.save(tmp_path / "x.npy", graph.feeds["x"])
    with pytest.raises(rondel.Error, match="holds the weights"):
        rondel.load(tmp_path / "m.onnx").save(weights)
    assert "the model's weights" in command_error(
        "run", tmp_path / "m.onnx", tmp_path / "x.npy", "-o", weights
    )
    assert weights.stat().st_size == 64 * 64 * 4


def test_a_source_that_has_been_replaced_is_no_copy_of_the_float32_weights(tmp_path):
    last, best = tmp_path / "last.rondel", tmp_path / "best.rondel"
    x = np.ones((1, 128), "f4")
    layers.linear(128).initialize(x).to_model().save(last)
    model = rondel.load(last, precision="int8")
    last.rename(best)
    layers.linear(128).initialize(x, seed=1).to_model().save(last)
    with pytest.raises(rondel.Error, match="cannot be undone"):
        model.save(best)
