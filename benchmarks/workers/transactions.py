"""How the outbox's benchmarks time a transaction. `DATABASE` is the URL of a PostgreSQL server."""

import os
import sys
import time
from collections.abc import Callable
from statistics import median

DATABASE = os.environ["DATABASE"]
ORDER = "INSERT INTO orders (note) VALUES ('an order')"
_ROUNDS, _EACH = 12, 200

Transact = Callable[[int], object]


def compare(plain: Transact, enqueuing: Transact, flush: Callable[[], object]) -> None:
    """Prints the seconds that each kind takes, and their ratio, from alternate rounds.

    A round's mean has in it whatever the background sending takes from the transactions.
    """

    def seconds(transact: Transact) -> float:
        began = time.perf_counter()
        for n in range(_EACH):
            transact(n)
        taken = time.perf_counter() - began
        flush()
        return taken / _EACH

    _warm_up, *rounds = [(seconds(plain), seconds(enqueuing)) for _ in range(_ROUNDS + 1)]
    print(*map(median, zip(*rounds, strict=True)), median(b / a for a, b in rounds))


def on_cue(transact: Transact) -> None:
    """Says that it is warm, and runs as many transactions as the next line of its input says."""
    transact(0)
    print("ready", flush=True)
    for n in range(int(sys.stdin.readline())):
        transact(n)
    print("done", flush=True)
