"""fanferro on uvloop, with msgspec types and 20 pollers. Given a count, it sends that many."""

import asyncio
import sys

import fanferro
import msgspec
import uvloop
from work import CONCURRENCY, SECONDS, TEMPLATE, producing


@fanferro.message_type("notify")
class Notify(msgspec.Struct):
    user_id: int
    template: str
    urgent: bool


client = fanferro.Client()
queue = client.queue("default")
consumer = client.consumer(queue, concurrency=CONCURRENCY, pollers=20)


@consumer.route(Notify)
async def notify(message: Notify) -> None:
    if SECONDS:
        await asyncio.sleep(SECONDS)


async def main() -> None:
    async with client:
        if sys.argv[1:]:
            await queue.send(Notify(0, TEMPLATE, False))
            with producing() as numbers:
                await queue.send_batch([Notify(n, TEMPLATE, False) for n in numbers])
        else:
            await consumer.run()


uvloop.run(main())
