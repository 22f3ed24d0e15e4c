"""The one table of converters from ATen ops to the ops of a Rondel graph, for `export` and `scan`.

A converter takes a Step and the ATen op's arguments, with terms in place of tensors. Each kind of op has a
file, which fills its part of the table when it is imported.
"""

from rondel.torch._aten import complex_numbers, elementwise, fourier, indexing, layers, reductions, shapes  # noqa: F401
from rondel.torch._aten.table import CONVERTERS, Complex, Step, converter_for, converts, dtype_name, op_name

__all__ = ["CONVERTERS", "Complex", "Step", "converter_for", "converts", "dtype_name", "op_name"]
