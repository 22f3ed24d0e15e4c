"""Storages and tensors through pickle, deepcopy and multiprocessing. Views of one block stay so.

Stored pickles name `_load_block`, `_load_storage` and `_load_tensor`: keep their names and arguments.
"""

import copyreg
import os
import warnings
import weakref
from multiprocessing import reduction
from typing import Any

from rondel import _core, _handover
from rondel._core import Error, Storage, Tensor


class _Block:
    """Stands for a block while it is being pickled, so that the pickler's memo writes it once."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def __reduce__(self) -> tuple[Any, ...]:
        storage = self.storage
        return _load_block, (
            len(storage) if storage.device == "meta" else bytes(storage.cpu()),
            storage.device,
        )

    def __deepcopy__(self, memo: object) -> Storage:
        return self.storage.clone()


_blocks: "weakref.WeakValueDictionary[int, _Block]" = weakref.WeakValueDictionary()


def _load_block(contents: bytes | int, device: str) -> Storage:
    return (
        Storage(contents, device) if isinstance(contents, int) else Storage.from_buffer(contents).to(device)
    )


def _load_storage(block: Storage, start: int, stop: int) -> Storage:
    return block if (start, stop) == (0, len(block)) else block[start:stop]


def _load_tensor(
    storage: Storage,
    dtype: str,
    shape: list[int],
    strides: list[int],
    offset: int,
    scale: float | None,
    zero_point: int,
) -> Tensor:
    return storage.view(dtype, shape, strides, offset).view(dtype, scale, zero_point)


def _reduce_storage(storage: Storage) -> tuple[Any, ...]:
    storage.data_ptr()  # which raises for a slice whose base has shrunk
    block = _blocks.setdefault(storage._identity, _Block(storage._base))
    return _load_storage, (block, storage._offset, storage._offset + len(storage))


def _reduce_tensor(tensor: Tensor) -> tuple[Any, ...]:
    return _load_tensor, (
        tensor.storage,
        tensor.dtype,
        tensor.shape,
        tensor.strides,
        tensor.offset,
        tensor.scale,
        tensor.zero_point,
    )


def _receive_block(duplicate: Any, details: bytes) -> Storage:
    try:
        descriptor = duplicate.detach()
    except (OSError, EOFError) as error:
        raise Error("storage: its sender exited before it was received; receive first, then join") from error
    try:
        return _core.import_storage(descriptor, details)
    finally:
        os.close(descriptor)


def _send_block(block: _Block) -> tuple[Any, ...]:
    if block.storage.device == "meta":
        return block.__reduce__()
    try:
        descriptor, details = _core.export_storage(block.storage)
    except Error as error:
        # A queue pickles in a thread of its own, where raising would only lose the message.
        warnings.warn(f"{error}. Sending a copy, whose writes the sender will not see.", stacklevel=1)
        descriptor, details = _core.export_storage(block.storage.clone())
    return _receive_block, (_handover.hand_over(descriptor), details)


copyreg.pickle(Storage, _reduce_storage)
copyreg.pickle(Tensor, _reduce_tensor)
reduction.ForkingPickler.register(_Block, _send_block)
