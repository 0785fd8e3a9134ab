"""Notes how long after `at` each job starts. As a program it enqueues, at uneven intervals."""

import os
import random
import sys
import time

from suisha import App

app = App()


def plain(at: float) -> None:
    waited = time.time() - at
    with open(os.environ["NOTES"], "a") as notes:
        print(waited, file=notes)


async def awaited(at: float) -> None:
    plain(at)


job = app.job(name="job")(awaited if os.environ["HANDLER"] == "async" else plain)

if __name__ == "__main__":
    for _ in range(int(sys.argv[1])):
        time.sleep(random.uniform(0.02, 0.08))
        job.enqueue(time.time())
