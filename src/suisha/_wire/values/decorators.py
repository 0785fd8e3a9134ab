"""Works out how a decorator on a handler changes the way that it must be called.

`functools.wraps` makes a wrapper show the signature of the function inside. But it is the wrapper
that gets called, and it may read the arguments, or supply some of its own.
"""

import contextlib
import dis
import functools
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any


def is_decorated(function: Callable[..., Any]) -> bool:
    return hasattr(function, "__wrapped__") or isinstance(function, functools.partial)


def takes_positional(function: Callable[..., Any]) -> bool:
    """Whether it is a wrapper that can tell an argument given by position from one by name."""
    if not hasattr(function, "__wrapped__"):
        return False
    try:
        own = inspect.signature(function, follow_wrapped=False).parameters.values()
    except ValueError:  # It is written in C, as functools.cache is.
        return False
    return any(parameter.kind <= parameter.VAR_POSITIONAL for parameter in own)


def adds_positional(function: Callable[..., Any]) -> bool:
    """Whether a wrapper puts values of its own before `*args`, as in `function(session, *args)`."""
    return any(
        step.opname == "LIST_EXTEND"
        for wrapper in _wrappers(function)
        for step in dis.get_instructions(wrapper)
    )


def count_added(function: Callable[..., Any]) -> int:
    """Returns how many values the wrappers put before `*args`."""
    count = 0
    for wrapper in _wrappers(function):
        built, counts = 0, [0]
        for step in dis.get_instructions(wrapper):
            if step.opname == "BUILD_LIST":
                built = step.argval
            elif step.opname == "LIST_EXTEND":
                counts.append(built)
        count += max(counts)
    return count


def names_mentioned(function: Callable[..., Any]) -> set[str]:
    """Returns the names that the function's wrappers may supply. Those are their keyword arguments
    and their string constants, except strings that they only look up, as in
    `kwargs.get("user_id")`."""
    names: set[str] = set()
    for wrapper in _wrappers(function):
        steps = list(dis.get_instructions(wrapper))
        for before, step, after in zip(steps, steps[1:], steps[2:], strict=False):
            is_read = before.argval in ("get", "pop") or after.opname.startswith("BINARY_")
            if step.opname == "LOAD_CONST" and not is_read:
                names.update(_strings(step.argval))
        names.update(_strings(tuple(c for c in wrapper.__code__.co_consts if type(c) is tuple)))
        for cell in wrapper.__closure__ or ():
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                names.update(_strings(cell.cell_contents))
    return names


def _wrappers(function: Callable[..., Any]) -> Iterator[FunctionType]:
    while hasattr(function, "__wrapped__"):
        own = function if inspect.isfunction(function) else type(function).__call__
        if isinstance(own, FunctionType):
            yield own
        function = function.__wrapped__


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, tuple):
        for each in value:
            yield from _strings(each)
