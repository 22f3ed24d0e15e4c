"""A Tensor over a PyTorch tensor never reads memory that PyTorch has freed."""

import gc

import pytest
import torch

import rondel

COUNT = 10_000_000  # so large that freeing it unmaps it


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_viewed_tensor_cannot_grow(dtype):
    tensor = torch.ones(4, dtype=dtype)
    view = rondel.from_dlpack(tensor[1:])
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.untyped_storage().resize_(1000)
    tensor[1] = 2
    assert view.tolist() == [2, 1, 1]


@pytest.mark.parametrize(
    "move", [torch.Tensor.share_memory_, torch.Tensor.set_, lambda x: setattr(x, "data", torch.zeros(1))]
)
def test_a_view_keeps_the_memory_that_the_tensor_leaves(move):
    tensor = torch.ones(COUNT)
    views = [rondel.from_dlpack(tensor) for _ in range(2)]
    move(tensor)
    del tensor
    gc.collect()
    assert all(view.numpy().min() == view.numpy().max() == 1 for view in views)


def test_a_shared_tensor_stays_shared():
    tensor = torch.ones(4).share_memory_()
    view = rondel.from_dlpack(tensor)
    assert tensor.is_shared()
    tensor.share_memory_().fill_(3)
    assert view.tolist() == [3] * 4


def test_a_call_that_keeps_nothing_leaves_its_argument_resizable():
    tensor = torch.ones(4)
    rondel.cast(tensor, "float16")
    assert len(tensor.resize_(1000)) == 1000
