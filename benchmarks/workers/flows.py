"""What every contender's workflows do, and how its client is timed.

A `chain` adds one to its seed in each step. A `fan` has a child add one to each of the numbers from
its seed up, and sums the results. A client's arguments are loads, each as KIND:WORKFLOWS:SIZE.
"""

import sys
import time
from collections.abc import Callable

PATIENCE = 300
Client = Callable[[str, range, int], list[int]]
"""Starts a workflow of that kind and size for each seed, and returns their results."""


def add_one(number: int) -> int:
    return number + 1


def check(results: list[int], kind: str, seeds: range, size: int) -> None:
    right = [n + size if kind == "chain" else sum(range(n + 1, n + size + 1)) for n in seeds]
    if results != right:
        raise SystemExit(f"A {kind} of {size:,} gave a wrong result.")


def poll(is_done: Callable[[], object], began: float) -> None:
    """It pauses for 2% of the time so far, so that it is neither late nor a load."""
    while not is_done():
        if (spent := time.perf_counter() - began) > PATIENCE:
            raise SystemExit("Gave up waiting for a workflow.")
        time.sleep(max(spent / 50, 0.002))


def time_loads(client: Client) -> None:
    """Prints the seconds that each load takes, after a small one has warmed everything."""
    for load in sys.argv[1:]:
        kind, *numbers = load.split(":")
        count, size = map(int, numbers)
        client(kind, range(min(count, 10)), min(size, 10))
        began = time.perf_counter()
        results = client(kind, range(count), size)
        print(time.perf_counter() - began)
        check(results, kind, range(count), size)
