"""Support for Storage and Tensor in pickle, copy and multiprocessing.

A block is the whole allocation beneath a view. A pickle may leave the program, so it holds only the values
that a view shows. A view of part of a block is restored as a view only if the whole block comes before it in
the same pickle. `deepcopy` and multiprocessing always keep the views of one block sharing memory.

Stored pickles name the functions that start with `_load`: keep their names and arguments.
"""

import copy
import copyreg
import os
import warnings
import weakref
from multiprocessing import reduction
from typing import Any

from rondel import _core, _handover
from rondel._core import Error, Storage, Tensor

View = Storage | Tensor
Reduced = tuple[Any, tuple[Any, ...]]


class _Block:
    """Stands for a block while it is being pickled, so that the pickler's memo writes it once."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        # This list is pickled empty. Unpickling the block appends it here, where later views find it.
        self.loaded: list[Storage] = []

    def __reduce__(self) -> Reduced:
        storage = self.storage
        contents = len(storage) if storage.device == "meta" else bytes(storage.cpu())
        return _load_block, (contents, storage.device, self.loaded)

    def prepare_to_send(self) -> None:
        """Makes the block shareable with another process, or raises Error if that is impossible."""
        if self.storage.device == "cpu":
            self.storage.share_memory_()
        elif self.storage.device != "meta":  # only an export tells whether a GPU's memory can be sent
            os.close(_core.export_storage(self.storage)[0])

    def __deepcopy__(self, memo: object) -> Storage:
        return self.storage.clone()


_blocks: "weakref.WeakValueDictionary[int, _Block]" = weakref.WeakValueDictionary()


def _load_block(contents: bytes | int, device: str, loaded: list[Storage] | None = None) -> Storage:
    block = (
        Storage(contents, device) if isinstance(contents, int) else Storage.from_buffer(contents).to(device)
    )
    if loaded is not None:
        loaded.append(block)
    return block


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


def _load_view(block: Storage, start: int, stop: int, *layout: Any) -> View:
    storage = _load_storage(block, start, stop)
    return _load_tensor(storage, *layout) if layout else storage


def _load_part(loaded: list[Storage], own_copy: View, *place: Any) -> View:
    """A partial view: of its block if that was unpickled earlier, and otherwise the view's own copy."""
    return _load_view(loaded[0], *place) if loaded else own_copy


def _locate(view: View) -> tuple[_Block, tuple[Any, ...]]:
    """The view's block, and the remaining arguments of `_load_view`, which place the view in it."""
    storage = view.storage if isinstance(view, Tensor) else view
    storage.data_ptr()  # called only to raise if this is a slice of a storage that has shrunk
    place: tuple[Any, ...] = storage._offset, storage._offset + len(storage)
    if isinstance(view, Tensor):
        place += view.dtype, view.shape, view.strides, view.offset, view.scale, view.zero_point
    return _blocks.setdefault(storage._identity, _Block(storage._base)), place


def _shows_all_of(view: View, block: Storage) -> bool:
    if isinstance(view, Storage):
        return len(view) == len(block)
    covered = 1
    for stride, size in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if size > 1 and stride != covered:
            return False
        covered *= max(size, 1)
    return view.nbytes == len(block)


def _pickle(view: View) -> Reduced:
    block, place = _locate(view)
    if _shows_all_of(view, block.storage):
        return _load_view, (block, *place)
    return _load_part, (block.loaded, view.clone(), *place)


def _deepcopy(view: View, memo: dict[int, Any]) -> View:
    block, place = _locate(view)
    copied: Any = copy.deepcopy(block, memo)
    return _load_view(copied, *place)


def _receive_block(duplicate: Any, details: bytes) -> Storage:
    try:
        descriptor = duplicate.detach()
    except (OSError, EOFError) as error:
        raise Error("storage: its sender exited before it was received; receive first, then join") from error
    try:
        return _core.import_storage(descriptor, details)
    finally:
        os.close(descriptor)


def _send_block(block: _Block) -> Reduced:
    if block.storage.device == "meta":
        return block.__reduce__()
    descriptor, details = _core.export_storage(block.storage)
    return _receive_block, (_handover.hand_over(descriptor), details)


def _send(view: View) -> Reduced:
    block, place = _locate(view)
    try:
        block.prepare_to_send()
    except Error as error:
        # A queue pickles in a thread of its own, where raising would only lose the message, so send a copy.
        # Sealing the copy turns a write that the sender would never see into an error in the receiver.
        warnings.warn(f"{error}. Sending a copy, which is read-only.", stacklevel=1)
        block, place = _locate(view.clone())
        if block.storage.device == "cpu":
            block.storage.seal_()
    return _load_view, (block, *place)


_kind: Any
for _kind in (Storage, Tensor):
    copyreg.pickle(_kind, _pickle)
    reduction.ForkingPickler.register(_kind, _send)
    _kind.__deepcopy__ = _deepcopy
Tensor.__copy__ = lambda self: self.view(self.dtype, self.scale, self.zero_point)  # type: ignore[attr-defined]
reduction.ForkingPickler.register(_Block, _send_block)
