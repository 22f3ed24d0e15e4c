"""Passing Python callbacks to C++ objects without leaking them.

The garbage collector cannot see a reference that C++ holds, so a cycle through one would never be freed, not
even at exit. C++ therefore gets a weak reference, and the Python wrapper of the C++ object keeps the strong
one.
"""

import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from rondel._core import Error

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def weak_callback(function: Callable[_Arguments, _Result], kept: list[Any]) -> Callable[_Arguments, _Result]:
    """A weak proxy for `function`, which can be called for as long as the list `kept` lives."""

    if not callable(function):
        raise Error(f"a {type(function).__name__} is given, expected a function")

    # A bound method or a built-in cannot be referred to weakly itself.
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return function(*args, **kwargs)

    kept.append(call)
    proxy: Callable[_Arguments, _Result] = weakref.proxy(call)
    return proxy
