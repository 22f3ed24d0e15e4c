"""Passing a file descriptor in a multiprocessing message.

A pickle cannot hold a descriptor, so it holds an address and a secret key, with which the receiver fetches
the descriptor from a thread of the sender. A worker that returns a result and exits must wait for that fetch.
multiprocessing's own resource sharer cannot say whether one is outstanding, so Rondel serves its own.
"""

import contextlib
import os
import secrets
import socket
import struct
import threading
import weakref
from multiprocessing import context, parent_process, reduction, util
from typing import Any, NamedTuple

_SECONDS_TO_WAIT = 5
_KEY_BYTES = 16
# multiprocessing runs its exit handlers from the highest priority, and flushes its queues at -5.
_AFTER_QUEUES_ARE_FLUSHED = -10


class _Offer(NamedTuple):
    address: str
    key: bytes

    def detach(self) -> int:
        """Fetches the descriptor, which works once."""
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.connect(self.address)
            # Once the sender has gone, any user could listen at its address.
            _, user, _ = struct.unpack(
                "iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )
            if os.geteuid() != 0 and user not in (0, os.geteuid()):
                raise PermissionError("the address is another user's")
            connection.send(self.key)
            descriptors = socket.recv_fds(connection, 1, 1)[1]
        if not descriptors:
            raise EOFError("the sender no longer has it")
        os.set_inheritable(descriptors[0], False)
        return descriptors[0]


class _Server:
    """Holds this process's descriptors until their receivers fetch them."""

    def __init__(self) -> None:
        self._listener: socket.socket | None = None
        self._start_afresh()
        os.register_at_fork(after_in_child=self._forget_parent)
        self._wait_at_exit()
        util.register_after_fork(
            self, _Server._wait_at_exit
        )  # a new Process drops its parent's exit handlers

    def offer(self, descriptor: int) -> _Offer:
        key = secrets.token_bytes(_KEY_BYTES)
        with self._changed:
            if self._listener is None:
                listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
                listener.bind(self._address)
                listener.listen(socket.SOMAXCONN)
                threading.Thread(target=self._serve, args=(listener,), daemon=True).start()
                self._listener = listener
            self._offered[key] = descriptor
        return _Offer(self._address, key)

    def _start_afresh(self) -> None:
        self._address = f"\0rondel-{secrets.token_hex(16)}"  # abstract, so a killed process leaves no file
        self._offered: dict[bytes, int] = {}
        self._changed = threading.Condition()

    def _forget_parent(self) -> None:
        if self._listener is not None:
            self._listener.close()
        self._listener = None
        for descriptor in self._offered.values():
            os.close(descriptor)
        self._start_afresh()

    def _serve(self, listener: socket.socket) -> None:
        while True:
            # A receiver that dies or stalls must not stop the others being served.
            with contextlib.suppress(OSError), listener.accept()[0] as connection:
                connection.settimeout(_SECONDS_TO_WAIT)
                self._send(connection, connection.recv(_KEY_BYTES))

    def _send(self, connection: socket.socket, key: bytes) -> None:
        with self._changed:
            if (descriptor := self._offered.pop(key, None)) is None:
                return
            try:
                socket.send_fds(connection, [b"."], [descriptor])
            finally:
                os.close(descriptor)
                self._changed.notify_all()

    def _wait_at_exit(self) -> None:
        util.Finalize(None, self._wait_for_receivers, exitpriority=_AFTER_QUEUES_ARE_FLUSHED)

    def _wait_for_receivers(self) -> None:
        if parent_process() is not None:
            with self._changed:
                self._changed.wait_for(lambda: not self._offered, _SECONDS_TO_WAIT)


_server = _Server()


def hand_over(descriptor: int) -> Any:
    """Takes ownership of the descriptor. In the receiver, `detach()` on the result gives it."""
    starting = context.get_spawning_popen()
    if starting is None:
        return _server.offer(descriptor)
    # A process that is being spawned inherits it, so it has to stay open until then.
    weakref.finalize(starting, os.close, descriptor)
    return reduction.DupFd(descriptor)
