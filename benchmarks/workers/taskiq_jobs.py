"""Taskiq on uvloop, receiving ten at a time.

Its batched sending stays off, since that returns before SQS has the message.
"""

import asyncio
import os

from taskiq_aio_sqs import SQSBroker
from work import TEMPLATE, awaited, producing

broker = SQSBroker(
    "default",
    endpoint_url=os.environ["AWS_ENDPOINT_URL"],
    max_number_of_messages=10,
    wait_time_seconds=20,
)
notify = broker.task(task_name="notify")(awaited)


async def enqueue() -> None:
    await broker.startup()
    await notify.kiq(0, TEMPLATE, False)
    with producing() as numbers:
        for first in range(0, len(numbers), 200):
            some = numbers[first : first + 200]
            await asyncio.gather(*[notify.kiq(n, TEMPLATE, False) for n in some])
    await broker.shutdown()


if __name__ == "__main__":
    asyncio.run(enqueue())
