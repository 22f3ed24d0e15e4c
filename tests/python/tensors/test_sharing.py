"""Storage between processes. Those that it spawns import this file, so it does without PyTorch."""

import contextlib
import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import rondel
from rondel import Storage

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
methods = pytest.mark.parametrize("method", ["fork", "spawn"])
strategies = pytest.mark.parametrize("strategy", ["descriptor", "name"])


def mark(whole, tail, tensor):
    tail.fill_(7)
    tensor.numpy()[0] = 5
    return tail.data_ptr() - whole.data_ptr(), whole


@methods
@strategies
def test_a_pool_shares_a_storage_and_its_views(method, strategy):
    storage = Storage([1, 2, 3, 4])
    if strategy == "name":
        storage.share_memory_("name")
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        distance, returned = pool.submit(mark, storage, storage[2:], storage.view("uint8")).result()
    assert (distance, storage.tolist(), returned.data_ptr()) == (2, [5, 2, 7, 7], storage.data_ptr())


@methods
def test_a_process_shares_its_arguments_and_leaks_no_descriptor(method, tmp_path):
    def run():
        storage = Storage.from_file(tmp_path / "file", True, 4)
        process = multiprocessing.get_context(method).Process(
            target=mark, args=(storage, storage[2:], storage.view("uint8"))
        )
        process.start()
        process.join()
        process.close()
        assert (tmp_path / "file").read_bytes() == b"\5\0\7\7"
        return len(os.listdir("/proc/self/fd"))

    assert run() == run()


@methods
def test_a_worker_that_exits_at_once_still_hands_over_its_result(method):
    with multiprocessing.get_context(method).Pool(1, maxtasksperchild=1) as pool:
        assert [len(storage) for storage in pool.map_async(Storage, range(4), 1).get(60)] == [0, 1, 2, 3]


def put_storage(queue):
    queue.put(Storage([4, 2]))


@methods
def test_so_does_one_that_puts_it_in_a_queue(method):
    context = multiprocessing.get_context(method)
    queue = context.Queue()
    child = context.Process(target=put_storage, args=(queue,))
    child.start()
    child.join(1.5)
    assert queue.get(timeout=60).tolist() == [4, 2]
    child.join()


def test_what_cannot_move_is_sent_as_a_copy_with_a_warning():
    ours, theirs = multiprocessing.Pipe()
    with pytest.warns(UserWarning, match="borrowed.*Sending a copy"):
        ours.send(rondel.from_dlpack(np.arange(3)))
    assert theirs.recv().tolist() == [0, 1, 2]


def test_reading_and_forking_are_safe_while_another_thread_shares():
    for _ in range(5):
        storage = Storage(32 << 20).fill_(1)
        with ThreadPoolExecutor(2) as threads:
            results = [threads.submit(storage.clone), threads.submit(storage.share_memory_)]
            child = multiprocessing.get_context("fork").Process(
                target=storage.__getitem__, args=(0,), daemon=True
            )
            child.start()
            child.join(30)
        assert (child.exitcode, [result.result()[-1] for result in results]) == (0, [1, 1])


def test_any_process_can_open_a_name():
    storage = Storage([1, 2]).share_memory_("name")
    source = f"import rondel; rondel.Storage.from_name({storage.shared_name!r}).fill_(3)"
    subprocess.run([sys.executable, "-c", source], check=True)
    assert storage.tolist() == [3, 3]
    assert Path("/dev/shm", storage.shared_name).exists()


def kilobytes(path, field):
    return int(re.search(rf"^{field}:\s*(\d+)", Path(path).read_text(), re.MULTILINE)[1])


def read_every_page(connection):
    connection.send(None)
    storage = connection.recv()
    connection.send(int(np.asarray(storage)[::4096].sum()))
    connection.recv()


@pytest.mark.parametrize("strategy", ["descriptor", "sealed", "name"])
def test_eight_processes_pay_once_and_leave_nothing_when_killed(strategy):
    size, context = 256 << 20, multiprocessing.get_context("spawn")
    if strategy == "name" and (room := os.statvfs("/dev/shm")).f_bavail * room.f_frsize < 2 * size:
        pytest.skip("/dev/shm is too small")
    pipes = [context.Pipe() for _ in range(8)]
    workers = [context.Process(target=read_every_page, args=(theirs,), daemon=True) for _, theirs in pipes]
    for worker, (_, theirs) in zip(workers, pipes, strict=True):
        worker.start()
        theirs.close()
    for ours, _ in pipes:
        ours.recv()

    def proportional_set_size():
        return 1024 * sum(kilobytes(f"/proc/{worker.pid}/smaps_rollup", "Pss") for worker in workers)

    before, shared_before = proportional_set_size(), kilobytes("/proc/meminfo", "Shmem")
    storage = Storage(size).fill_(1)
    name = (storage.seal_() if strategy == "sealed" else storage.share_memory_(strategy)).shared_name
    for ours, _ in pipes:
        ours.send(storage)
    del storage
    assert [ours.recv() for ours, _ in pipes] == [size // 4096] * 8
    assert 0.99 * size < proportional_set_size() - before < 1.1 * size

    for worker in workers:
        worker.kill()
        worker.join()
    if name:
        Storage(1).share_memory_("name")  # which sweeps
        assert not Path("/dev/shm", name).exists()
    assert 1024 * (kilobytes("/proc/meminfo", "Shmem") - shared_before) < size / 4


def test_a_full_dev_shm_is_an_error_at_the_call():
    private = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=1m none /dev/shm && "$@"',
        "-",
    ]
    with contextlib.suppress(FileNotFoundError):
        if subprocess.run([*private, "true"], capture_output=True).returncode == 0:
            source = (
                "import os, rondel\ns = rondel.Storage(2 << 20).fill_(1)\n"
                "try: s.share_memory_('name')\n"
                "except rondel.Error as error: print(error, s.is_shared(), s[-1], os.listdir('/dev/shm'))"
            )
            output = subprocess.run(
                [*private, sys.executable, "-c", source], capture_output=True, text=True
            ).stdout
            assert output == "cannot reserve 2097152 bytes in /dev/shm: No space left on device False 1 []\n"
            return
    pytest.skip("a private /dev/shm cannot be mounted here")


@strategies
def test_resizing_shared_storage_is_an_error(strategy):
    """PyTorch 2.13 crashes."""
    storage = Storage([1, 2]).share_memory_(strategy)
    with pytest.raises(rondel.Error, match="cannot resize it, as it is shared"):
        storage.resize_(100)
    assert (storage.resizable(), storage.tolist()) == (False, [1, 2])
