import copy
import gc
import pickle

import numpy as np
import pytest
import torch

import rondel
from rondel import Storage


def test_indexes_slices_and_prints():
    storage = Storage([0, 1, 2, 3, 4])
    storage[-1], storage[1:3] = 9, 7
    assert (len(storage), storage.nbytes(), list(storage), storage[-2]) == (5, 5, [0, 7, 7, 3, 9], 3)
    assert storage[3:99].fill_(1).tolist() == [1, 1]
    assert storage.clone().copy_(storage[:]).resize_(4).tolist() == [0, 7, 7, 1]
    assert repr(Storage(1 << 20).fill_(2)) == "Storage(1048576 bytes on cpu: " + "2 " * 16 + "...)"
    assert storage.cpu() is storage
    with pytest.raises(IndexError, match="index 5 is outside its 5 bytes") as caught:
        storage[5]
    assert isinstance(caught.value, rondel.Error)


@pytest.mark.parametrize("dtype", ["int16", "float32", "float64", "complex64", "complex128"])
def test_byte_order_is_as_in_numpy_and_pytorch(dtype):
    values = (np.arange(6) * (1 + 2j if "complex" in dtype else 1)).astype(dtype)
    swapped = values.byteswap().tobytes()
    assert bytes(Storage.from_buffer(values).byteswap(dtype)) == swapped
    ours = Storage.from_buffer(swapped, "big", count=2, offset=values.itemsize, dtype=dtype)
    assert ours.view(dtype).tolist() == values[1:3].tolist()
    theirs = torch.from_numpy(values.copy()).untyped_storage()
    theirs.byteswap(getattr(torch, dtype))
    assert bytes(theirs.tolist()) == swapped


def test_from_file_maps_all_of_it_or_creates_it(tmp_path):
    path = tmp_path / "bytes"
    shared = Storage.from_file(path, shared=True, nbytes=4)
    memoryview(shared)[:2] = b"hi"
    assert (path.read_bytes(), shared.filename, shared.is_shared()) == (b"hi\0\0", str(path), True)
    private = Storage.from_file(str(path))
    private.fill_(1)
    assert (len(private), private.filename, path.read_bytes()) == (4, None, b"hi\0\0")
    assert len(Storage.from_file(path, nbytes=0)) == 0


@pytest.mark.parametrize(
    "export",
    [
        memoryview,
        np.asarray,
        lambda s: s.view("int32").numpy(),
        lambda s: torch.from_dlpack(s[4:].view("int32")),
        lambda s: s.view("uint8").__dlpack__(),
    ],
)
def test_an_export_holds_the_bytes_in_place_until_it_is_dropped(export):
    storage = Storage(8)
    exported = export(storage)
    for move in (lambda: storage.resize_(16), storage.share_memory_, storage.seal_):
        with pytest.raises(rondel.Error, match="while an export"):
            move()
    del exported
    assert len(storage.resize_(16).share_memory_()) == 16


@pytest.mark.parametrize("name", [name for name in rondel.dtypes if not name.startswith("q")])
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_dlpack_shares_every_dtype_with_pytorch(name):
    dtype = getattr(torch, name)
    theirs = torch.zeros(3, 4 * dtype.itemsize, dtype=torch.uint8).view(dtype)[1:].t()
    ours = rondel.from_dlpack(theirs)
    back = torch.from_dlpack(ours)
    assert (ours.dtype, ours.shape, ours.strides) == (name, (4, 2), (1, 4))
    assert (back.dtype, back.data_ptr(), back.stride()) == (dtype, theirs.data_ptr(), theirs.stride())


def test_dlpack_keeps_a_numpy_view_alive_and_read_only():
    array = np.arange(12.0).reshape(3, 4)[::-1, ::2]
    array.flags.writeable = False
    tensor = rondel.from_dlpack(array)
    assert np.shares_memory(tensor.numpy(), array)
    assert np.shares_memory(np.from_dlpack(tensor[::-1]), array)
    del array
    gc.collect()
    assert tensor.tolist() == [[8, 10], [4, 6], [0, 2]]
    assert not tensor.numpy().flags.writeable
    assert memoryview(tensor.storage).readonly
    assert np.array(tensor, np.float32).flags.writeable


