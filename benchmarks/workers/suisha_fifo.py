"""A FIFO consumer that waits SECONDS for each message."""

import asyncio
import os

from suisha import App

app = App(broker="sqs")


@app.consumer("q.fifo")
async def handle(body: str) -> None:
    await asyncio.sleep(float(os.environ["SECONDS"]))
