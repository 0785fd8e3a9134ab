"""The app on an async engine. As a program, it commits on the lanes that it is given."""

import asyncio
import contextlib
import sys

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, create_async_engine

import suisha.sqlalchemy

from . import databases, lanes
from .jobs import URL, app, recording, sending
from .plans import Scope, Undo

engine = create_async_engine(databases.async_url(URL))
databases.begin_at_once(engine.sync_engine)
suisha.sqlalchemy.install(app, engine)


async def perform(scope: Scope, on: AsyncSession | AsyncConnection) -> None:
    with contextlib.suppress(Undo):
        async with on.begin_nested() if on.in_transaction() else on.begin():
            for step in scope.steps:
                if isinstance(step, Scope):
                    await perform(step, on)
                else:
                    await on.execute(text(recording(step)))
                    await sending(step, on, "a")()
            await asyncio.sleep(scope.pause)
            if scope.is_undone:
                raise Undo


async def run(lane: str) -> None:
    for turn in map(lanes.Turn, lanes.numbers(int(lane))):
        with turn.noted():
            async with AsyncSession(engine) if turn.number % 2 else engine.connect() as on:
                await perform(turn.plan, on)
        await asyncio.sleep(turn.rest)


async def main() -> None:
    await asyncio.gather(*map(run, sys.argv[1:]))
    await engine.dispose()


if __name__ == "__main__":
    asyncio.run(main())
