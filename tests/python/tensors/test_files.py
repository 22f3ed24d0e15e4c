import pickle

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from helpers import CELLS, LAYERS, assert_close, assert_same_bits

import rondel
import rondel.torch as rt

NUMPY = [name for name in rondel.dtypes if hasattr(np, name)]
SAFETENSORS = [name for name in rondel.dtypes if not name.startswith(("q", "complex32", "complex128"))]
SHAPES = [(), (5,), (0, 3), (2, 3, 4)]
copies = pytest.mark.parametrize("copy", [False, True])


@pytest.mark.parametrize("dtype", NUMPY)
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize(("order", "version"), [("C", (1, 0)), ("F", (2, 0)), ("F", (3, 0))])
def test_npy_files_go_both_ways(dtype, byte_order, order, version, tmp_path):
    for shape in SHAPES:
        values = np.random.default_rng(0).integers(0, 99, shape) * (1 + 2j if "complex" in dtype else 1)
        array = np.array(values, np.dtype(dtype).newbyteorder(byte_order), order=order)
        with (tmp_path / "theirs.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version)
        loaded = rondel.load_npy(tmp_path / "theirs.npy", copy=True)
        rondel.save_npy(tmp_path / "ours.npy", loaded)
        for found in (loaded.numpy(), np.load(tmp_path / "ours.npy")):
            assert (found.dtype, found.shape) == (dtype, shape)
            assert np.array_equal(found, array)


def raw(tensor):
    return tensor.dtype, tensor.shape, tensor.flatten().view(torch.uint8).tolist()


@copies
def test_safetensors_files_go_both_ways(copy, tmp_path):
    tensors, metadata = {}, {"format": "pt", 'naïve "key"\n': "\\ ✓"}
    for name in SAFETENSORS:
        dtype = getattr(torch, name)
        values = torch.randint(2 if name == "bool" else 256, (3, 5 * dtype.itemsize), dtype=torch.uint8)
        tensors[f"ü.{name}"] = values.view(dtype)
    tensors |= {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3)}
    safetensors.torch.save_file(tensors, tmp_path / "theirs", metadata)
    loaded = rondel.load_safetensors(tmp_path / "theirs", copy=copy)
    rondel.save_safetensors(tmp_path / "ours", loaded)
    with safetensors.safe_open(tmp_path / "ours", "pt") as file:
        assert file.metadata() == loaded.metadata == metadata
        assert sorted(file.keys()) == sorted(loaded) == sorted(tensors)
        for name, tensor in tensors.items():
            assert raw(torch.from_dlpack(loaded[name])) == raw(file.get_tensor(name)) == raw(tensor), name


def is_mapped(path):
    with open("/proc/self/maps") as maps:
        return str(path) in maps.read()


@copies
def test_loading_maps_unless_it_copies_and_never_writes_to_the_file(copy, tmp_path):
    path = tmp_path / "values.npy"
    np.save(path, np.ones(100_000))
    array = rondel.load_npy(path, copy=copy).numpy()
    array[0] = 2
    assert (is_mapped(path), np.load(path)[0]) == (not copy, 1)
    if copy:
        path.write_bytes(b"")
        assert array.sum() == 100_001


@pytest.mark.parametrize(
    ("save", "load"),
    [
        (rondel.save_npy, rondel.load_npy),
        (
            lambda path, x: rondel.save_safetensors(path, {"x": x}),
            lambda path: rondel.load_safetensors(path)["x"],
        ),
    ],
)
def test_saving_over_a_mapped_checkpoint_leaves_its_reader_the_old_bytes(save, load, tmp_path):
    """In PyTorch 2.13 the reader dies of SIGBUS."""
    path = tmp_path / "checkpoint"
    save(path, np.ones(1 << 20))
    old = load(path)
    save(path, old[:3])
    assert (old.numpy().sum(), len(load(path))) == (1 << 20, 3)


def test_a_loaded_tensor_pickles_and_moves_without_its_neighbours(tmp_path):
    rondel.save_safetensors(tmp_path / "file", {"large": np.ones(100_000), "small": [1.0]})
    file = rondel.load_safetensors(tmp_path / "file")
    held = file["large"].numpy()
    assert len(pickle.dumps(file["small"])) < 1000
    assert (file["small"].storage.share_memory_().view("float64")[0], held[-1]) == (1, 1)


