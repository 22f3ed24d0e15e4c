"""ONNX's own tests of single nodes, and of functions spelt out in the ops that Rondel has."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node

import rondel

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    ALL_CASES = node.collect_testcases()

KINDS = onnx.TensorProto
SUPPORTED = {*range(KINDS.FLOAT, KINDS.COMPLEX64), KINDS.BFLOAT16} - {KINDS.STRING}


def nodes_in(graph):
    for each in graph.node:
        yield each
        for attribute in each.attribute:
            yield from nodes_in(attribute.g)


# Ops that become others when a file is read. The random ones are left out, as ONNX fixes no generator.
REWRITTEN = {
    "Constant",
    "Upsample",
    "Scatter",
    "NonZero",
    "Compress",
    "SequenceAt",
    "SequenceConstruct",
    "SequenceEmpty",
    "SequenceInsert",
    "SequenceLength",
    "ConcatFromSequence",
}
CASES = [
    case
    for case in ALL_CASES
    if {each.op_type for each in nodes_in(case.model.graph)} <= {*rondel.model_ops(), *REWRITTEN}
]


def reason_to_skip(case):
    ports = [*case.model.graph.input, *case.model.graph.output]
    if not all(port.type.HasField("tensor_type") for port in ports):
        return "it has a sequence or an optional"
    casts = [a.i for each in nodes_in(case.model.graph) for a in each.attribute if a.name == "to"]
    if not {*casts, *(port.type.tensor_type.elem_type for port in ports)} <= SUPPORTED:
        return "it has strings, or numbers of 8 bits or fewer that are not plain integers"
    if case.name.startswith("test_training_dropout") and "zero_ratio" not in case.name:
        return "it is dropout in training mode"
    if "small_log_probability" in case.name and "expanded" in case.name:
        return "LogSoftmax spelt out in other ops cannot be as exact as this asks; the op itself is"
    if case.name == "test_attention_4d_causal_fp16_expanded":
        return "it is in float16, and asks for less than a unit in the last place"
    if case.name in ("test_dft_inverse", "test_dft_inverse_opset19"):
        return "it expects NumPy's rounding error of 2e-7, where Rondel gives the exact 0"
    if case.name == "test_scan_sum":
        return "it is Scan of opset 8"
    return None


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case):
    if reason := reason_to_skip(case):
        pytest.skip(reason)
    backend = rondel.onnx_backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        for ours, theirs in zip(backend.run([*map(as_array, inputs)]), map(as_array, outputs), strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            if ours.dtype.name == "bfloat16":  # with the tolerance of ONNX's own runner
                np.testing.assert_allclose(
                    ours.astype("f4"), theirs.astype("f4"), max(case.rtol, 2**-6), case.atol
                )
            elif ours.dtype.kind == "f":
                np.testing.assert_allclose(ours, theirs, case.rtol, case.atol)
            else:
                np.testing.assert_array_equal(ours, theirs)


def test_every_op_and_every_recurrent_case_is_among_them():
    run = [case.model.graph.node[0].op_type for case in CASES if not reason_to_skip(case)]
    assert {op for op in rondel.model_ops() if not op.startswith("rondel.")} <= set(run)
    assert sum(op in ("RNN", "GRU", "LSTM") for op in run) >= 12


def test_the_rest_of_the_backend_interface():
    backend, x = rondel.onnx_backend, np.float32([-1, 2])
    assert backend.run_node(onnx.helper.make_node("Relu", ["x"], ["y"]), [x])["y"].tolist() == [0, 2]
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA:0")
    assert backend.is_compatible(CASES[0].model)
    assert not backend.is_compatible(next(case for case in ALL_CASES if case.name == "test_det_2d").model)
    with pytest.raises(rondel.Error, match="CPU only"):
        backend.prepare(CASES[0].model, "CUDA")
