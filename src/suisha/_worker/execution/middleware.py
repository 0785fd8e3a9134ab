"""Opens middleware around a run.

A snooze is no failure, so middleware ends as it does after a success, and a transaction commits the
checkpoint that the handler has saved. The snooze then goes on to the runner. But a snooze in
place of an error is raised in the middleware, so that the failed work is rolled back.
"""

from contextlib import AsyncExitStack, ExitStack
from typing import Any

from ..._core.outcomes import snooze_of
from ..._core.specs import Wrapper


def enter(stack: ExitStack | AsyncExitStack, wrapper: Wrapper, context: object) -> None:
    hold(stack, wrapper.open(context), wrapper.catches_snooze)


async def aenter(stack: AsyncExitStack, wrapper: Wrapper, context: object) -> None:
    if wrapper.is_async:
        await ahold(stack, wrapper.open(context), wrapper.catches_snooze)
    else:
        enter(stack, wrapper, context)


def hold(
    stack: ExitStack | AsyncExitStack, manager: Any, catches_snooze: bool, may_swallow: bool = True
) -> Any:
    """Enters a context manager until the stack closes, and returns its value."""
    value = manager.__enter__()

    def leave(*raised: Any) -> bool:
        if not catches_snooze and _is_plain_snooze(raised[1]):
            manager.__exit__(None, None, None)
            return False
        return bool(manager.__exit__(*raised)) and may_swallow

    stack.push(leave)
    return value


async def ahold(
    stack: AsyncExitStack, manager: Any, catches_snooze: bool, may_swallow: bool = True
) -> Any:
    value = await manager.__aenter__()

    async def leave(*raised: Any) -> bool:
        if not catches_snooze and _is_plain_snooze(raised[1]):
            await manager.__aexit__(None, None, None)
            return False
        return bool(await manager.__aexit__(*raised)) and may_swallow

    stack.push_async_exit(leave)
    return value


def _is_plain_snooze(error: BaseException | None) -> bool:
    if error is None or snooze_of(error) is None:
        return False
    follows_error = error.__context__ is not None and not error.__suppress_context__
    return not follows_error and error.__cause__ is None
