"""An interpreter for TorchScript, so that a scripted or traced module is exported as any other.

PyTorch's own interpreter works in C++, where sizes cannot be symbolic and a module's attributes cannot be
watched. This one computes numbers and lists in Python, and leaves the ops on tensors to torch.ops.
"""

import functools
import inspect
import math
import operator
import re
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes

from rondel._core import Error
from rondel.torch._exporter.examples import as_tensor
from rondel.torch._exporter.patches import Patches

# A test of a size that this file makes is the user's own, so the exported model must keep it.
RUNS_USERS_CODE = True

_NUMBERS = (int, torch.SymInt, float, torch.SymFloat)

# TorchScript holds a dtype as a number.
_DTYPES = {
    torch.ops.prim.dtype(torch.empty(0, dtype=each)): each
    for each in (
        *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
        *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128),
    )
}


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) else value


def _extend(items: list[Any], more: Sequence[Any]) -> list[Any]:
    items.extend(more)
    return items


def _raise(message: str, *_: Any) -> None:
    raise RuntimeError(message)


def _tensor(values: Any, dtype: int | None, *_: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values.to(_DTYPES.get(dtype, values.dtype))
    return torch.tensor(values, dtype=_DTYPES.get(dtype))


# By name, the ops that always run in Python. A traced module holds its sizes as tensors, which here stay
# numbers.
_IN_PYTHON: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        ["unchecked_cast", "unchecked_unwrap_optional", "_unwrap_optional", "NumToTensor"], lambda x: x
    ),
    **dict.fromkeys(["Uninitialized", "Print", "warn"], lambda *_: None),
    **dict.fromkeys(["ScalarImplicit", "IntImplicit", "FloatImplicit", "item"], _number),
    **dict.fromkeys(["__getitem__", "TupleIndex"], operator.getitem),
    **dict.fromkeys(["tensor", "as_tensor"], _tensor),
    **{name: operator.attrgetter(name) for name in ("device", "is_cuda", "is_nested", "data")},
    # As if in training, PyTorch's attention layers take the path that is made of ordinary ops.
    **dict.fromkeys(["is_grad_enabled", "requires_grad"], lambda *_: True),
    "Int": lambda x: torch.sym_int(_number(x)),
    "Float": lambda x: torch.sym_float(_number(x)),
    "Bool": lambda x: bool(x),
    "ListConstruct": lambda *items: list(items),
    "TupleConstruct": lambda *items: items,
    "DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "CreateObject": types.SimpleNamespace,
    "RaiseException": _raise,
    "dtype": lambda x: next(number for number, dtype in _DTYPES.items() if dtype == x.dtype),
    "size": lambda x, axis=None: list(x.shape) if axis is None else x.shape[axis],
    "shape": lambda x: list(x.shape),
    "dim": lambda x: x.dim(),
    "numel": lambda x: x.numel(),
    "len": lambda x: x.shape[0] if isinstance(x, Tensor) else len(x),
    "list": list,
    "append": lambda items, item: _extend(items, [item]),
    "extend": _extend,
    "insert": list.insert,
    "pop": lambda items, *where: items.pop(*where),
    "_set_item": operator.setitem,
    "__contains__": lambda items, item: item in items,
    "__is__": operator.is_,
    "__isnot__": operator.is_not,
    "format": lambda text, *values: text.format(*values),
    "__range_length": lambda start, end, step: torch.sym_max(-((start - end) // step), 0),
    "__derive_index": lambda index, start, step: start + index * step,
}

# The ops that run in Python if none of their arguments is a tensor.
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ("mul", "neg", "pow", "lt", "le", "gt", "ge", "__and__", "__or__")
    },
    **dict.fromkeys(["floordiv", "floor_divide"], operator.floordiv),
    **dict.fromkeys(["detach", "clone"], lambda x, *_: x),
    "add": lambda a, b, alpha=1: a + (b if alpha == 1 else b * alpha),
    "add_": lambda a, b, alpha=1: _extend(a, b) if isinstance(a, list) else a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "div": lambda a, b, mode=None: (
        a / b if mode is None else a // b if mode == "floor" else math.trunc(a / b)
    ),
    "remainder": operator.mod,
    "eq": lambda a, b: a == b,
    "ne": lambda a, b: a != b,
    "__not__": lambda a: not a,
    "min": lambda *x: functools.reduce(torch.sym_min, x if len(x) > 1 else x[0]),
    "max": lambda *x: functools.reduce(torch.sym_max, x if len(x) > 1 else x[0]),
    "ceil": math.ceil,
    "floor": math.floor,
    "sqrt": torch.sym_sqrt,
    "slice": lambda items, start, end, step: items[start:end:step],
}


def _constant(node: Any) -> Any:
    value = node.output().toIValue()
    # The tracer of torch.jit.trace wraps each Python number in such a tensor.
    if isinstance(value, Tensor) and value.dim() == 0 and value.dtype == torch.int64:
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            return value.item()
    return torch.device("cpu") if isinstance(value, torch.device) else value