def test_a_sealed_file_serves_tensors_without_copies(tmp_path):
    rondel.save_safetensors(tmp_path / "file", {"x": [1.0, 2.0]})
    storage = rondel.Storage.from_file(tmp_path / "file").seal_()
    tensor = rondel.load_safetensors(storage)["x"]
    assert np.shares_memory(tensor.numpy(), np.asarray(storage))
    assert (tensor.tolist(), tensor.numpy().flags.writeable) == ([1, 2], False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", LAYERS + CELLS)
def test_a_layer_loads_from_a_state_dict_by_prefix(kind, dtype, tmp_path):
    options = (
        {}
        if kind in CELLS
        else {"num_layers": 2, "bidirectional": True} | ({"proj_size": 4} if kind == "LSTM" else {})
    )
    stock = getattr(torch.nn, kind)(3, 6, **options).to(dtype)
    model = torch.nn.ModuleDict(
        {"encoder": stock, "encoder2": torch.nn.GRU(2, 2), "head": torch.nn.Linear(6, 1)}
    )
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model")
    unseen = {"nonlinearity": "tanh"} if kind.startswith("RNN") else {}
    layer, x = rt.load_layer(tmp_path / "model", "encoder", copy=False, **unseen), torch.randn(1, 2, 3)
    assert is_mapped(tmp_path / "model") == (dtype is torch.float32)
    expected = stock.float()(x[0] if kind in CELLS else x)
    assert_close(layer(x)[0].flatten(), (expected[0] if isinstance(expected, tuple) else expected).flatten())


def test_a_loaded_layer_takes_options_and_trains(tmp_path):
    saved = rt.RNN(3, 6, nonlinearity="relu", batch_first=True, layer_norm=True)
    rondel.save_safetensors(tmp_path / "model", saved.state_dict())
    layer, x = rt.load_layer(tmp_path / "model", nonlinearity="relu", batch_first=True), torch.randn(2, 4, 3)
    assert_same_bits(layer(x), saved(x))
    layer(x)[0].sum().backward()
    torch.optim.SGD(layer.parameters(), 1).step()
    assert not torch.equal(layer.gain_ih_l0, saved.gain_ih_l0)
    assert torch.equal(rt.load_layer(tmp_path / "model", nonlinearity="relu").gain_ih_l0, saved.gain_ih_l0)
    with pytest.raises(rondel.Error, match="do not show its nonlinearity"):
        rt.load_layer(tmp_path / "model")


def test_a_published_checkpoint_loads(corpus):
    path = corpus / "models/silero-vad/silero_vad_16k.safetensors"
    theirs, ours = safetensors.torch.load_file(path), rondel.load_safetensors(path)
    assert all(torch.equal(torch.from_dlpack(ours[name]), tensor) for name, tensor in theirs.items())
    assert repr(rt.load_layer(path, "lstm_cell")) == "LSTM(128, 128)"


@pytest.mark.parametrize("load", [rondel.load_npy, rondel.load_safetensors])
def test_files_of_other_kinds_are_named(load, tmp_path):
    torch.save({}, tmp_path / "torch")
    (tmp_path / "lfs").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    (tmp_path / "empty").touch()
    for name, cause in {
        "torch": "zip archive",
        "lfs": "Git LFS pointer",
        "empty": "is empty",
        "none": "No such file",
    }.items():
        with pytest.raises(rondel.Error, match=f"{name}: .*{cause}"):
            load(tmp_path / name)


def test_what_a_format_cannot_hold_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(rondel.Error, match="cannot hold bfloat16"):
        rondel.save_npy(tmp_path / "file", torch.ones(2, dtype=torch.bfloat16))
    with pytest.raises(rondel.Error, match='"x" is complex128'):
        rondel.save_safetensors(tmp_path / "file", {"x": [1j]})
    with pytest.raises(rondel.Error, match="is 3, expected a string"):
        rondel.save_safetensors(tmp_path / "file", {}, {"epoch": 3})
    assert not list(tmp_path.iterdir())