def test_typed_views_read_and_write_elements_in_any_dtype():
    view = Storage(7).fill_(0).view("bfloat16")
    view[1], view[2:] = 1.5, -2
    assert (len(view), view[1], view[::-1].tolist(), list(view)) == (3, 1.5, [-2, 1.5, 0], [0, 1.5, -2])
    levels = rondel.Tensor.zeros((2, 1), "quint4x2").view("quint4x2", 0.5, 8).fill_(1)
    assert (levels.storage.tolist(), levels[1].tolist()) == ([0xAA, 0xAA], [1, 1])
    assert rondel.Tensor.empty([1], "uint64").fill_(2**64 - 1)[0] == 2**64 - 1
    assert rondel.Tensor.empty(1, "complex64").fill_(np.complex64(1 + 2j))[0] == 1 + 2j
    assert rondel.Tensor.empty(1).copy_(torch.tensor([2j]).conj().imag)[0] == -2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_keep_aliases_aliased(duplicate):
    storage = Storage([1, 2, 3, 4]).share_memory_()
    tensor = storage.view("qint8", [2], [2]).view("qint8", 0.5, 1)
    whole, tail, view, other, meta = duplicate(
        [storage, storage[2:], tensor, storage.clone(), Storage(9, "meta")]
    )
    tail.fill_(9)
    assert (whole.tolist(), view.tolist(), other.tolist()) == ([1, 2, 9, 9], [0, 4], [1, 2, 3, 4])
    assert (storage.tolist(), whole.is_shared(), whole.resizable()) == ([1, 2, 3, 4], False, True)
    assert (len(meta), meta.device) == (9, "meta")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Storage(-1), "nbytes is -1"),
        (lambda: Storage([256]), "a byte is 256"),
        (lambda: Storage(1, "tpu"), 'device is "tpu"'),
        (lambda: Storage(4)[::2], "step 2"),
        (lambda: Storage(4)[1:].resize_(9), "cannot resize a slice"),
        (lambda: Storage(4).copy_(Storage(5)), "has 5 bytes, expected 4"),
        (lambda: Storage(6).byteswap("complex64"), "6 bytes are not a whole number of complex64"),
        (lambda: Storage(4, "meta").tolist(), "on meta, which has no data"),
        (lambda: Storage(4, "meta").view("uint8").numpy(), "on meta, which has no data"),
        (lambda: memoryview(Storage(4, "meta")), "on meta, which has no data"),
        (lambda: Storage(4).share_memory_("mail"), 'strategy is "mail"'),
        (lambda: Storage(4).view("bfloat16").numpy(), "NumPy has no bfloat16"),
        (lambda: Storage.from_buffer(b"abcd", dtype="float32"), "byte_order is missing"),
        (lambda: Storage.from_buffer(b"abcd", count=5), "count is 5, the buffer has 4"),
        (lambda: Storage.from_file("no such \udcff"), r"cannot open no such \\xff: No such file"),
        (lambda: rondel.from_dlpack(np.ones(2)).storage.resize_(1), "it is borrowed"),
        (lambda: torch.from_dlpack(rondel.Tensor.zeros(3)[::-1]), "negative stride"),
        (lambda: rondel.from_dlpack(torch.tensor([1j]).conj().imag), "lazily negated"),
        (lambda: rondel.Tensor.zeros(1, "int8").fill_(300), "int8 cannot hold 300"),
        (lambda: Storage(b"12345678").view("float32", offset=5), "offset is 5, expected 0 to 2"),
        (lambda: Storage(1).share_memory_().share_memory_("name"), "already shared without a name"),
        (lambda: rondel.from_dlpack([1]), "a list has no __dlpack__"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(rondel.Error, match=message):
        call()


def test_dlpack_before_version_1_is_read_but_gets_nothing_read_only():
    class OldProducer:
        def __init__(self, values):
            self.values = values

        def __dlpack__(self, stream=None):
            return self.values.__dlpack__(stream=stream)

        def __dlpack_device__(self):
            return self.values.__dlpack_device__()

    tensor = rondel.from_dlpack(OldProducer(np.arange(3.0))).clone()
    assert rondel.from_dlpack(OldProducer(tensor)).numpy().tolist() == [0, 1, 2]
    tensor.storage.seal_()
    for version in (None, (0, 8)):
        with pytest.raises(BufferError, match="read-only"):
            tensor.__dlpack__(max_version=version)
    assert not np.from_dlpack(tensor).flags.writeable
    assert torch.from_dlpack(tensor.__dlpack__(copy=True)).tolist() == [0, 1, 2]