def _call_op(node: Any, values: Sequence[Any]) -> Any:
    if node.schema() == "(no schema)":
        raise Error(f"TorchScript's {node.kind()} is not supported")
    schema = torch._C.parse_schema(node.schema())
    namespace, name = schema.name.split("::")
    packet = getattr(getattr(torch.ops, namespace), name)
    op, args, kwargs = getattr(packet, schema.overload_name or "default"), [], {}
    for parameter, given in zip(schema.arguments, values, strict=True):
        value = given
        if isinstance(value, int) and "ScalarType" in repr(parameter.real_type):
            value = _DTYPES[value]
        elif isinstance(parameter.type, torch.TensorType) and isinstance(value, _NUMBERS):
            value = as_tensor(value)
        elif isinstance(value, Tensor) and isinstance(parameter.type, torch.IntType):
            value = value.item()
        elif isinstance(value, Tensor) and isinstance(parameter.type, torch.NumberType):
            op = packet  # which picks the overload that takes a tensor
        if parameter.kwarg_only:
            kwargs[parameter.name] = value
        else:
            args.append(value)
    return op(*args, **kwargs)


class _Interpreter:
    """One run of a graph whose calls have all been inlined."""

    def __init__(self) -> None:
        self.values: dict[int, Any] = {}

    def run(self, block: Any, arguments: Sequence[Any]) -> list[Any]:
        self._store(block.inputs(), arguments)
        for node in block.nodes():
            inputs = [self.values[each.unique()] for each in node.inputs()]
            names = re.findall(r"(\w+)\(", node.getModuleHierarchy())
            layers = ".".join(name for name in names if name not in ("SELF", "UNKNOWN_INSTANCE"))
            with torch.fx.traceback.annotate({"script_layer": layers}):
                self._store(node.outputs(), self._results(node, inputs))
        return [self.values[each.unique()] for each in block.outputs()]

    def _store(self, targets: Any, values: Sequence[Any]) -> None:
        self.values.update(zip((each.unique() for each in targets), values, strict=False))

    def _results(self, node: Any, inputs: list[Any]) -> Sequence[Any]:
        name = node.kind().partition("::")[2]
        match node.kind():
            case "prim::Constant":
                return [_constant(node)]
            case "prim::GetAttr":
                return [getattr(inputs[0], node.s("name"))]
            case "prim::SetAttr":
                setattr(inputs[0], node.s("name"), inputs[1])
                return []
            case "prim::TupleUnpack" | "prim::ListUnpack":
                return list(inputs[0])
            case "prim::ConstantChunk":
                return list(inputs[0].chunk(node.i("chunks"), node.i("dim")))
            case "prim::If":
                return self.run(list(node.blocks())[0 if inputs[0] else 1], [])
            case "prim::Loop":
                trips, goes_on, *carried = inputs
                for index in range(trips):
                    if not goes_on:
                        break
                    goes_on, *carried = self.run(next(node.blocks()), [index, *carried])
                return carried
        if name in _IN_PYTHON:
            return [_IN_PYTHON[name](*inputs)]
        # A number that is the module's state is a tensor here, and Python's operators serve for that too.
        if name in _ON_NUMBERS and not any(
            isinstance(value, Tensor) and isinstance(declared.type(), torch.TensorType)
            for value, declared in zip(inputs, node.inputs(), strict=True)
        ):
            return [_ON_NUMBERS[name](*inputs)]
        result = _call_op(node, inputs)
        return result if node.outputsSize() > 1 else [result]


def _interpret(compiled: Any, receiver: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    """Calls a TorchScript function, or with a `receiver` a method."""
    bound = _signature(compiled, len(receiver)).bind(*args, **kwargs)
    bound.apply_defaults()
    return _Interpreter().run(compiled.inlined_graph, [*receiver, *bound.args])[0]


def _signature(compiled: Any, skipped: int) -> inspect.Signature:
    return inspect.Signature(
        [
            inspect.Parameter(
                re.sub(r"\W", "_", each.name),
                inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=each.default_value if each.has_default_value() else inspect.Parameter.empty,
            )
            for each in compiled.schema.arguments[skipped:]
        ]
    )


class Interpreted(nn.Module):
    """A plain module with a TorchScript module's methods, and with `copy(value)` for each of its values."""

    def __init__(self, script: Any, copy: Callable[[Any], Any]) -> None:
        super().__init__()
        held = torch._C._jit_debug_module_iterators(script._c)  # type: ignore[attr-defined]
        for name, _ in held["named_children"]:
            self._modules[name] = Interpreted(getattr(script, name), copy)
        for name, value in held["named_parameters"]:
            self._parameters[name] = nn.Parameter(copy(value).requires_grad_(False), requires_grad=False)
        self._buffers.update({name: copy(value) for name, value in held["named_buffers"]})
        for name, value in held["named_attributes"]:
            if not hasattr(self, name):
                vars(self)[name] = copy(value)
        for name in script._c._method_names():
            method = script._c._get_method(name)
            vars(self)[name] = functools.partial(_interpret, method, [self])
            vars(self)[name].__signature__ = _signature(method, 1)


def patch_script_functions(patches: Patches) -> None:
    """Interprets the functions that a plain module calls, if they are decorated with torch.jit.script."""
    patches.attribute(
        torch.jit.ScriptFunction, "__call__", lambda self, *a, **k: _interpret(self, [], *a, **k)
    )
