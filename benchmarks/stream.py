"""A stream's memory over a backlog of a million. docs/performance.md has the method."""

import itertools
import os
import time

import psutil

from benchmarks.measure import environment
from sqslab import Lab
from suisha import App

BACKLOG, SLOW, LIMIT = 1_000_000, 2000, 20
MARKS = (SLOW, 100_000, 500_000, BACKLOG)


def main() -> None:
    with Lab() as lab:
        variables = environment(lab)
        os.environ.clear()
        os.environ.update(variables)
        lab.create("default")
        for start in range(0, BACKLOG, 5000):
            lab.fill("default", map(str, range(start, start + 5000)))
        print("| messages read | MB | most held |\n" + "| --- " * 3 + "|")
        with App(broker="sqs").stream("default", int, limit=LIMIT) as stream:
            for count, message in enumerate(itertools.islice(stream, BACKLOG), 1):
                if count <= SLOW:
                    time.sleep(0.005)
                message.ack()
                if count in MARKS:
                    megabytes = psutil.Process().memory_info().rss / 1e6
                    held = lab.ledger("default")["peak_in_flight"]
                    print(f"| {count:,} | {megabytes:.0f} | {held} |", flush=True)


if __name__ == "__main__":
    main()
