"""Runs the providers that a call depends on, and cleans up after them.

A provider that yields is opened as middleware is, and so treats a snooze in the same way. Unlike
middleware it cannot swallow an error: one that is shared with a web app may only roll back, and the
job must not then count as done.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from ..._core.specs import BoundCall
from ..._wire.values.providers import Dependencies, Injecting, Step
from . import middleware


def provide(stack: ExitStack, calls: Sequence[Any]) -> list[BoundCall]:
    """Returns the calls, each an `Injecting` of the same function, with the values that they lack.

    An async function's providers belong on the event loop, so they are left for when it is awaited.
    """
    first: Injecting = calls[0]
    if first.dependencies.is_async:
        return [partial(_acall, each) for each in calls]
    recipe, values = first.dependencies.recipe(first.wanted), list[Any]()
    for step in recipe.steps:
        values.append(_start(stack, step, values))
    return [partial(each, **_picked(recipe.takes, values)) for each in calls]


async def aprovide(stack: AsyncExitStack, calls: Sequence[Any]) -> list[BoundCall]:
    first: Injecting = calls[0]
    recipe, values = first.dependencies.recipe(first.wanted), list[Any]()
    for step in recipe.steps:
        value = _start(stack, step, values)
        values.append(await value if step.is_async else value)
    return [partial(each, **_picked(recipe.takes, values)) for each in calls]


def call_directly(dependencies: Dependencies, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """For an async function it returns a coroutine, as the function would."""
    injecting = dependencies.bind(dependencies.function, *args, **kwargs)
    with ExitStack() as stack:
        value = provide(stack, [injecting])[0]()
        if type(value) is CoroutineType and not dependencies.is_async:
            return _await_inside(stack.pop_all(), value)  # It is async under a plain decorator.
    return value


async def _acall(injecting: Injecting) -> Any:
    async with AsyncExitStack() as stack:
        value = await (await aprovide(stack, [injecting]))[0]()
        while type(value) is CoroutineType:  # A wrapper has left the await out.
            value = await value
    return value


async def _await_inside(stack: ExitStack, work: Awaitable[Any]) -> Any:
    with stack:
        return await work


def _start(stack: Any, step: Step, values: list[Any]) -> Any:
    """Returns the provider's value, or for an async provider something to await for it."""
    made = step.provider(**_picked(step.takes, values))
    if not step.yields:
        return made
    hold = middleware.ahold if step.is_async else middleware.hold
    return hold(stack, _manager_of(made), step.catches_snooze, may_swallow=False)


def _manager_of(made: Any) -> Any:
    """A generator function under `contextmanager` has made its own."""
    same: Callable[[], Any] = lambda: made  # noqa: E731
    if type(made) is GeneratorType:
        return contextmanager(same)()
    return asynccontextmanager(same)() if type(made) is AsyncGeneratorType else made


def _picked(takes: dict[str, int], values: list[Any]) -> dict[str, Any]:
    return {name: values[position] for name, position in takes.items()}
