import os
from pathlib import Path

import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def corpus():
    if "RONDEL_CORPUS" not in os.environ:
        pytest.skip("RONDEL_CORPUS is not set")
    return Path(os.environ["RONDEL_CORPUS"])


@pytest.fixture
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
