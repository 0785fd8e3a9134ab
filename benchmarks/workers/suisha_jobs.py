"""`suisha worker` runs this. HANDLER and SECONDS choose the job."""

import asyncio
import os
import time

from suisha import App

SECONDS = float(os.environ["SECONDS"])
app = App(broker="sqs")


def plain(user_id: int, template: str, urgent: bool) -> None:
    if SECONDS:
        time.sleep(SECONDS)


async def awaited(user_id: int, template: str, urgent: bool) -> None:
    if SECONDS:
        await asyncio.sleep(SECONDS)


app.job(name="notify")(awaited if os.environ["HANDLER"] == "async" else plain)
