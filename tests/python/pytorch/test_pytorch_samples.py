"""The recurrent samples and error cases of PyTorch's own module tests, on the drop-in classes."""

import pytest
import torch
from helpers import CELLS, LAYERS, assert_close, flat, ran_on_rondel, with_gradients
from torch.testing._internal.common_modules import ModuleErrorEnum, module_db

import rondel.torch as rt

INFOS = {info.module_cls.__name__: info for info in module_db if info.module_cls.__name__ in LAYERS + CELLS}
every_module = pytest.mark.parametrize("kind", LAYERS + CELLS)
every_mode = pytest.mark.parametrize("training", [False, True])


def call(function, arguments):
    return function(*arguments.args, **arguments.kwargs)


@every_module
@every_mode
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_samples(kind, training, dtype):
    info = INFOS[kind]
    samples = info.module_inputs_func(info, "cpu", dtype, True, training, with_packed_sequence=True)
    assert samples
    for sample in samples:
        stock = call(info.module_cls, sample.constructor_input).to(dtype).train(training)
        ours = call(getattr(rt, kind), sample.constructor_input).to(dtype).train(training)
        ours.load_state_dict(stock.state_dict())
        args, kwargs = sample.forward_input.args, sample.forward_input.kwargs
        leaves = [tensor for tensor in flat(args) if tensor.requires_grad]
        results = with_gradients(ours, *args, leaves=leaves, **kwargs)
        assert ran_on_rondel(results[0]) == (dtype is torch.float32)
        torch.testing.assert_close(
            results, with_gradients(stock, *args, leaves=leaves, **kwargs), atol=2e-5, rtol=2e-5
        )
        assert repr(ours) == repr(stock)
        if sample.reference_fn is not None and isinstance(args[0], torch.Tensor):
            assert_close(ours(*args, **kwargs), sample.reference_fn(ours, *args, **kwargs))


@every_module
@every_mode
def test_error_cases(kind, training):
    info = INFOS[kind]
    cases = info.module_error_inputs_func(info, "cpu", torch.float32, False, training)
    assert cases
    for case in cases:
        sample = case.module_error_input
        if case.error_on is ModuleErrorEnum.CONSTRUCTION_ERROR:
            with pytest.raises(case.error_type, match=case.error_regex):
                call(getattr(rt, kind), sample.constructor_input)
        else:
            module = call(getattr(rt, kind), sample.constructor_input)
            with pytest.raises(case.error_type, match=case.error_regex):
                call(module, sample.forward_input)
