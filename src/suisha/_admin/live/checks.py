"""What the live checks share: how one fails, and how its steps become findings."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence

from ..._core.errors import SuishaError
from ..doctor import Finding

Steps = AsyncIterator[str]
"""A check. It yields a sentence for each thing that has held, and raises if one has not."""

_LONGEST = 50


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise SuishaError(otherwise)


async def run(checks: Mapping[tuple[str, ...], Steps]) -> list[Finding]:
    """Runs the checks at once. None is still running when this returns or raises."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(_follow(*each)) for each in checks.items()]
    return [finding for task in tasks for finding in task.result()]


async def _follow(subjects: Sequence[str], steps: Steps) -> list[Finding]:
    found: list[Finding] = []
    try:
        async with asyncio.timeout(_LONGEST):
            async for words in steps:
                found.append(Finding("ok", f"live {subjects[len(found)]}", words))
    except (SuishaError, TimeoutError) as error:
        failed, *skipped = subjects[len(found) :]
        found.append(Finding("problem", f"live {failed}", str(error) or f"It took {_LONGEST} s."))
        found += [Finding("warning", f"live {each}", "It was not tried.") for each in skipped]
    return found
