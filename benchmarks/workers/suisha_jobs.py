"""`suisha worker` runs this. As a program it enqueues: in bulk, singly, or 200 at a time."""

import asyncio
import os
import sys

from work import TEMPLATE, awaited, plain, producing

from suisha import App

app = App()
notify = app.job(name="notify")(awaited if os.environ.get("HANDLER") == "async" else plain)


async def together(numbers: range) -> None:
    for first in range(0, len(numbers), 200):
        some = numbers[first : first + 200]
        await asyncio.gather(*[notify.aenqueue(n, TEMPLATE, False) for n in some])


if __name__ == "__main__":
    notify.enqueue(0, TEMPLATE, False)
    with producing() as numbers:
        if "singly" in sys.argv:
            for n in numbers:
                notify.enqueue(n, TEMPLATE, False)
        elif "together" in sys.argv:
            asyncio.run(together(numbers))
        else:
            app.enqueue_many(notify.prepare(n, TEMPLATE, False) for n in numbers)
        app.flush()
