"""Swaps a module by giving the instance methods of its own. Its class stays, for tools that match on it."""

import functools
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any

import torch
from torch import nn

from rondel.torch import _frozen
from rondel.torch._cells import GRUCell, LSTMCell, RNNCell
from rondel.torch._drop_in import SWAPPED, DropIn, is_swapped
from rondel.torch._interception import OP_NAMES, Interception
from rondel.torch._layers import GRU, LSTM, RNN
from rondel.torch._versions import IS_RECENT

DROP_INS: dict[Any, Any] = {ours._rondel_stock: ours for ours in (LSTM, GRU, RNN, LSTMCell, GRUCell, RNNCell)}

# What the stock forward calls, and the drop-in's does not.
_STEPS = "permute_hidden check_input check_hidden_size check_forward_args".split()
_EARLIER_FORWARD = "_rondel_forward"  # the `forward` that the instance had of its own before the swap


class Everywhere:
    """How many `accelerated` blocks are open."""

    depth = 0


def stock_class(module: nn.Module) -> Any:
    return next((stock for stock in DROP_INS if isinstance(module, stock)), None)


def is_accelerated(module: nn.Module) -> bool:
    return is_swapped(module) or isinstance(module, DropIn) or Everywhere.depth > 0


def _standing_for(original: Any, function: Any) -> Any:
    """`function`, with the name, source and globals of `original`, which torch.jit.script then compiles."""
    moved = FunctionType(
        function.__code__, getattr(original, "__globals__", {}), None, None, function.__closure__
    )
    return functools.wraps(original)(moved)


def _is_on(module: nn.Module, args: Any, kwargs: Any) -> bool:
    """An older Dynamo, which cannot follow Rondel's code, gets the stock code if that takes the arguments."""
    if not IS_RECENT and torch.compiler.is_dynamo_compiling():
        return len(args) > 2 or any(name not in ("input", "hx") for name in kwargs)
    return is_accelerated(module)


def _has_stock_steps(module: nn.Module, stock: Any) -> bool:
    kind = type(module)
    return kind is stock or all(getattr(kind, name, None) is getattr(stock, name, None) for name in _STEPS)


def _forward_like(stock: Any) -> Callable[..., Any]:
    """A `forward` for a stock class that runs on the kernels while the module is accelerated."""
    ours, original = DROP_INS[stock], stock.forward
    swapped, everywhere, is_recent = SWAPPED, Everywhere, IS_RECENT
    is_on, has_stock_steps, interception = _is_on, _has_stock_steps, Interception

    # Here and below, all that `forward` uses is in its closure, as its globals will be another module's.
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if (
            type(self) is stock and is_recent and (swapped in self.__dict__ or everywhere.depth)
        ):  # the usual case
            return ours.forward(self, *args, **kwargs)
        if not is_on(self, args, kwargs):
            return original(self, *args, **kwargs)
        if has_stock_steps(self, stock):
            return ours.forward(self, *args, **kwargs)
        with interception(self):
            return original(self, *args, **kwargs)

    made = _standing_for(original, forward)
    made.__signature__ = inspect.signature(ours.forward)
    return made  # type: ignore[no-any-return]


FORWARDS = {stock: _forward_like(stock) for stock in DROP_INS}


def _run_intercepted(module: Any, of_instance: bool, args: Any, kwargs: Any) -> Any:
    forward = vars(module).get(_EARLIER_FORWARD) if of_instance else None
    if forward is None:
        forward, args = type(module).forward, (module, *args)
    if not is_swapped(module):
        return forward(*args, **kwargs)
    with Interception(module):
        return forward(*args, **kwargs)


def _intercepting(module: nn.Module, of_instance: bool) -> Callable[..., Any]:
    run = _run_intercepted

    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return run(self, of_instance, args, kwargs)

    return _standing_for(type(module).forward, forward)  # type: ignore[no-any-return]


def _is_ours(method: Any) -> bool:
    return getattr(method, "__func__", None) is not None and method.__func__.__code__ in _FORWARD_CODES


_FORWARD_CODES = (FORWARDS[nn.LSTM].__code__, _intercepting(nn.Identity(), False).__code__)


def _train(self: nn.Module, mode: bool = True) -> Any:
    if mode:
        _frozen.thaw(self)
    return type(self).train(self, mode)


def _replicate_for_data_parallel(self: nn.Module) -> nn.Module:
    replica: nn.Module = type(self)._replicate_for_data_parallel(self)
    _remove_overrides(vars(replica))
    swap(replica)
    return replica


def _reduce_ex(self: nn.Module, protocol: int) -> Any:
    """A copy or a pickle holds the state of the module as it was before the swap, and is swapped again."""
    reduced: Any = type(self).__reduce_ex__(self, protocol)
    make, arguments, state, *rest = reduced
    if isinstance(state, dict):
        state = {name: value for name, value in state.items() if name != _frozen.PACKED}
        _remove_overrides(state)
    return (unpickle_swapped, (make, *arguments), state, *rest)


def unpickle_swapped(make: Callable[..., nn.Module], *arguments: Any) -> nn.Module:
    """A new module, which swaps itself once it has its state. Pickles name this function."""
    module = make(*arguments)

    def set_state(state: Any) -> None:
        del vars(module)["__setstate__"]
        module.__setstate__(state)
        swap(module)

    vars(module)["__setstate__"] = set_state
    return module


_METHODS: dict[str, Callable[..., Any]] = {
    "train": _train,
    "__reduce_ex__": _reduce_ex,
    "_replicate_for_data_parallel": _replicate_for_data_parallel,
}


def _remove_overrides(namespace: dict[str, Any]) -> None:
    """Leaves any method that the user has put over Rondel's since the swap."""
    namespace.pop(SWAPPED, None)
    for name, function in _METHODS.items():
        if getattr(namespace.get(name), "__func__", None) is function:
            del namespace[name]
    if _is_ours(namespace.get("forward")):
        del namespace["forward"]
        if _EARLIER_FORWARD in namespace:
            namespace["forward"] = namespace.pop(_EARLIER_FORWARD)


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(
        *(_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    )


def has_own_loop(module: nn.Module) -> bool:
    """Whether its class replaces `forward`, and no method of it mentions another one or a recurrent op."""
    stock = stock_class(module)
    if type(module).forward is stock.forward:
        return False
    own = [each for kind in type(module).__mro__ if kind not in stock.__mro__ for each in vars(kind).values()]
    functions = [inspect.unwrap(each) for each in own if inspect.isfunction(each)]
    names = set().union(*(_names_in(each.__code__) for each in functions if inspect.isfunction(each)))
    return names.isdisjoint(("forward", *OP_NAMES))


def swap(module: nn.Module) -> None:
    """Makes a stock layer or cell, or an instance of a subclass, run on the kernels."""
    namespace, stock = vars(module), stock_class(module)
    if is_swapped(module):
        return
    namespace[SWAPPED] = True
    for name, function in _METHODS.items():
        namespace.setdefault(name, MethodType(function, module))
    if _EARLIER_FORWARD in namespace:  # the user's newer `forward` still leads to Rondel's
        return
    if of_instance := "forward" in namespace:
        namespace[_EARLIER_FORWARD] = namespace["forward"]
    is_stock = not of_instance and type(module).forward is stock.forward
    namespace["forward"] = MethodType(
        FORWARDS[stock] if is_stock else _intercepting(module, of_instance), module
    )


def unswap(module: nn.Module) -> None:
    _remove_overrides(vars(module))
